// A project's own overloads are called, also where HIP or hipext has one of the same name.
#include "program.cuh"

// Not what HIP's operators do, so that the results tell them apart.
inline __host__ __device__ float2 operator/(float2 a, float2 b) { return make_float2(a.x / b.y, a.y / b.x); }
inline __host__ __device__ float3 operator*(const float3& a, const float3& b) { return {a.z * b.x, a.y, b.z}; }
inline __host__ __device__ void operator+=(float2& a, float2 b) { a.x += b.y, a.y += b.x; }
inline __host__ __device__ int2& operator*=(int2& a, const int2& b) { return a.x *= b.y, a; }
inline __host__ __device__ int2 operator-(const int2& a) { return make_int2(-a.y, -a.x); }

struct Wrapped {
  int value;
};

__device__ inline Wrapped __shfl_xor_sync(unsigned mask, Wrapped wrapped, int bits) {
  return {1000 + __shfl_xor_sync(mask, wrapped.value, bits)};
}

__device__ inline int min(Wrapped a, Wrapped b) { return 2000 + min(a.value, b.value); }

PROGRAM(own_overloads) {
  float2 pair = make_float2(thread, 3) / make_float2(2, 4);
  pair += make_float2(10, 20);
  PUT(pair.x), PUT(pair.y);
  const float3 triple = make_float3(1, 2, thread) * make_float3(4, 5, 6);
  PUT(triple.x), PUT(triple.y), PUT(triple.z);
  int2 whole = make_int2(thread, 7);
  whole *= make_int2(2, 3);
  PUT((-whole).x), PUT((-whole).y);
  PUT(__shfl_xor_sync(0xffffu << (thread & 16), Wrapped{thread}, 1).value);
  PUT(min(Wrapped{thread}, Wrapped{100}));
}
