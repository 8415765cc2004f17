// Integer intrinsics, SIMD within a word, and the global `min` and `max`.
#include <algorithm>
#include <cuda/std/array>
#include <cuda/std/limits>
#include <cuda/std/tuple>
#include <cuda/std/type_traits>
#include <cuda/std/utility>

#include "program.cuh"

namespace {

// Every pair of these meets in some thread, and the last few differ from thread to thread.
__device__ inline uint32_t edge_word(int index, int thread) {
  constexpr uint32_t edges[] = {0,          1,          0xffffffff, 0x80000000, 0x7fffffff, 0x80008000, 0x7fff7fff,
                                0x80808080, 0x7f7f7f7f, 0x00ff80fe, 0x01fe7f81, 0xffff0001, 0x00800000};
  return index < 13 ? edges[index] : noise(thread, index);
}

}  // namespace

#define OPERANDS                                                                                            \
  const uint32_t a = edge_word(thread % kColumns, thread), b = edge_word(thread / kColumns, thread + 1000), \
                 c = edge_word((thread * 7 + thread / kColumns) % 16, thread + 2000)

PROGRAM(bit_functions) {
  OPERANDS;
  const unsigned long long wide = (unsigned long long)a << 32 | b, other = (unsigned long long)c << 32 | a;
  // Halving a difference shows whether a result is signed.
  PUT((__popc(a) - 9) / 2), PUT((__popcll(wide) - 9) / 2);
  PUT((__ffs(a) - 9) / 2), PUT((__ffsll(wide) - 9) / 2);
  PUT((__clz(a) - 9) / 2), PUT((__clzll(wide) - 9) / 2);
  PUT(__brev(a)), PUT(__brevll(wide));
  PUT(__byte_perm(a, b, noise(thread, 1) & 0x7777));
  PUT(__byte_perm(a, b, noise(thread, 1)));
  PUT(__funnelshift_l(a, b, thread % 40)), PUT(__funnelshift_lc(a, b, thread % 40));
  PUT(__funnelshift_r(a, b, thread % 40)), PUT(__funnelshift_rc(a, b, thread % 40));
  PUT(__fns(a, thread % 32, thread % 7 - 3) / 2);
  PUT(__hadd(int(a), int(b)));
  PUT(__rhadd(a, b) / 2);
  PUT(__uhadd(a, b) / 2);
  PUT(__urhadd(a, b) / 2);
  PUT(__mul24(a, b) / 2);
  PUT(__umul24(a, b) / 2);
  PUT(__mulhi(a, b) / 2), PUT(__umulhi(a, b) / 2);
  PUT(__mul64hi(wide, other)), PUT(__umul64hi(wide, other));
  PUT(__sad(a, b, c) / 2);
  PUT(__usad(a, b, c) / 2);
  PUT(__dp4a(int(a), int(b), int(c))), PUT(__dp4a(a, b, c));
  PUT(__dp4a(bits_as<char4>(a), bits_as<char4>(b), int(c))), PUT(__dp4a(bits_as<uchar4>(a), bits_as<uchar4>(b), c));
  PUT(__dp2a_lo(int(a), int(b), int(c))), PUT(__dp2a_lo(a, b, c));
  PUT(__dp2a_hi(int(a), int(b), int(c))), PUT(__dp2a_hi(a, b, c));
  PUT(__dp2a_lo(bits_as<short2>(a), bits_as<char4>(b), int(c)));
  PUT(__dp2a_hi(bits_as<ushort2>(a), bits_as<uchar4>(b), c));
}

PROGRAM(minimum_and_maximum) {
  OPERANDS;
  const long long wide = (unsigned long long)a << 32 | b, other = (unsigned long long)c << 32 | a;
  PUT(min(a, int(b))), PUT(max(int(a), b)), PUT(min(a, b)), PUT(max(int(a), int(b)));
  PUT(min(wide, other)), PUT(max(wide, (unsigned long long)other)), PUT(min(long(wide), (unsigned long)other));
  PUT(min(float(a), double(b))), PUT(max(double(a), float(b)));
  PUT(umin(a, b)), PUT(umax(a, b));
  PUT(llmin(wide, other)), PUT(llmax(wide, other)), PUT(ullmin(wide, other)), PUT(ullmax(wide, other));
  // The standard's return their first argument where one is NaN, and CUDA's return the number.
  const float x = bits_as<float>(a | 0x00400000), y = bits_as<float>(b | 0x00400000);
  PUT(min(x, y)), PUT(max(x, y));
  PUT(std::min(x, y)), PUT(std::max(x, y));
  PUT(std::min(wide, other)), PUT(std::max({a, b, c})), PUT(std::min(threadIdx.x, 5u));
  PUT(std::min(a, b, [](uint32_t left, uint32_t right) { return left > right; }));

  const cuda::std::array<uint32_t, 3> three{a, b, c};
  const auto pair = cuda::std::make_pair(a, cuda::std::make_tuple(b, c));
  PUT(three[thread % 3]), PUT(cuda::std::get<1>(pair.second));
  PUT(cuda::std::numeric_limits<float>::lowest()), PUT(cuda::std::is_signed_v<int>);
}

#define BOTH_WIDTHS(name, ...) PUT(name##2(__VA_ARGS__)), PUT(name##4(__VA_ARGS__))
#define BOTH_SIGNS(name) BOTH_WIDTHS(name##s, a, b), BOTH_WIDTHS(name##u, a, b)

PROGRAM(simd) {
  OPERANDS;
  BOTH_WIDTHS(__vabs, a);
  BOTH_WIDTHS(__vabsss, a);
  BOTH_WIDTHS(__vneg, a);
  BOTH_WIDTHS(__vnegss, a);
  BOTH_WIDTHS(__vadd, a, b);
  BOTH_WIDTHS(__vaddss, a, b);
  BOTH_WIDTHS(__vaddus, a, b);
  BOTH_WIDTHS(__vsub, a, b);
  BOTH_WIDTHS(__vsubss, a, b);
  BOTH_WIDTHS(__vsubus, a, b);
  BOTH_WIDTHS(__vhaddu, a, b);
  BOTH_WIDTHS(__vcmpeq, a, b);
  BOTH_WIDTHS(__vcmpne, a, b);
  BOTH_WIDTHS(__vseteq, a, b);
  BOTH_WIDTHS(__vsetne, a, b);
  BOTH_SIGNS(__vabsdiff);
  BOTH_SIGNS(__vavg);
  BOTH_SIGNS(__vmax);
  BOTH_SIGNS(__vmin);
  BOTH_SIGNS(__vsad);
  BOTH_SIGNS(__vcmpge);
  BOTH_SIGNS(__vcmpgt);
  BOTH_SIGNS(__vcmple);
  BOTH_SIGNS(__vcmplt);
  BOTH_SIGNS(__vsetge);
  BOTH_SIGNS(__vsetgt);
  BOTH_SIGNS(__vsetle);
  BOTH_SIGNS(__vsetlt);
}

#define EACH_TYPE(name)                                                                                       \
  PUT(name##_s32(a, b, c)), PUT(name##_u32(a, b, c)), PUT(name##_s16x2(a, b, c)), PUT(name##_u16x2(a, b, c)), \
      PUT(name##_s32_relu(a, b, c)), PUT(name##_s16x2_relu(a, b, c))

PROGRAM(dynamic_programming) {
  OPERANDS;
  EACH_TYPE(__vimax3);
  EACH_TYPE(__vimin3);
  EACH_TYPE(__viaddmax);
  EACH_TYPE(__viaddmin);
  PUT(__vimax_s32_relu(a, b)), PUT(__vimax_s16x2_relu(a, b));
  PUT(__vimin_s32_relu(a, b)), PUT(__vimin_s16x2_relu(a, b));
  bool high, low;
  PUT(__vibmax_s32(a, b, &low)), PUT(low), PUT(__vibmax_u32(a, b, &low)), PUT(low);
  PUT(__vibmin_s32(a, b, &low)), PUT(low), PUT(__vibmin_u32(a, b, &low)), PUT(low);
  PUT(__vibmax_s16x2(a, b, &high, &low)), PUT(2 * high + low), PUT(__vibmax_u16x2(a, b, &high, &low)),
      PUT(2 * high + low);
  PUT(__vibmin_s16x2(a, b, &high, &low)), PUT(2 * high + low), PUT(__vibmin_u16x2(a, b, &high, &low)),
      PUT(2 * high + low);
}
