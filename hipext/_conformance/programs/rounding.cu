// Conversions and arithmetic that name their rounding. The names are written out, since hipext translates tokens.
#include <math_constants.h>

#include "program.cuh"

namespace {

// Edges first. Then quarters, which hold ties, and numbers of every size up to 2^70.
__device__ inline float some_float(int index) {
  constexpr uint32_t edges[] = {0,          0x7f800000, 0x7fc00000, 0x7f7fffff, 0x00000001, 0x00800000, 0x3f800000,
                                0x3f000000, 0x4f000000, 0x4f800000, 0x5f000000, 0x5f800000, 0x477fe000, 0x477ff000,
                                0x33000000, 0x33800001, 0x3f801000, 0x3f808000, 0x3f818000, 0x47000000};
  if (index < 40) return bits_as<float>(edges[index / 2] | uint32_t(index) << 31);
  if (index < 80) return (index - 60) * 0.25f;
  return bits_as<float>(noise(index, 0) & 0x807fffff | (100 + noise(index, 1) % 98) << 23);
}

// Just beside a float, so that rounding twice shows.
__device__ inline double some_double(int index) {
  const double near = some_float(index % 120);
  return index < 120 ? near : near * (index % 3 ? 1 + 0x1p-40 : 1 - 0x1p-40);
}

// Of every size, and just beside ties.
__device__ inline long long some_integer(int index) {
  if (index < 4) return index < 2 ? -index : index < 3 ? INT64_MIN : INT64_MAX;
  if (index < 120) return ((index % 2 ? 0x101ll : -0x801ll) << index % 52) + index % 3 - 1;
  return (long long)((unsigned long long)noise(index, 2) << 32 | noise(index, 3)) >> index % 60;
}

}  // namespace

PROGRAM(float_conversions) {
  const float single = some_float(thread);
  const double wide = some_double(thread);
  const long long whole = some_integer(thread);
  PUT(__float2int_rn(single)), PUT(__float2int_rz(single)), PUT(__float2int_rd(single)), PUT(__float2int_ru(single));
  PUT(__double2int_rn(wide)), PUT(__double2int_rz(wide)), PUT(__double2int_rd(wide)), PUT(__double2int_ru(wide));
  PUT(__int2float_rn(int(whole))), PUT(__int2float_rz(int(whole))), PUT(__int2float_rd(int(whole))),
      PUT(__int2float_ru(int(whole)));
  PUT(__float2uint_rn(single)), PUT(__float2uint_rz(single)), PUT(__float2uint_rd(single)),
      PUT(__float2uint_ru(single));
  PUT(__double2uint_rn(wide)), PUT(__double2uint_rz(wide)), PUT(__double2uint_rd(wide)), PUT(__double2uint_ru(wide));
  PUT(__uint2float_rn(unsigned(whole))), PUT(__uint2float_rz(unsigned(whole))), PUT(__uint2float_rd(unsigned(whole))),
      PUT(__uint2float_ru(unsigned(whole)));
  PUT(__float2ll_rn(single)), PUT(__float2ll_rz(single)), PUT(__float2ll_rd(single)), PUT(__float2ll_ru(single));
  PUT(__double2ll_rn(wide)), PUT(__double2ll_rz(wide)), PUT(__double2ll_rd(wide)), PUT(__double2ll_ru(wide));
  PUT(__ll2float_rn(whole)), PUT(__ll2float_rz(whole)), PUT(__ll2float_rd(whole)), PUT(__ll2float_ru(whole));
  PUT(__float2ull_rn(single)), PUT(__float2ull_rz(single)), PUT(__float2ull_rd(single)), PUT(__float2ull_ru(single));
  PUT(__double2ull_rn(wide)), PUT(__double2ull_rz(wide)), PUT(__double2ull_rd(wide)), PUT(__double2ull_ru(wide));
  PUT(__ull2float_rn(whole)), PUT(__ull2float_rz(whole)), PUT(__ull2float_rd(whole)), PUT(__ull2float_ru(whole));
  PUT(__ll2double_rn(whole)), PUT(__ll2double_rz(whole)), PUT(__ll2double_rd(whole)), PUT(__ll2double_ru(whole));
  PUT(__ull2double_rn(whole)), PUT(__ull2double_rz(whole)), PUT(__ull2double_rd(whole)), PUT(__ull2double_ru(whole));
  PUT(__double2float_rn(wide)), PUT(__double2float_rz(wide)), PUT(__double2float_rd(wide)),
      PUT(__double2float_ru(wide));
  PUT(__saturatef(single));
  PUT(CUDART_INF_F), PUT(CUDART_NAN_F), PUT(CUDART_PI_F), PUT(CUDART_MAX_NORMAL_F), PUT(CUDART_MIN_DENORM_F);
  PUT(CUDART_L2E_F), PUT(CUDART_LN2_F), PUT(CUDART_SQRT_HALF_F), PUT(CUDART_INF), PUT(CUDART_PI), PUT(CUDART_SQRT_2PI);
}

PROGRAM(float_arithmetic) {
  const float a = some_float(thread < 100 ? thread % 10 + thread / 50 * 4 : thread);
  const float b = some_float(thread < 100 ? thread / 10 + thread % 2 * 4 : thread * 7 % 200 + 40);
  const float c = thread % 4 ? some_float(thread * 11 % kThreads) : -__fmul_rn(a, b);
  PUT(__fadd_rn(a, b)), PUT(__fadd_rz(a, b)), PUT(__fadd_rd(a, b)), PUT(__fadd_ru(a, b));
  PUT(__fsub_rn(a, b)), PUT(__fsub_rz(a, b)), PUT(__fsub_rd(a, b)), PUT(__fsub_ru(a, b));
  PUT(__fmul_rn(a, b)), PUT(__fmul_rz(a, b)), PUT(__fmul_rd(a, b)), PUT(__fmul_ru(a, b));
  PUT(__fdiv_rn(a, b)), PUT(__fdiv_rz(a, b)), PUT(__fdiv_rd(a, b)), PUT(__fdiv_ru(a, b));
  PUT(__fmaf_rn(a, b, c)), PUT(__fmaf_rz(a, b, c)), PUT(__fmaf_rd(a, b, c)), PUT(__fmaf_ru(a, b, c));
  PUT(__frcp_rn(a)), PUT(__frcp_rz(a)), PUT(__frcp_rd(a)), PUT(__frcp_ru(a));
  PUT(__fsqrt_rn(a)), PUT(__fsqrt_rz(a)), PUT(__fsqrt_rd(a)), PUT(__fsqrt_ru(a));
  PUT(__frsqrt_rn(a));
  // These are never fused into one multiply-add.
  PUT(__fadd_rn(__fmul_rn(a, b), c)), PUT(__fmul_rn(a, b) + c), PUT(__fsub_rn(a * b, -c));
  const double x = some_double(thread), y = some_double(kThreads - 1 - thread), product = __dmul_rn(x, y);
  PUT(__dadd_rn(x * y, -product)), PUT(__dsub_rn(x * y, product)), PUT(__fma_rn(x, y, -product));
}

PROGRAM(half_conversions) {
  const float single = some_float(thread);
  const long long whole = some_integer(thread);
  const __half narrow = __float2half(single);
  PUT(narrow), PUT(__double2half(some_double(thread)));
  PUT(__float2half_rn(single)), PUT(__float2half_rz(single)), PUT(__float2half_rd(single)),
      PUT(__float2half_ru(single));
  PUT(__half2int_rn(narrow)), PUT(__half2int_rz(narrow)), PUT(__half2int_rd(narrow)), PUT(__half2int_ru(narrow));
  PUT(__int2half_rn(int(whole))), PUT(__int2half_rz(int(whole))), PUT(__int2half_rd(int(whole))),
      PUT(__int2half_ru(int(whole)));
  PUT(__half2uint_rn(narrow)), PUT(__half2uint_rz(narrow)), PUT(__half2uint_rd(narrow)), PUT(__half2uint_ru(narrow));
  PUT(__uint2half_rn(unsigned(whole))), PUT(__uint2half_rz(unsigned(whole))), PUT(__uint2half_rd(unsigned(whole))),
      PUT(__uint2half_ru(unsigned(whole)));
  PUT(__half2short_rn(narrow)), PUT(__half2short_rz(narrow)), PUT(__half2short_rd(narrow)),
      PUT(__half2short_ru(narrow));
  PUT(__short2half_rn(short(whole))), PUT(__short2half_rz(short(whole))), PUT(__short2half_rd(short(whole))),
      PUT(__short2half_ru(short(whole)));
  PUT(__half2ushort_rn(narrow)), PUT(__half2ushort_rz(narrow)), PUT(__half2ushort_rd(narrow)),
      PUT(__half2ushort_ru(narrow));
  PUT(__ushort2half_rn((unsigned short)whole)), PUT(__ushort2half_rz((unsigned short)whole)),
      PUT(__ushort2half_rd((unsigned short)whole)), PUT(__ushort2half_ru((unsigned short)whole));
  PUT(__half2ll_rn(narrow)), PUT(__half2ll_rz(narrow)), PUT(__half2ll_rd(narrow)), PUT(__half2ll_ru(narrow));
  PUT(__ll2half_rn(whole)), PUT(__ll2half_rz(whole)), PUT(__ll2half_rd(whole)), PUT(__ll2half_ru(whole));
  PUT(__half2ull_rn(narrow)), PUT(__half2ull_rz(narrow)), PUT(__half2ull_rd(narrow)), PUT(__half2ull_ru(narrow));
  PUT(__ull2half_rn(whole)), PUT(__ull2half_rz(whole)), PUT(__ull2half_rd(whole)), PUT(__ull2half_ru(whole));
  PUT(__half2char_rz(narrow)), PUT(__half2uchar_rz(narrow));
}

PROGRAM(bfloat16_conversions) {
  const float single = some_float(thread);
  const long long whole = some_integer(thread);
  const __nv_bfloat16 narrow = __float2bfloat16(single);
  PUT(narrow), PUT(__double2bfloat16(some_double(thread)));
  PUT(__float2bfloat16_rn(single)), PUT(__float2bfloat16_rz(single)), PUT(__float2bfloat16_rd(single)),
      PUT(__float2bfloat16_ru(single));
  PUT(__bfloat162int_rn(narrow)), PUT(__bfloat162int_rz(narrow)), PUT(__bfloat162int_rd(narrow)),
      PUT(__bfloat162int_ru(narrow));
  PUT(__int2bfloat16_rn(int(whole))), PUT(__int2bfloat16_rz(int(whole))), PUT(__int2bfloat16_rd(int(whole))),
      PUT(__int2bfloat16_ru(int(whole)));
  PUT(__bfloat162uint_rn(narrow)), PUT(__bfloat162uint_rz(narrow)), PUT(__bfloat162uint_rd(narrow)),
      PUT(__bfloat162uint_ru(narrow));
  PUT(__uint2bfloat16_rn(unsigned(whole))), PUT(__uint2bfloat16_rz(unsigned(whole))),
      PUT(__uint2bfloat16_rd(unsigned(whole))), PUT(__uint2bfloat16_ru(unsigned(whole)));
  PUT(__bfloat162short_rn(narrow)), PUT(__bfloat162short_rz(narrow)), PUT(__bfloat162short_rd(narrow)),
      PUT(__bfloat162short_ru(narrow));
  PUT(__short2bfloat16_rn(short(whole))), PUT(__short2bfloat16_rz(short(whole))),
      PUT(__short2bfloat16_rd(short(whole))), PUT(__short2bfloat16_ru(short(whole)));
  PUT(__bfloat162ushort_rn(narrow)), PUT(__bfloat162ushort_rz(narrow)), PUT(__bfloat162ushort_rd(narrow)),
      PUT(__bfloat162ushort_ru(narrow));
  PUT(__ushort2bfloat16_rn((unsigned short)whole)), PUT(__ushort2bfloat16_rz((unsigned short)whole)),
      PUT(__ushort2bfloat16_rd((unsigned short)whole)), PUT(__ushort2bfloat16_ru((unsigned short)whole));
  PUT(__bfloat162ll_rn(narrow)), PUT(__bfloat162ll_rz(narrow)), PUT(__bfloat162ll_rd(narrow)),
      PUT(__bfloat162ll_ru(narrow));
  PUT(__ll2bfloat16_rn(whole)), PUT(__ll2bfloat16_rz(whole)), PUT(__ll2bfloat16_rd(whole)),
      PUT(__ll2bfloat16_ru(whole));
  PUT(__bfloat162ull_rn(narrow)), PUT(__bfloat162ull_rz(narrow)), PUT(__bfloat162ull_rd(narrow)),
      PUT(__bfloat162ull_ru(narrow));
  PUT(__ull2bfloat16_rn(whole)), PUT(__ull2bfloat16_rz(whole)), PUT(__ull2bfloat16_rd(whole)),
      PUT(__ull2bfloat16_ru(whole));
  PUT(__bfloat162char_rz(narrow)), PUT(__bfloat162uchar_rz(narrow));
}

// Which overload a call takes, and the functions whose results are exact.
PROGRAM(exact_mathematics) {
  const float x = some_float(thread), small = (thread - 120) * 0.25f;
  PUT(int(sizeof rsqrt(x))), PUT(int(sizeof sqrt(thread))), PUT(int(sizeof exp(x))), PUT(int(sizeof std::exp(x)));
  PUT(int(sizeof std::log(thread))), PUT(int(sizeof std::pow(x, x))), PUT(int(sizeof std::pow(x, 2.0)));
  PUT(int(sizeof exp10(x))), PUT(int(sizeof erfinv(x))), PUT(int(sizeof normcdf(x))), PUT(int(sizeof sinpi(x)));
  PUT(int(sizeof rcbrt(x))), PUT(int(sizeof cospi(x))), PUT(int(sizeof erfcx(x))), PUT(int(sizeof erfcinv(x)));
  PUT(int(sizeof normcdfinv(x))), PUT(int(sizeof abs(x))), PUT(int(sizeof fmax(x, 1.0))), PUT(int(sizeof abs(1ll)));
  PUT(int(alignof(float3) + 100 * sizeof(float3))), PUT(int(alignof(short2) + 100 * alignof(double2)));
  PUT(int(alignof(char3) + 100 * alignof(uint4))), PUT(int(make_char2(-1, 0).x));
  PUT(std::floor(x)), PUT(std::ceil(x)), PUT(std::fabs(x)), PUT(roundf(x)), PUT(rintf(x)), PUT(truncf(x));
  PUT(llrintf(small)), PUT(lroundf(small)), PUT(copysignf(small, x)), PUT(abs(some_integer(thread) / 2));
  PUT(isfinite(x) != 0), PUT(isinf(x) != 0), PUT(isnan(x) != 0), PUT(signbit(small) != 0);
  PUT(__double2hiint(small)), PUT(__double2loint(small * 1.1)), PUT(__hiloint2double(0x40000000 + thread, -thread));
}
