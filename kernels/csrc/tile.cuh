// A 16×16×16 matrix product by one wave: sum[m][n] += Σ left[m][k] · right[n][k], from 16-bit floats into floats.
//
// It has four forms: NVIDIA's mma, AMD's MFMA and WMMA, and plain arithmetic. They spread a tile over the lanes
// differently, so a kernel only ever asks `Accumulator` and `Operand` where their values lie. On AMD the two operands
// change places in the instruction. A lane then holds part of one row, and a result can become the next product's
// operand in registers.
#pragma once

#include "device.cuh"

#if defined(PLAIN_TILE)
#define TILE_PLAIN
#elif !defined(__HIP__)
#define TILE_MMA
#elif defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx940__) || defined(__gfx941__) || \
    defined(__gfx942__) || defined(__gfx950__) || defined(__gfx9_4_generic__)
#define TILE_MFMA
#elif defined(__GFX11__)
#define TILE_WMMA_GFX11
#elif defined(__gfx1200__) || defined(__gfx1201__) || defined(__gfx12_generic__)
#define TILE_WMMA_GFX12
#else
#define TILE_PLAIN
#endif

namespace kernels::tile {

enum class Side { left, right };

#if defined(TILE_MMA)
constexpr bool kIsMma = true;
#else
constexpr bool kIsMma = false;
#endif

#if defined(TILE_PLAIN)
constexpr bool kIsPlain = true;
#else
constexpr bool kIsPlain = false;
#endif

// The lanes that share a row of an accumulator, outside the mma form.
constexpr int kLanesPerRow = wave_size / 16;

// A lane's fragment of a 16×16 result. The drawings give the lane that holds each run of a row, and its values there.
//
//                    columns  0-1    2-3    4-5    6-7    8-9    10-11  12-13  14-15
//   mma        row 0          0:0,1  1:0,1  2:0,1  3:0,1  0:4,5  1:4,5  2:4,5  3:4,5    Row 1 has lanes 4 to 7.
//              row 8          0:2,3  1:2,3  2:2,3  3:2,3  0:6,7  1:6,7  2:6,7  3:6,7
//
//                    columns  0-3           4-7           8-11          12-15
//   wave64     row 0          0:0-3         16:0-3        32:0-3        48:0-3          Row r adds r to the lanes.
//   wave32     row 0          0:0-3         0:4-7         16:0-3        16:4-7          The same.
//   gfx11      row 0          0:0-3         16:0-3        0:4-7         16:4-7          See `row_of_slot`.
//
// wave64 is MFMA and the plain tile on GCN. wave32 is gfx12's WMMA and the plain tile with 32 lanes. A slot is one of
// the rows that a lane has a part of.
struct Accumulator {
  static constexpr int kSize = 256 / wave_size;
#if defined(TILE_MMA)
  static constexpr int kRows = 2;  // That one lane has a part of.
  static constexpr int kRun = 2;   // Values that lie side by side in a row.
  static DEVICE constexpr int slot(int i) { return i / 2 % 2; }
  static DEVICE int row_of_slot(int slot) { return lane() / 4 + 8 * slot; }
  static DEVICE constexpr int step(int i) { return i / 4 * 8 + i % 2; }  // From the lane's first column.
#elif defined(TILE_WMMA_GFX11)
  // The instruction gives one half-wave the even columns and the other the odd ones. With the operands' rows in the
  // order 0, 4, 1, 5 and so on, those become runs of four.
  static constexpr int kRows = 1, kRun = 4;
  static DEVICE constexpr int slot(int) { return 0; }
  static DEVICE int row_of_slot(int) { return (lane() & 8) + lane() % 2 * 4 + lane() / 2 % 4; }
  static DEVICE constexpr int step(int i) { return i / 4 * 8 + i % 4; }
#else
  static constexpr int kRows = 1, kRun = kSize;
  static DEVICE constexpr int slot(int) { return 0; }
  static DEVICE int row_of_slot(int) { return lane() % 16; }
  static DEVICE constexpr int step(int i) { return i; }
#endif
  static DEVICE int row(int i) { return row_of_slot(slot(i)); }
  static DEVICE int column(int i) { return kRun * (kIsMma ? lane() % 4 : lane() / 16) + step(i); }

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

// The values of an operand that one lane holds. Sixteen are a whole row.
#if defined(TILE_WMMA_GFX11) || defined(TILE_PLAIN)
constexpr int kOperandSize = 16;
#else
constexpr int kOperandSize = Accumulator::kSize;
#endif

// A lane's fragment of a 16×16 input, whose rows run along the depth. Where it is no larger than an accumulator's, a
// left operand lies as that does. gfx11 and the plain tile give each lane a whole row.
template <class T, Side side>
struct Operand {
  static_assert(sizeof(T) == 2);
  static constexpr int kWords = kOperandSize / 2;
  static constexpr int kRun = kIsMma ? 2 : lesser(kOperandSize, 8);  // Values that one load can bring.

  // A word holds two values of this row: those at `depth(word)` and the next.
  static DEVICE int row(int word) {
    if constexpr (kIsMma) return lane() / 4 + 8 * (side == Side::left ? word % 2 : word / 2);
    // Neighbouring lanes hold the rows that their accumulators have for columns.
    if constexpr (kIsPlain && side == Side::right) return Accumulator::column(0) + lane() % Accumulator::kSize;
    return Accumulator::row(0);
  }

  static DEVICE int depth(int word) {
    if constexpr (kIsMma) return lane() % 4 * 2 + 8 * (side == Side::left ? word / 2 : word % 2);
    return (kOperandSize == 16 ? 0 : lane() / 16 * kOperandSize) + 2 * word;
  }

  // `run_at(row, depth)` gives `kRun` values.
  template <class RunAt>
  static DEVICE Operand gather(RunAt run_at) {
    Operand operand;
    UNROLL for (int first = 0; first < kWords; first += kRun / 2) {
      const Pack<T, kRun> run = run_at(row(first), depth(first));
      UNROLL for (int i = 0; i < kRun / 2; ++i) operand.words[first + i] = run.words[i];
    }
    return operand;
  }

  Pack<uint32_t, kWords> words;

  template <Side other, class = std::enable_if_t<other != side>>
  DEVICE operator Operand<T, other>() const {
#if defined(TILE_MMA)
    return {{words[0], words[2], words[1], words[3]}};
#elif defined(TILE_PLAIN)
    Operand<T, other> moved;
    const int row = moved.row(0), size = Accumulator::kSize;
    const int holder = side == Side::left ? row : row / size * 16 + row % size;
    UNROLL for (int i = 0; i < kWords; ++i) moved.words[i] = hipext::shuffle(words[i], holder);
    return moved;
#else
    return {words};
#endif
  }
};

template <class T>
using Left = Operand<T, Side::left>;
template <class T>
using Right = Operand<T, Side::right>;

// A word of each of the lanes that share a row.
DEVICE Pack<uint32_t, kLanesPerRow> across_row(uint32_t word) {
#if defined(__HIP__) && !defined(__GFX9__) && (defined(__AMDGCN__) || defined(KERNELS_SIMULATED))
  const uint32_t other = __builtin_amdgcn_permlanex16(word, word, 0x76543210, 0xfedcba98, false, false);
  return {lane() < 16 ? word : other, lane() < 16 ? other : word};
#else
  Pack<uint32_t, kLanesPerRow> words;
  UNROLL for (int i = 0; i < kLanesPerRow; ++i) words[i] = hipext::shuffle(word, lane() % 16 + 16 * i);
  return words;
#endif
}

// A result, as the next product's operand.
template <class T>
DEVICE Left<T> rounded(const Accumulator& sum) {
  const auto pairs = narrow_results<T>(bit_cast<Pack<float, Accumulator::kSize>>(sum)).words;
  Left<T> operand;
  UNROLL for (int i = 0; i < Accumulator::kSize / 2; ++i) {
    if constexpr (kOperandSize == Accumulator::kSize) {
      operand.words[i] = pairs[i];
    } else {
      const auto words = across_row(pairs[i]);
      UNROLL for (int source = 0; source < kLanesPerRow; ++source) {
        operand.words[(Accumulator::kRun * source + Accumulator::step(2 * i)) / 2] = words[source];
      }
    }
  }
  return operand;
}

// A tile in shared memory, which is read when it is used as an operand.
template <class T, int Stride, bool Transposed>
struct Place {
  const T* corner;

  template <Side side>
  DEVICE operator Operand<T, side>() const {
    using Result = Operand<T, side>;
    static_assert(Stride % (kIsMma ? 8 : Result::kRun) == 0, "rows must be aligned for a lane's loads");
    Result operand;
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
    if constexpr (Transposed) {
      // As a vector, so that the second load can fill the upper half of the first one's register.
      using Pair = uint16_t __attribute__((vector_size(4)));
      const auto* column = reinterpret_cast<const uint16_t*>(corner) + Result::depth(0) * Stride + Result::row(0);
      UNROLL for (int i = 0; i < Result::kWords; ++i) {
#if defined(__HIP__)
        operand.words[i] = bit_cast<uint32_t>(Pair{column[2 * i * Stride], column[(2 * i + 1) * Stride]});
#else
        operand.words[i] = halves_of(column[2 * i * Stride], column[(2 * i + 1) * Stride], false);
#endif
      }
    } else {
      operand = Result::gather([&](int row, int depth) { return load<Result::kRun>(corner + row * Stride + depth); });
    }
#endif
    return operand;
  }
};

// Calls `body(row, column, values)` for each run of this lane.
template <class Body>
DEVICE void for_each_run(const Accumulator& sum, Body body) {
  UNROLL for (int i = 0; i < Accumulator::kSize; i += Accumulator::kRun) {
    Pack<float, Accumulator::kRun> run;
    UNROLL for (int j = 0; j < Accumulator::kRun; ++j) run[j] = sum[i + j];
    body(Accumulator::row(i), Accumulator::column(i), run);
  }
}

// Two right operands that cover 32 rows. Only NVIDIA transposes as it reads shared memory. Elsewhere the first has the
// even rows and the second the odd ones, so that a lane reads a word at a time and not 16 bits.
template <class T>
using RightPair = Pack<Right<T>, 2, false>;

// Calls `body(slot, column, values)` for each run of the two results of such a pair, with columns up to 32.
template <class Body>
DEVICE void for_each_run(const Accumulator& first, const Accumulator& second, Body body) {
  if constexpr (kIsMma) {
    UNROLL for (int i = 0; i < Accumulator::kSize; i += 2) {
      body(Accumulator::slot(i), Accumulator::column(i), Pack<float, 2>{first[i], first[i + 1]});
      body(Accumulator::slot(i), 16 + Accumulator::column(i), Pack<float, 2>{second[i], second[i + 1]});
    }
  } else {
    UNROLL for (int i = 0; i < Accumulator::kSize; i += 4) {
      Pack<float, 8> run;
      UNROLL for (int j = 0; j < 4; ++j) run[2 * j] = first[i + j], run[2 * j + 1] = second[i + j];
      body(Accumulator::slot(i), 2 * Accumulator::column(i), run);
    }
  }
}

// A matrix in shared memory, indexed in tiles. The padding puts neighbouring rows in different banks.
template <class T, int Rows, int Columns, int PaddingBytes = 16>
struct alignas(16) Matrix {
  static constexpr int kStride = Columns + PaddingBytes / sizeof(T);
  T rows[Rows][kStride];

  DEVICE T* operator[](int row) { return rows[row]; }
  DEVICE const T* operator[](int row) const { return rows[row]; }
  DEVICE Place<T, kStride, false> at(int i = 0, int j = 0) const { return {&rows[16 * i][16 * j]}; }
  // Tile (i, j) of the transpose.
  DEVICE Place<T, kStride, true> transposed(int i = 0, int j = 0) const { return {&rows[16 * j][16 * i]}; }

  // The 32 rows of the transpose from `32 * pair` on, in its column of tiles j.
  DEVICE RightPair<T> transposed_pair(int pair, int j) const {
    if constexpr (kIsMma) return {transposed(2 * pair, j), transposed(2 * pair + 1, j)};
    RightPair<T> operands;
    const T* from = &rows[16 * j + Right<T>::depth(0)][32 * pair + 2 * Right<T>::row(0)];
    UNROLL for (int i = 0; i < Right<T>::kWords; ++i) {
      const uint32_t even = load<2>(from + 2 * i * kStride).words[0];
      const uint32_t odd = load<2>(from + (2 * i + 1) * kStride).words[0];
      UNROLL for (int half = 0; half < 2; ++half) operands[half].words[i] = halves_of(even, odd, half);
    }
    return operands;
  }

  DEVICE void put(const Accumulator& sum, int i = 0, int j = 0) {
    for_each_run(sum, [&](int row, int column, auto run) {
      store(&rows[16 * i + row][16 * j + column], narrow_results<T>(run));
    });
  }
};

// The padding at which the lanes' reads of an operand fall in different banks: MFMA's are 8 bytes wide.
constexpr int kOperandPadding = lesser(2 * kOperandSize, 16);

}  // namespace kernels::tile

#include "tile_product.cuh"
