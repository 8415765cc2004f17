// The same product as in `products.h`, on AMD's matrix cores where that takes fewer instructions.
#pragma once

#include <hipext/ptx/products.h>

namespace hipext::ptx {

#if defined(__GFX11__) || defined(__gfx1200__) || defined(__gfx1201__) || defined(__gfx12_generic__)

#if defined(__GFX11__)
// Here WMMA takes as long for halves as the 32 dot products that it would replace.
template <class A, class B>
constexpr bool has_matrix_core = std::is_same_v<A, Brain>;
#define HIPEXT_PTX_WMMA(type) __builtin_amdgcn_wmma_f32_16x16x16_##type##_w32
constexpr int words_of_a_lane = 8;
#else
template <class A, class B>
constexpr bool has_matrix_core = std::is_same_v<A, Brain> || std::is_same_v<A, _Float16>;
#define HIPEXT_PTX_WMMA(type) __builtin_amdgcn_wmma_f32_16x16x16_##type##_w32_gfx12
constexpr int words_of_a_lane = 4;
#endif

// WMMA multiplies 16 rows by 16 columns. Lane l gives it row and column l % 16, and gets 8 rows of that column.
//
// Write g as 4G + q. The lanes with one G get WMMA's rows 2r + G on gfx11, and 8G + r on gfx12. So r = 2q + u is made
// A's row g + 8u, and the lane's column is made B's column 2t + q % 2. The lane with q ^ 1 then has the other column.
template <class A, class B, int halves, class Sum>
HIPEXT_DEVICE Sums<Sum> matrix_core_product(Words a, Words b, Sums<Sum> c) {
  constexpr bool has_whole_depth = words_of_a_lane == 8;
  const uint32_t own = lane(), index = own % 16, r = has_whole_depth ? index / 2 : index % 8;
  const uint32_t g = 4 * (has_whole_depth ? index % 2 : index / 8) + r / 2, u = r % 2;
  const uint32_t column = own % 4 * 2 + own / 4 % 2;
  Vector<uint32_t, words_of_a_lane> rows = {}, columns = {};
#pragma unroll
  for (int word = 0; word < words_of_a_lane / 2 * halves; word += 2) {
    const int h = word / (words_of_a_lane / 2);
    const uint32_t t = has_whole_depth ? word % 4 : own / 16 * 2;
    // A lane offers one register at a time. Of two neighbours, each offers another row, and then they change over.
    const uint32_t first = from_warp(uint32_t(own % 2 ? a[2 * h + 1] : a[2 * h]), 4 * g + t + u);
    const uint32_t second = from_warp(uint32_t(own % 2 ? a[2 * h] : a[2 * h + 1]), 4 * g + t + 1 - u);
    rows[word] = u ? second : first, rows[word + 1] = u ? first : second;
    columns[word] = from_warp(uint32_t(b[h]), 4 * column + t);
    columns[word + 1] = from_warp(uint32_t(b[h]), 4 * column + t + 1);
  }
  Vector<float, 8> products = {};
  if constexpr (std::is_same_v<A, Brain>) {
    using Factor = Vector<short, 2 * words_of_a_lane>;
    products = HIPEXT_PTX_WMMA(bf16)(bit_cast<Factor>(rows), bit_cast<Factor>(columns), products);
  } else {
    using Factor = Vector<_Float16, 2 * words_of_a_lane>;
    products = HIPEXT_PTX_WMMA(f16)(bit_cast<Factor>(rows), bit_cast<Factor>(columns), products);
  }
  const Sums<float> pair = own & 8 ? products.hi : products.lo;
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    // DPP's `row_shr:4` into the lanes with an odd q, and `row_shl:4` into the others.
    const int of_even_q = bit_cast<int>(float(pair[row])), of_odd_q = bit_cast<int>(float(pair[2 + row]));
    c[2 * row] += bit_cast<float>(__builtin_amdgcn_update_dpp(of_even_q, of_odd_q, 0x114, 0xf, 0b1010, false));
    c[2 * row + 1] += bit_cast<float>(__builtin_amdgcn_update_dpp(of_odd_q, of_even_q, 0x104, 0xf, 0b0101, false));
  }
  return c;
}
#undef HIPEXT_PTX_WMMA

#elif defined(__gfx942__) || defined(__gfx950__)

template <class A, class B>
constexpr bool has_matrix_core =
    std::is_same_v<A, _Float16> || std::is_same_v<A, Brain> || (std::is_signed_v<A> && std::is_signed_v<B>);

// Integers wrap.
template <class Sum>
HIPEXT_DEVICE Sum plus(Sum a, Sum b) {
  return std::conditional_t<std::is_integral_v<Sum>, uint32_t, Sum>(a) + b;
}

template <class A, class Sum>
HIPEXT_DEVICE Sums<Sum> mfma(Vector<uint32_t, 2> rows, Vector<uint32_t, 2> columns) {
  if constexpr (std::is_integral_v<Sum>) {
    return __builtin_amdgcn_mfma_i32_16x16x32_i8(bit_cast<long>(rows), bit_cast<long>(columns), Sums<Sum>{}, 0, 0, 0);
  } else if constexpr (std::is_same_v<A, Brain>) {
    using Factor = Vector<short, 4>;
    return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(bit_cast<Factor>(rows), bit_cast<Factor>(columns), Sums<Sum>{}, 0,
                                                     0, 0);
  } else {
    using Factor = Vector<_Float16, 4>;
    return __builtin_amdgcn_mfma_f32_16x16x16f16(bit_cast<Factor>(rows), bit_cast<Factor>(columns), Sums<Sum>{}, 0, 0,
                                                 0);
  }
}

// MFMA multiplies 16 rows by 16 columns. Lane 16t + i gives it quarter t of row and column i, and gets the rows from 4t
// of column i.
//
// Both warps go at once. MFMA's rows are the columns of their two B, and its columns are 8 rows of their two A. Warp w
// has the places i = 4 (g / 2) + 2w + g % 2, so the rows from 4t are the columns 2t and 2t + 1 of each warp in turn.
template <class A, class B, int halves, class Sum>
HIPEXT_DEVICE Sums<Sum> matrix_core_product(Words a, Words b, Sums<Sum> c) {
  // These come before the branch, so that all the products of a kernel share them.
  const uint32_t own = __lane_id(), i = own % 16, g = lane() / 4;
  const uint32_t source = 32 * (i / 2 % 2) + 4 * (i / 4 * 2 + i % 2) + own / 16;
  const uint32_t place = 16 * (own % 4) + 4 * (g / 2) + 2 * (own / 32) + g % 2;
  const bool is_second_warp = i & 2;
  // MFMA writes to all 64 lanes, and so to registers that a warp which is elsewhere still needs.
  if (__builtin_expect(__builtin_amdgcn_ballot_w64(true) != ~uint64_t{0}, false)) {
    return compact_product<A, B, halves, Sum>(a, b, c);
  }
  const auto gathered = [source](uint32_t first, uint32_t second) {
    return Vector<uint32_t, 2>{from_wave(first, source), halves == 2 ? from_wave(second, source) : 0};
  };
#pragma unroll
  for (int u = 0; u < 2; ++u) {
    const Sums<Sum> products = mfma<A, Sum>(gathered(b[0], b[1]), gathered(a[u], a[u + 2]));
    const Vector<Sum, 2> pair = is_second_warp ? products.hi : products.lo;
    c[2 * u] = plus<Sum>(c[2 * u], from_wave(Sum(pair[0]), place));
    c[2 * u + 1] = plus<Sum>(c[2 * u + 1], from_wave(Sum(pair[1]), place));
  }
  return c;
}

#else

template <class A, class B>
constexpr bool has_matrix_core = false;

template <class A, class B, int halves, class Sum>
HIPEXT_DEVICE Sums<Sum> matrix_core_product(Words a, Words b, Sums<Sum> c);

#endif

// A B + C. `halves` is how many of `b` are given.
template <class A, class B, int halves, class Sum>
HIPEXT_DEVICE Sums<Sum> matrix_product(Words a, Words b, Sums<Sum> c) {
  if constexpr (has_matrix_core<A, B>) {
    return matrix_core_product<A, B, halves, Sum>(a, b, c);
  } else {
    return plain_product<A, B, halves, Sum>(a, b, c);
  }
}

}  // namespace hipext::ptx
