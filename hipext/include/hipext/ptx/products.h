// One warp's product of matrices, with NVIDIA's layout before and after it, on plain arithmetic.
//
// Lane 4g + t holds, with u, e and h each 0 or 1:
//   a[u + 2h]   of row g + 8u, the word 4h + t of its depth
//   b[h]        of column g, the same word
//   c[2u + e]   row g + 8u, column 2t + e
// A word has as many elements as fit. Their order in the sum is free, as long as A and B agree on it.
#pragma once

#include <hipext/ptx/integers.h>

namespace hipext::ptx {

using Words = Vector<uint32_t, 4>;
template <class Sum>
using Sums = Vector<Sum, 4>;

struct Tf32 {};

// `sum`, and the products of the elements of two words.
template <class A, class B, class Sum>
HIPEXT_DEVICE Sum dot(uint32_t a, uint32_t b, Sum sum) {
  const auto kept = [](uint32_t word, int bits) { return bit_cast<float>(word & ~0u << (32 - bits)); };
  if constexpr (std::is_integral_v<Sum>) {
    return dot_of_bytes<A, B>(a, b, sum);
  } else if constexpr (std::is_same_v<A, Tf32>) {
    return __builtin_fmaf(kept(a, 19), kept(b, 19), sum);
  } else if constexpr (std::is_same_v<A, Brain>) {
    return __builtin_fmaf(kept(a, 16), kept(b, 16), __builtin_fmaf(kept(a << 16, 16), kept(b << 16, 16), sum));
  } else {
    const auto x = bit_cast<Halves>(a), y = bit_cast<Halves>(b);
    // On gfx90a this instruction flushes subnormal halves, as its matrix cores do. No other CDNA GPU is trusted with
    // it.
#if __has_builtin(__builtin_amdgcn_fdot2) && \
    (defined(__gfx906__) || defined(__GFX10__) || defined(__GFX11__) || defined(__GFX12__))
    return __builtin_amdgcn_fdot2(x, y, sum, false);
#else
    return __builtin_fmaf(x[1], y[1], __builtin_fmaf(x[0], y[0], sum));
#endif
  }
}

// Adds what the lanes with one `t` hold of the depth. `row_word` fetches a word of A from the own quad's lane `t`.
template <class A, class B, int halves, class Sum, class Fetch>
HIPEXT_DEVICE void add_quarter(Words a, Words b, Sums<Sum>& c, uint32_t t, Fetch row_word) {
#pragma unroll
  for (int h = 0; h < halves; ++h) {
#pragma unroll
    for (int e = 0; e < 2; ++e) {
      const uint32_t column = from_warp(uint32_t(b[h]), 4 * (lane() % 4 * 2 + e) + t);
      c[e] = dot<A, B, Sum>(row_word(a[2 * h]), column, c[e]);
      c[2 + e] = dot<A, B, Sum>(row_word(a[2 * h + 1]), column, c[2 + e]);
    }
  }
}

// The sums never move. What does depends on one factor alone, so LLVM shares it between the products that have it.
template <class A, class B, int halves, class Sum>
HIPEXT_DEVICE Sums<Sum> plain_product(Words a, Words b, Sums<Sum> c) {
  add_quarter<A, B, halves, Sum>(a, b, c, 0, from_quad<0>);
  add_quarter<A, B, halves, Sum>(a, b, c, 1, from_quad<1>);
  add_quarter<A, B, halves, Sum>(a, b, c, 2, from_quad<2>);
  add_quarter<A, B, halves, Sum>(a, b, c, 3, from_quad<3>);
  return c;
}

// The same in little code, for a path that is seldom taken.
template <class A, class B, int halves, class Sum>
HIPEXT_DEVICE Sums<Sum> compact_product(Words a, Words b, Sums<Sum> c) {
#pragma unroll 1
  for (uint32_t t = 0; t < 4; ++t) {
    add_quarter<A, B, halves, Sum>(a, b, c, t, [t](uint32_t word) { return from_warp(word, lane() / 4 * 4 + t); });
  }
  return c;
}

}  // namespace hipext::ptx
