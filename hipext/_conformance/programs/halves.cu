// Arithmetic and comparisons on half and bfloat16, alone and in pairs.
#include "program.cuh"

namespace {

// Both zeros, ones and infinities, NaN, the extremes, and a few that differ from thread to thread.
template <class T>
__device__ inline T edge_value(int index, int thread) {
  constexpr bool is_half = std::is_same_v<T, __half>;
  constexpr uint16_t one = is_half ? 0x3c00 : 0x3f80, infinity = is_half ? 0x7c00 : 0x7f80;
  constexpr uint16_t edges[] = {0,      0x8000,       one, one | 0x8000, infinity, infinity | 0x8000,
                                0x7fff, infinity - 1, 1,   one + 1};
  const uint32_t random = noise(thread, index);
  return bits_as<T>(uint16_t(index < 10 ? edges[index] : one - 0x300 + random % 0x600 | random >> 16 & 0x8000));
}

template <class T, class Pair>
struct Operands {
  T a, b, c;
  Pair x, y, z;

  __device__ explicit Operands(int thread)
      : a(edge_value<T>(thread % kColumns, thread)),
        b(edge_value<T>(thread / kColumns, thread + 1000)),
        c(edge_value<T>((thread * 7 + thread / kColumns) % 16, thread + 2000)),
        x(a, c),
        y(b, thread % 2 ? c : a),
        z(c, b) {}
};

template <class T, class Pair>
__device__ __forceinline__ void compare(Report& report, int thread) {
  const auto [a, b, c, x, y, z] = Operands<T, Pair>(thread);
  PUT(__heq(a, b)), PUT(__heq2(x, y)), PUT(__hbeq2(x, y)), PUT(__heq2_mask(x, y));
  PUT(__hequ(a, b)), PUT(__hequ2(x, y)), PUT(__hbequ2(x, y)), PUT(__hequ2_mask(x, y));
  PUT(__hne(a, b)), PUT(__hne2(x, y)), PUT(__hbne2(x, y)), PUT(__hne2_mask(x, y));
  PUT(__hneu(a, b)), PUT(__hneu2(x, y)), PUT(__hbneu2(x, y)), PUT(__hneu2_mask(x, y));
  PUT(__hlt(a, b)), PUT(__hlt2(x, y)), PUT(__hblt2(x, y)), PUT(__hlt2_mask(x, y));
  PUT(__hltu(a, b)), PUT(__hltu2(x, y)), PUT(__hbltu2(x, y)), PUT(__hltu2_mask(x, y));
  PUT(__hle(a, b)), PUT(__hle2(x, y)), PUT(__hble2(x, y)), PUT(__hle2_mask(x, y));
  PUT(__hleu(a, b)), PUT(__hleu2(x, y)), PUT(__hbleu2(x, y)), PUT(__hleu2_mask(x, y));
  PUT(__hgt(a, b)), PUT(__hgt2(x, y)), PUT(__hbgt2(x, y)), PUT(__hgt2_mask(x, y));
  PUT(__hgtu(a, b)), PUT(__hgtu2(x, y)), PUT(__hbgtu2(x, y)), PUT(__hgtu2_mask(x, y));
  PUT(__hge(a, b)), PUT(__hge2(x, y)), PUT(__hbge2(x, y)), PUT(__hge2_mask(x, y));
  PUT(__hgeu(a, b)), PUT(__hgeu2(x, y)), PUT(__hbgeu2(x, y)), PUT(__hgeu2_mask(x, y));
  PUT(__hisnan(a)), PUT(__hisnan2(x)), PUT(int(__hisinf(a)));
  PUT(__hmax(a, b)), PUT(__hmax2(x, y)), PUT(__hmax_nan(a, b)), PUT(__hmax2_nan(x, y));
  PUT(__hmin(a, b)), PUT(__hmin2(x, y)), PUT(__hmin_nan(a, b)), PUT(__hmin2_nan(x, y));
}

template <class T, class Pair>
__device__ __forceinline__ void compute(Report& report, int thread) {
  const auto [a, b, c, x, y, z] = Operands<T, Pair>(thread);
  PUT(__hadd(a, b)), PUT(__hadd2(x, y));
  PUT(__hadd_rn(a, b)), PUT(__hadd2_rn(x, y));
  PUT(__hadd_sat(a, b)), PUT(__hadd2_sat(x, y));
  PUT(__hsub(a, b)), PUT(__hsub2(x, y));
  PUT(__hsub_rn(a, b)), PUT(__hsub2_rn(x, y));
  PUT(__hsub_sat(a, b)), PUT(__hsub2_sat(x, y));
  PUT(__hmul(a, b)), PUT(__hmul2(x, y));
  PUT(__hmul_rn(a, b)), PUT(__hmul2_rn(x, y));
  PUT(__hmul_sat(a, b)), PUT(__hmul2_sat(x, y));
  PUT(__hadd_rn(__hmul_rn(a, b), c)), PUT(__hadd2_rn(__hmul2_rn(x, y), z));
  PUT(__hfma(a, b, c)), PUT(__hfma2(x, y, z));
  // The smallest number breaks a tie, unless the sum is rounded twice.
  const T tie = bits_as<T>(uint16_t((std::is_same_v<T, __half> ? 0x3c00 : 0x3f80) + thread % 128));
  PUT(__hfma(tie, bits_as<T>(uint16_t(std::is_same_v<T, __half> ? 0x3e00 : 0x3fc0)), bits_as<T>(uint16_t(1))));
  PUT(__hfma_sat(a, b, c)), PUT(__hfma2_sat(x, y, z));
  PUT(__hfma_relu(a, b, c)), PUT(__hfma2_relu(x, y, z));
  PUT(__hcmadd(x, y, z));
  PUT(__hneg(a)), PUT(__hneg2(x)), PUT(__habs(a)), PUT(__habs2(x));
  PUT(hceil(a)), PUT(hfloor(a)), PUT(hrint(a)), PUT(htrunc(a));
  PUT(h2ceil(x)), PUT(h2floor(x)), PUT(h2rint(x)), PUT(h2trunc(x));
  PUT(__lowhigh2highlow(x)), PUT(__low2float(x)), PUT(__high2float(x));
  PUT(htanh(a)), PUT(h2tanh(x));
}

}  // namespace

PROGRAM(half_comparisons) { compare<__half, __half2>(report, thread); }
PROGRAM(bfloat16_comparisons) { compare<nv_bfloat16, nv_bfloat162>(report, thread); }

PROGRAM(half_arithmetic) {
  compute<__half, __half2>(report, thread);
  PUT(make_half2(__float2half(thread), __float2half(-thread)));
  PUT(h2rcp(__floats2half2_rn(1 << thread % 8, -0.25f)));
}

PROGRAM(bfloat16_arithmetic) {
  compute<nv_bfloat16, nv_bfloat162>(report, thread);
  PUT(make_bfloat162(__float2bfloat16(thread), __float2bfloat16(-thread)));
  PUT(__float2bfloat162_rn(thread * 1.01f)), PUT(__floats2bfloat162_rn(thread * 1.01f, thread * -3.3f));
}

// HIP has all of these, and they stay its own.
PROGRAM(pairs_and_bits) {
  const auto [a, b, c, x, y, z] = Operands<__half, __half2>(thread);
  PUT(__lows2half2(x, y)), PUT(__highs2half2(x, y)), PUT(__low2half2(x)), PUT(__high2half2(x));
  PUT(__low2half(x)), PUT(__high2half(x)), PUT(__half2half2(a)), PUT(__halves2half2(a, b));
  PUT(__half22float2(x).y), PUT(__float22half2_rn(make_float2(thread * 1.01f, -0.3f))),
      PUT(__float2half2_rn(thread * 9.01f));
  PUT(__half_as_short(a)), PUT(__half_as_ushort(a)), PUT(__short_as_half(thread * -97)),
      PUT(__ushort_as_half(thread * 97));
  PUT(__hdiv(a, __float2half(4))), PUT(__h2div(x, __float2half2_rn(-0.5f)));

  const auto [d, e, f, u, v, w] = Operands<nv_bfloat16, nv_bfloat162>(thread);
  PUT(__lows2bfloat162(u, v)), PUT(__highs2bfloat162(u, v)), PUT(__low2bfloat162(u)), PUT(__high2bfloat162(u));
  PUT(__low2bfloat16(u)), PUT(__high2bfloat16(u)), PUT(__bfloat162bfloat162(d)), PUT(__halves2bfloat162(d, e));
  PUT(__bfloat1622float2(u).y), PUT(__float22bfloat162_rn(make_float2(thread * 1.01f, -0.3f)));
  PUT(__bfloat16_as_short(d)), PUT(__bfloat16_as_ushort(d));
  PUT(__short_as_bfloat16(thread * -97)), PUT(__ushort_as_bfloat16(thread * 97));
  PUT(__hdiv(d, __float2bfloat16(4))), PUT(__h2div(u, __float2bfloat162_rn(1)));
}
