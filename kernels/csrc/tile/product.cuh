// `multiply_add`, in each GPU's own instructions.
#pragma once

#include "tile/fragment.cuh"

namespace kernels::tile {
// Below, `c` is the accumulator, as in the vendors' manuals.
namespace forms {

#if !defined(__HIP__) && defined(TILE_MMA)

// Half a tile: eight columns.
template <class T>
DEVICE void mma_m16n8k16(float* c, const Pack<uint32_t, 4>& left, uint32_t right0, uint32_t right1) {
#if __CUDA_ARCH__ >= 800
#define TILE_MMA_OF(type)                                                    \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right0), "r"(right1))
  if constexpr (std::is_same_v<T, float16>) {
    TILE_MMA_OF("f16");
  } else {
    TILE_MMA_OF("bf16");
  }
#undef TILE_MMA_OF
#else
  UNROLL for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(left[2 * half]), "r"(left[2 * half + 1]), "r"(half ? right1 : right0));
  }
#endif
}

template <class T>
DEVICE Accumulator product(Accumulator c, LeftFragment<T> left, RightFragment<T> right) {
  mma_m16n8k16<T>(c.values, left.words, right.words[0], right.words[1]);
  mma_m16n8k16<T>(c.values + 4, left.words, right.words[2], right.words[3]);
  return c;
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
// Turing's tensor cores take no bf16. This is plain arithmetic in their layout, and too long to inline.
inline __device__ __noinline__ Accumulator product(Accumulator c, LeftFragment<bfloat16> left,
                                                   RightFragment<bfloat16> right) {
  const auto fetch = [](uint32_t word, int row, int part) {
    return widen(Pack<bfloat16, 2>{hipext::shuffle(word, row % 8 * 4 + part)});
  };
  UNROLL for (int k = 0; k < 8; ++k) {
    const Pack<float, 2> rows[] = {fetch(left.words[k / 4 * 2], lane() / 4, k % 4),
                                   fetch(left.words[k / 4 * 2 + 1], lane() / 4, k % 4)};
    UNROLL for (int n = 0; n < 4; ++n) {
      const int i = n / 2 * 4 + n % 2;
      const auto column = fetch(right.words[n / 2 * 2 + k / 4], Accumulator::column(i), k % 4);
      UNROLL for (int m = 0; m < 2; ++m) {
        c[i + 2 * m] = fmaf(rows[m][1], column[1], fmaf(rows[m][0], column[0], c[i + 2 * m]));
      }
    }
  }
  return c;
}
#endif

#elif !defined(TILE_PLAIN)  // AMD's matrix cores.

using Floats = float __attribute__((vector_size(4 * Accumulator::kSize)));
using Halves = _Float16 __attribute__((vector_size(2 * kFragmentSize)));
using Shorts = short __attribute__((vector_size(2 * kFragmentSize)));

#if defined(TILE_MFMA)
static_assert(wave_size == 64);
DEVICE Floats instruction(Halves a, Halves b, Floats c) {
  return __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, 0, 0, 0);
}
DEVICE Floats instruction(Shorts a, Shorts b, Floats c) {
#if defined(__gfx908__)
  using Pair = short __attribute__((vector_size(4)));
  c = __builtin_amdgcn_mfma_f32_16x16x8bf16(Pair{a[0], a[1]}, Pair{b[0], b[1]}, c, 0, 0, 0);
  return __builtin_amdgcn_mfma_f32_16x16x8bf16(Pair{a[2], a[3]}, Pair{b[2], b[3]}, c, 0, 0, 0);
#else
  return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, c, 0, 0, 0);
#endif
}
#elif defined(TILE_WMMA_GFX11)
static_assert(wave_size == 32);
DEVICE Floats instruction(Halves a, Halves b, Floats c) { return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, c); }
DEVICE Floats instruction(Shorts a, Shorts b, Floats c) { return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(a, b, c); }
#else
static_assert(wave_size == 32);
DEVICE Floats instruction(Halves a, Halves b, Floats c) {
  return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(a, b, c);
}
DEVICE Floats instruction(Shorts a, Shorts b, Floats c) {
  return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(a, b, c);
}
#endif

template <class T>
DEVICE Accumulator product(Accumulator c, LeftFragment<T> left, RightFragment<T> right) {
  using Vector = std::conditional_t<std::is_same_v<T, float16>, Halves, Shorts>;
  Floats result = instruction(bit_cast<Vector>(right), bit_cast<Vector>(left), bit_cast<Floats>(c));
#if !defined(TILE_MFMA)
  result = opaque(result);  // Or LLVM moves products down past a barrier, and spills their operands.
#endif
  return bit_cast<Accumulator>(result);
}

#else  // The plain tile.

// RDNA 1's gfx1010 and gfx1013, and the GCN 5 before gfx906, have no v_dot2.
#if defined(__gfx906__) || \
    (defined(__GFX10__) && !defined(__gfx1010__) && !defined(__gfx1013__) && !defined(__gfx10_1_generic__))
#define TILE_HAS_DOT2
#endif

// From the lane whose right operand is this lane's column `Column`. On AMD it goes by DPP, and not through the LDS.
template <int Column>
DEVICE uint32_t from_lane_of_column(uint32_t word) {
#if defined(__HIP__)
  // DPP controls: all lanes of a quad read its lane `Column`, or all of a row of 16 read that row's.
  constexpr int kQuadPerm = 0x55 * Column, kRowShare = 0x150 + Column;
  return __builtin_amdgcn_mov_dpp(word, wave_size == 64 ? kQuadPerm : kRowShare, 0xf, 0xf, true);
#else
  return hipext::shuffle(word, lane() / 16 * 16 + Column);
#endif
}

#if defined(__GFX10__) && defined(__AMDGCN__)
// RDNA's instructions can read another lane's register themselves, but LLVM would move it first.
#define TILE_COLUMN(instruction, i) instruction " %" #i ", %8, %9 row_share:" #i " row_mask:0xf bank_mask:0xf\n"
#define TILE_ALL_COLUMNS(instruction)                                                                       \
  asm volatile(TILE_COLUMN(instruction, 0) TILE_COLUMN(instruction, 1) TILE_COLUMN(instruction, 2)          \
                   TILE_COLUMN(instruction, 3) TILE_COLUMN(instruction, 4) TILE_COLUMN(instruction, 5)      \
                       TILE_COLUMN(instruction, 6) TILE_COLUMN(instruction, 7)                              \
               : "+&v"(c[0]), "+&v"(c[1]), "+&v"(c[2]), "+&v"(c[3]), "+&v"(c[4]), "+&v"(c[5]), "+&v"(c[6]), \
                 "+&v"(c[7])                                                                                \
               : "v"(right), "v"(left))
#endif

using Columns = std::make_integer_sequence<int, Accumulator::kSize>;

// Adds the products at one depth to all of this lane's columns.
template <int... Column>
DEVICE void add_products(Accumulator& c, float left, float right, std::integer_sequence<int, Column...>) {
#if defined(TILE_ALL_COLUMNS)
  TILE_ALL_COLUMNS("v_fmac_f32_dpp");
#else
  ((c[Column] = fmaf(bit_cast<float>(from_lane_of_column<Column>(bit_cast<uint32_t>(right))), left, c[Column])), ...);
#endif
}

// AMD passes vectors to a function in registers, but no more than 16 words of structures.
#if defined(__AMDGCN__)
using Words = uint32_t __attribute__((vector_size(2 * kFragmentSize)));
#else
using Words = Pack<uint32_t, kFragmentSize / 2>;
#endif

// Some 160 instructions. Inlined a hundred times, they would outgrow the instruction cache.
template <class T>
__device__ __attribute__((noinline)) Accumulator product_in_floats(Accumulator c, Words left, Words right) {
  UNROLL for (int i = 0; i < kFragmentSize / 2; ++i) {
    const auto own = widen(Pack<T, 2>{opaque(left[i])}), theirs = widen(Pack<T, 2>{opaque(right[i])});
    UNROLL for (int k = 0; k < 2; ++k) add_products(c, own[k], theirs[k], Columns());
  }
  return c;
}

template <class T>
DEVICE Accumulator product(Accumulator c, LeftFragment<T> left, RightFragment<T> right) {
  return product_in_floats<T>(c, bit_cast<Words>(left), bit_cast<Words>(right));
}

#if defined(TILE_HAS_DOT2)
// The same at two depths of fp16.
template <int... Column>
DEVICE void add_dot_products(Accumulator& c, uint32_t left, uint32_t right, std::integer_sequence<int, Column...>) {
#if defined(TILE_ALL_COLUMNS)
  TILE_ALL_COLUMNS("v_dot2c_f32_f16_dpp");
#else
  using Pair = _Float16 __attribute__((vector_size(4)));
  const Pair own = bit_cast<Pair>(left);
  ((c[Column] =
        opaque(__builtin_amdgcn_fdot2(bit_cast<Pair>(from_lane_of_column<Column>(right)), own, c[Column], false))),
   ...);
#endif
}

DEVICE Accumulator product(Accumulator c, LeftFragment<float16> left, RightFragment<float16> right) {
  UNROLL for (int i = 0; i < left.kWords; ++i) add_dot_products(c, left.words[i], right.words[i], Columns());
  return c;
}
#endif

#endif

}  // namespace forms

// Every lane of the wave must take part.
DEVICE void multiply_add(Accumulator& accumulator, LeftFragment<float16> left, RightFragment<float16> right) {
  accumulator = forms::product(accumulator, left, right);
}
DEVICE void multiply_add(Accumulator& accumulator, LeftFragment<bfloat16> left, RightFragment<bfloat16> right) {
  accumulator = forms::product(accumulator, left, right);
}

// gfx90a's MFMA takes fp16 values below 2⁻¹⁴ for zero, and gradients are often that small.
#if defined(TILE_MFMA) && defined(__gfx90a__)
template <class T>
constexpr bool kFlushesSubnormals = std::is_same_v<T, float16>;
#else
template <class T>
constexpr bool kFlushesSubnormals = false;
#endif

// As `multiply_add`, but the subnormal values on the side `small` count on every GPU. Where they would be flushed, a
// second product takes them alone, scaled up.
template <Side small, class T>
DEVICE void multiply_add_subnormals(Accumulator& accumulator, LeftFragment<T> left, RightFragment<T> right) {
  multiply_add(accumulator, left, right);
  if constexpr (kFlushesSubnormals<T>) {
    auto& words = small == Side::left ? left.words : right.words;
    UNROLL for (int i = 0; i < left.kWords; ++i) {
      // The addition carries into the sign bit of each value whose exponent is not zero.
      const uint32_t normal = ((words[i] & 0x7c007c00) + 0x7c007c00) >> 15 & 0x00010001;
      const auto values = widen(Pack<T, 2>{words[i] & ~(normal * 0xffff)});
      words[i] = hipext::pack_pair<T>(values[0] * 0x1p10f, values[1] * 0x1p10f);
    }
    Accumulator rest;
    multiply_add(rest, left, right);
    UNROLL for (int i = 0; i < Accumulator::kSize; ++i) accumulator[i] += rest[i] * 0x1p-10f;
  }
}

}  // namespace kernels::tile
