// fp8 has the bits of the OCP's e4m3 and e5m2, also where the GPU's own fp8 has others.
#include <cuda_fp8.h>

#include "program.cuh"

namespace eight_bits {

// Ties, the largest numbers and what lies just beyond them, infinities and NaN. Then numbers of every size.
__device__ inline float sample(int thread, int seed) {
  const float edges[] = {
      0,   0x1p-17f, 0x1.000002p-17f, 0x1.8p-16f, 0x1p-10f, 0x1.000002p-10f, 0x1.ep-7f, 1.0625f, 1.125f, 1.1875f, 240,
      448, 464,      464.00003f,      480,        57344,    61439,           61440,     1e30f,   1e-40f};
  const uint32_t random = noise(thread, seed), sign = uint32_t(thread) << 31;
  if (seed == 0 && thread < 40) return bits_as<float>(bits_as<uint32_t>(edges[thread / 2]) | sign);
  if (seed == 0 && thread < 44) return bits_as<float>((thread < 42 ? 0x7f800000 : 0x7fc00000) | sign);
  return bits_as<float>(sign | (108 + random % 37) << 23 | (random >> 9 & (seed % 2 ? 0x780000 : 0x7fffff)));
}

template <class One, class Two, class Four, __nv_fp8_interpretation_t kind>
__device__ __forceinline__ void convert(Report& report, int thread) {
  static_assert(sizeof(One) == 1 && alignof(Two) == 2 && alignof(Four) == 4 && std::is_trivial_v<One>);
  const float a = sample(thread, 0), b = sample(thread, 1), c = sample(thread, 2);
  const double beside_a_tie = b * (1 + (thread % 3 - 1) * 0x1p-40);
  const __half2 halves = __floats2half2_rn(a, b);
  const __nv_bfloat162 brains = __floats2bfloat162_rn(a, c);
  for (int mode = 0; mode < 2; ++mode) {
    const __nv_saturation_t saturation = mode ? __NV_SATFINITE : __NV_NOSAT;
    PUT(__nv_cvt_float_to_fp8(a, saturation, kind) | __nv_cvt_double_to_fp8(beside_a_tie, saturation, kind) << 8);
    PUT(__nv_cvt_float2_to_fp8x2(make_float2(b, c), saturation, kind));
    PUT(__nv_cvt_double2_to_fp8x2(make_double2(a, 1e300 * c), saturation, kind));
    PUT(__nv_cvt_halfraw_to_fp8(__low2half(halves), saturation, kind));
    PUT(__nv_cvt_halfraw2_to_fp8x2(halves, saturation, kind));
    PUT(__nv_cvt_bfloat16raw_to_fp8(__low2bfloat16(brains), saturation, kind));
    PUT(__nv_cvt_bfloat16raw2_to_fp8x2(brains, saturation, kind));
  }
  const int whole = int(noise(thread, 3)) >> thread % 32;
  PUT(One(a).__x), PUT(One(beside_a_tie).__x), PUT(One(__low2half(halves)).__x), PUT(One(__high2bfloat16(brains)).__x);
  PUT(One(whole).__x | One(unsigned(whole)).__x << 8 | One(short(whole)).__x << 16), PUT(One(whole * 3ll).__x);
  PUT(Two(make_float2(a, b)).__x), PUT(Two(make_double2(c, a)).__x), PUT(Two(halves).__x), PUT(Two(brains).__x);
  PUT(Four(make_float4(a, b, c, 1)).__x), PUT(Four(halves, __floats2half2_rn(c, 2)).__x);
  PUT(Four(brains, __floats2bfloat162_rn(b, 3)).__x);

  // Between them, the threads have all 256 codes.
  for (int offset = 0; offset <= 16; offset += 16) {
    One one;
    one.__x = thread + offset;
    PUT(float(one)), PUT(double(one)), PUT(__half(one)), PUT(__nv_bfloat16(one)), PUT(bool(one));
    PUT(int(one)), PUT(unsigned(one)), PUT(short(one)), PUT((unsigned short)one), PUT((long long)one);
    PUT((unsigned long long)one), PUT((signed char)one), PUT((unsigned char)one);
    PUT(__half(__nv_cvt_fp8_to_halfraw(one.__x, kind)));
  }
  Two two;
  Four four;
  two.__x = four.__x = noise(thread, 4);
  const float2 pair = two.operator float2();
  const float4 quad = four.operator float4();
  PUT(__half2(two)), PUT(__half2(__nv_cvt_fp8x2_to_halfraw2(two.__x, kind))), PUT(pair.x), PUT(pair.y);
  PUT(quad.x), PUT(quad.y), PUT(quad.z), PUT(quad.w);
}

}  // namespace eight_bits

PROGRAM(fp8) {
  eight_bits::convert<__nv_fp8_e4m3, __nv_fp8x2_e4m3, __nv_fp8x4_e4m3, __NV_E4M3>(report, thread);
  eight_bits::convert<__nv_fp8_e5m2, __nv_fp8x2_e5m2, __nv_fp8x4_e5m2, __NV_E5M2>(report, thread);
}
