// A 16×16×16 matrix product by one wave: sum[m][n] += Σ left[m][k] · right[n][k], from 16-bit floats into floats.
//
// It has four forms: NVIDIA's mma, AMD's MFMA and WMMA, and plain arithmetic. They spread a tile over the lanes
// differently, so a kernel only ever asks `Sum` where its values lie. On AMD the two operands change places in the
// instruction. A lane then holds part of one row, and a sum can become the next product's operand in registers.
#pragma once

#include "device.cuh"

#if defined(PLAIN_TILE)
#elif !defined(__HIP__)
#define TILE_MMA
#elif defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
#define TILE_MFMA
#elif defined(__GFX11__)
#define TILE_WMMA_GFX11
#elif defined(__gfx1200__) || defined(__gfx1201__)
#define TILE_WMMA_GFX12
#endif

namespace kernels::tile {

enum class Side { left, right };

// The lanes that share a row of a sum, outside the mma form.
constexpr int kLanesPerRow = wave_size / 16;

struct Sum {
  static constexpr int kSize = 256 / wave_size;
#if defined(TILE_MMA)
  static constexpr int kRows = 2;  // That one lane has a part of.
  static constexpr int kRun = 2;   // Values that lie side by side in a row.
  static DEVICE constexpr int slot(int i) { return i / 2 % 2; }
  static DEVICE int row_of_slot(int slot) { return lane() / 4 + 8 * slot; }
  static DEVICE constexpr int step(int i) { return i / 4 * 8 + i % 2; }  // From the lane's first column.
#else
  static constexpr int kRows = 1;
  static DEVICE constexpr int slot(int) { return 0; }
  static DEVICE int row_of_slot(int) { return lane() % 16; }
#if defined(TILE_MFMA) || defined(TILE_WMMA_GFX12)
  static constexpr int kRun = kSize;
  static DEVICE constexpr int step(int i) { return i; }
#else
  static constexpr int kRun = 1;
  static DEVICE constexpr int step(int i) { return kLanesPerRow * i; }
#endif
#endif
  static DEVICE int row(int i) { return row_of_slot(slot(i)); }
  static DEVICE int column(int i) { return kRun * (kRows == 2 ? lane() % 4 : lane() / 16) + step(i); }

  float values[kSize] = {};

  DEVICE float& operator[](int i) { return values[i]; }
  DEVICE float operator[](int i) const { return values[i]; }
};

// Combines a value over the lanes that share a row. All of them get the result.
template <class Combine>
DEVICE float reduce_row(float value, Combine combine) {
#if defined(TILE_MMA)
  UNROLL for (int step = 1; step < 4; step *= 2) value = combine(value, hipext::shuffle_xor(value, step));
#else
  UNROLL for (int step = 16; step < wave_size; step *= 2) value = combine(value, hipext::shuffle_xor(value, step));
#endif
  return value;
}

// Where a sum's values do not lie in runs, each lane holds a whole row of an operand.
constexpr int kOperandSize = Sum::kRun == 1 ? 16 : Sum::kSize;

template <class T, Side side>
struct Operand {
  static_assert(sizeof(T) == 2);
  Pack<uint32_t, kOperandSize / 2> words;

  template <Side other, class = std::enable_if_t<other != side>>
  DEVICE operator Operand<T, other>() const {
#if defined(TILE_MMA)
    return {{words[0], words[2], words[1], words[3]}};
#else
    return {words};
#endif
  }
};

template <class T>
using Left = Operand<T, Side::left>;
template <class T>
using Right = Operand<T, Side::right>;

template <class T>
DEVICE Left<T> rounded(const Sum& sum) {
  const auto pairs = narrow<T>(bit_cast<Pack<float, Sum::kSize>>(sum)).words;
  Left<T> operand;
  if constexpr (Sum::kRun > 1) {
    UNROLL for (int i = 0; i < Sum::kSize / 2; ++i) operand.words[i] = pairs[i];
  } else {
    UNROLL for (int i = 0; i < Sum::kSize / 2; ++i) {
      UNROLL for (int source = 0; source < kLanesPerRow; source += 2) {
        const uint32_t even = hipext::shuffle(pairs[i], lane() % 16 + 16 * source);
        const uint32_t odd = hipext::shuffle(pairs[i], lane() % 16 + 16 * (source + 1));
        operand.words[kLanesPerRow * i + source / 2] = (even & 0xffff) | odd << 16;
        operand.words[kLanesPerRow * i + (kLanesPerRow + source) / 2] = even >> 16 | (odd & 0xffff0000);
      }
    }
  }
  return operand;
}

// A tile in shared memory, which is read when it is used as an operand.
template <class T, int Stride, bool Transposed>
struct Place {
  static_assert(Stride % 8 == 0, "rows must start on 16 bytes");
  const T* corner;

  template <Side side>
  DEVICE operator Operand<T, side>() const {
    Operand<T, side> operand;
#if !defined(__HIP__) && defined(TILE_MMA)
    // Eight lanes name the rows of each 8×8 quarter. The two sides want the quarters in different orders.
    const int first = lane() / 8 % 2 * 8, second = lane() / 16 * 8;
    const bool rows_first = (side == Side::left) != Transposed;
    const int offset = (lane() % 8 + (rows_first ? first : second)) * Stride + (rows_first ? second : first);
    const uint32_t address = __cvta_generic_to_shared(corner + offset);
    auto& words = operand.words;
    if constexpr (Transposed) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                   : "r"(address));
    } else {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                   : "r"(address));
    }
#else
    const int row = lane() % 16, first = kOperandSize == 16 ? 0 : kOperandSize * (lane() / 16);
    Pack<T, kOperandSize> values{};
    if constexpr (Transposed) {
      UNROLL for (int k = 0; k < kOperandSize; ++k) values.set(k, corner[(first + k) * Stride + row]);
    } else {
      values = load<kOperandSize>(corner + row * Stride + first);
    }
    operand.words = values.words;
#endif
    return operand;
  }
};

// Calls `body(row, column, values)` for each run of this lane.
template <class Body>
DEVICE void for_each_run(const Sum& sum, Body body) {
  UNROLL for (int i = 0; i < Sum::kSize; i += Sum::kRun) {
    Pack<float, Sum::kRun> run;
    UNROLL for (int j = 0; j < Sum::kRun; ++j) run[j] = sum[i + j];
    body(Sum::row(i), Sum::column(i), run);
  }
}

// A matrix in shared memory, indexed in tiles. The padding puts neighbouring rows in different banks.
template <class T, int Rows, int Columns>
struct alignas(16) Matrix {
  static constexpr int kStride = Columns + 16 / sizeof(T);
  T rows[Rows][kStride];

  DEVICE T* operator[](int row) { return rows[row]; }
  DEVICE const T* operator[](int row) const { return rows[row]; }
  DEVICE Place<T, kStride, false> at(int i = 0, int j = 0) const { return {&rows[16 * i][16 * j]}; }
  // Tile (i, j) of the transpose.
  DEVICE Place<T, kStride, true> transposed(int i = 0, int j = 0) const { return {&rows[16 * j][16 * i]}; }

  DEVICE void put(const Sum& sum, int i = 0, int j = 0) {
    for_each_run(sum,
                 [&](int row, int column, auto run) { store(&rows[16 * i + row][16 * j + column], narrow<T>(run)); });
  }
};

namespace forms {

#if !defined(__HIP__) && defined(TILE_MMA)

// Half a tile: eight columns.
template <class T>
DEVICE void mma(float* sum, const Pack<uint32_t, 4>& left, uint32_t right0, uint32_t right1) {
#define TILE_MMA_OF(type)                                                    \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])               \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right0), "r"(right1))
  if constexpr (std::is_same_v<T, float16>) {
    TILE_MMA_OF("f16");
  } else {
    TILE_MMA_OF("bf16");
  }
#undef TILE_MMA_OF
}

template <class T>
DEVICE Sum product(Sum sum, Left<T> left, Right<T> right) {
  mma<T>(sum.values, left.words, right.words[0], right.words[1]);
  mma<T>(sum.values + 4, left.words, right.words[2], right.words[3]);
  return sum;
}

#elif defined(TILE_MFMA) || defined(TILE_WMMA_GFX11) || defined(TILE_WMMA_GFX12)

using Floats = float __attribute__((vector_size(4 * Sum::kSize)));
using Halves = _Float16 __attribute__((vector_size(2 * kOperandSize)));
using Shorts = short __attribute__((vector_size(2 * kOperandSize)));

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
DEVICE Sum product(Sum sum, Left<T> left, Right<T> right) {
  using Vector = std::conditional_t<std::is_same_v<T, float16>, Halves, Shorts>;
  return bit_cast<Sum>(instruction(bit_cast<Vector>(right), bit_cast<Vector>(left), bit_cast<Floats>(sum)));
}

#else

// Some 300 instructions. Inlined a hundred times, they would outgrow the instruction cache.
template <class T>
__device__ __attribute__((noinline)) Sum product(Sum sum, Left<T> left, Right<T> right) {
  const auto own = widen(Pack<T, 16>{left.words});
  UNROLL for (int i = 0; i < Sum::kSize; ++i) {
    Pack<uint32_t, 8> words;
    UNROLL for (int j = 0; j < 8; ++j) words[j] = hipext::shuffle(right.words[j], Sum::column(i));
    const auto theirs = widen(Pack<T, 16>{words});
    UNROLL for (int k = 0; k < 16; ++k) sum[i] += own[k] * theirs[k];
  }
  return sum;
}

#endif

}  // namespace forms

// Every lane of the wave must take part.
DEVICE void multiply(Sum& sum, Left<float16> left, Right<float16> right) { sum = forms::product(sum, left, right); }
DEVICE void multiply(Sum& sum, Left<bfloat16> left, Right<bfloat16> right) { sum = forms::product(sum, left, right); }

}  // namespace kernels::tile
