// Which values of a tile each lane holds in its registers.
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

// The lanes that share a row of an accumulator, in all forms but mma.
constexpr int kLanesPerRow = wave_size / 16;

// A lane's fragment of a 16×16 accumulator. In the drawing, `16:0-3` means that lane 16 holds those columns, as its
// values 0 to 3.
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
// wave64 is MFMA and the plain tile on GCN. wave32 is gfx12's WMMA and the plain tile with 32 lanes.
//
// A *run* is a lane's values that lie side by side in a row. A *slot* numbers the rows that a lane has a part of: two
// in the mma form, and otherwise one. Value i lies in `row(i)` and `column(i)`.
struct Accumulator {
  static constexpr int kSize = 256 / wave_size;
#if defined(TILE_MMA)
  static constexpr int kRows = 2;
  static constexpr int kRun = 2;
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

// The values of an operand that one lane holds.
#if defined(TILE_WMMA_GFX11) || defined(TILE_PLAIN)
constexpr int kFragmentSize = 16;
#else
constexpr int kFragmentSize = Accumulator::kSize;
#endif

// A lane's fragment of a 16×16 operand, whose rows run along the depth (the k of the product). In the drawing,
// `16:0-1` means that lane 16 holds those depths of row 0, in its words 0 and 1.
//
//                    depth  0-1    2-3    4-5    6-7    8-9    10-11  12-13  14-15
//   mma, left               0:0    1:0    2:0    3:0    0:2    1:2    2:2    3:2      Row 8 has words 1 and 3.
//   mma, right              0:0    1:0    2:0    3:0    0:1    1:1    2:1    3:1      Row 8 has words 2 and 3.
//   MFMA                    0:0-1         16:0-1        32:0-1        48:0-1
//   gfx12                   0:0-3                       16:0-3
//   gfx11, plain            0:0-7, and each other lane of that row has a copy
//
// In all but the last, a left fragment lies as an accumulator does.
template <class T, Side side>
struct Fragment {
  static_assert(sizeof(T) == 2);
  static constexpr int kWords = kFragmentSize / 2;
  static constexpr int kRun = kIsMma ? 2 : min(kFragmentSize, 8);  // Values that one load can bring.

  // A word holds two values of this row: those at `depth(word)` and the next.
  static DEVICE int row(int word) {
    if constexpr (kIsMma) return lane() / 4 + 8 * (side == Side::left ? word % 2 : word / 2);
    // Neighbouring lanes hold the rows that their accumulators have for columns.
    if constexpr (kIsPlain && side == Side::right) return Accumulator::column(0) + lane() % Accumulator::kSize;
    return Accumulator::row(0);
  }

  static DEVICE int depth(int word) {
    if constexpr (kIsMma) return lane() % 4 * 2 + 8 * (side == Side::left ? word / 2 : word % 2);
    return (kFragmentSize == 16 ? 0 : lane() / 16 * kFragmentSize) + 2 * word;
  }

  // `run_at(row, depth)` gives `kRun` values.
  template <class RunAt>
  static DEVICE Fragment gather(RunAt run_at) {
    Fragment fragment;
    UNROLL for (int first = 0; first < kWords; first += kRun / 2) {
      const Pack<T, kRun> run = run_at(row(first), depth(first));
      UNROLL for (int i = 0; i < kRun / 2; ++i) fragment.words[first + i] = run.words[i];
    }
    return fragment;
  }

  Pack<uint32_t, kWords> words;

  // The same tile, for the other side of a product.
  template <Side other, class = std::enable_if_t<other != side>>
  DEVICE operator Fragment<T, other>() const {
#if defined(TILE_MMA)
    return {{words[0], words[2], words[1], words[3]}};
#elif defined(TILE_PLAIN)
    Fragment<T, other> moved;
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
using LeftFragment = Fragment<T, Side::left>;
template <class T>
using RightFragment = Fragment<T, Side::right>;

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

// Rounds an accumulator to 16 bits, to be the next product's left operand.
template <class T>
DEVICE LeftFragment<T> to_fragment(const Accumulator& accumulator) {
  const auto pairs = narrow_results<T>(bit_cast<Pack<float, Accumulator::kSize>>(accumulator)).words;
  LeftFragment<T> fragment;
  UNROLL for (int i = 0; i < Accumulator::kSize / 2; ++i) {
    if constexpr (kFragmentSize == Accumulator::kSize) {
      fragment.words[i] = pairs[i];
    } else {
      const auto words = across_row(pairs[i]);
      UNROLL for (int source = 0; source < kLanesPerRow; ++source) {
        fragment.words[(Accumulator::kRun * source + Accumulator::step(2 * i)) / 2] = words[source];
      }
    }
  }
  return fragment;
}

// Calls `body(row, column, values)` for each run of this lane.
template <class Body>
DEVICE void for_each_run(const Accumulator& accumulator, Body body) {
  UNROLL for (int i = 0; i < Accumulator::kSize; i += Accumulator::kRun) {
    Pack<float, Accumulator::kRun> run;
    UNROLL for (int j = 0; j < Accumulator::kRun; ++j) run[j] = accumulator[i + j];
    body(Accumulator::row(i), Accumulator::column(i), run);
  }
}

// Two right fragments that cover 32 rows. Only NVIDIA transposes as it reads shared memory. Elsewhere the first has the
// even rows and the second the odd ones, so that a lane reads a word at a time and not 16 bits.
template <class T>
using RightFragmentPair = Pack<RightFragment<T>, 2, /*Paired=*/false>;

// Calls `body(slot, column, values)` for each run of such a pair's two accumulators. The columns go up to 32.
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

}  // namespace kernels::tile
