// The operators of pairs of halves, and the layouts of vectors.
#include "program.cuh"

PROGRAM(pair_operators) {
  const float low = thread % 2, high = thread % 8 < 6 ? thread / 2 % 2 : NAN;
  const __half2 halves = __floats2half2_rn(low, high), one = __floats2half2_rn(1, 1);
  PUT(halves == one), PUT(halves != one), PUT(halves < one), PUT(halves <= one), PUT(halves > one), PUT(halves >= one);
  const __nv_bfloat162 brains = __floats2bfloat162_rn(low, high), unit = __floats2bfloat162_rn(1, 1);
  PUT(brains == unit), PUT(brains != unit), PUT(brains < unit), PUT(brains <= unit), PUT(brains > unit),
      PUT(brains >= unit);
  PUT(halves.y != one.y), PUT(brains.y != unit.y);
}

template <class... Vectors>
__device__ void put_layouts(Report& report) {
  (PUT(uint32_t(100 * sizeof(Vectors) + alignof(Vectors))), ...);
}

PROGRAM(vector_layouts) {
  put_layouts<char2, char3, uchar4, short2, short3, ushort4, int2, int3, uint4, float1, float2, float3, float4>(report);
  put_layouts<long2, long3, ulong4, longlong2, longlong3, longlong4, ulonglong4, double2, double3, double4, dim3>(
      report);
}
