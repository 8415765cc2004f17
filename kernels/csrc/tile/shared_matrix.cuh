// Matrices in shared memory, and loading fragments from them.
#pragma once

#include "tile/fragment.cuh"

namespace kernels::tile {

// Points to a tile in shared memory. Converting it to a fragment loads it.
template <class T, int Stride, bool Transposed>
struct SharedTile {
  const T* corner;

  template <Side side>
  DEVICE operator Fragment<T, side>() const {
    using Result = Fragment<T, side>;
    static_assert(Stride % (kIsMma ? 8 : Result::kRun) == 0, "rows must be aligned for a lane's loads");
    Result fragment;
#if !defined(__HIP__) && defined(TILE_MMA)
    // Eight lanes name the rows of each 8×8 quarter. The two sides want the quarters in different orders.
    const int first = lane() / 8 % 2 * 8, second = lane() / 16 * 8;
    const bool rows_first = (side == Side::left) != Transposed;
    const int offset = (lane() % 8 + (rows_first ? first : second)) * Stride + (rows_first ? second : first);
    const uint32_t address = __cvta_generic_to_shared(corner + offset);
    auto& words = fragment.words;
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
        fragment.words[i] = bit_cast<uint32_t>(Pair{column[2 * i * Stride], column[(2 * i + 1) * Stride]});
#else
        fragment.words[i] = pack_halves(column[2 * i * Stride], column[(2 * i + 1) * Stride], false);
#endif
      }
    } else {
      fragment = Result::gather([&](int row, int depth) { return load<Result::kRun>(corner + row * Stride + depth); });
    }
#endif
    return fragment;
  }
};

// A matrix in shared memory, indexed in tiles. The padding puts neighbouring rows in different banks.
template <class T, int Rows, int Columns, int PaddingBytes = 16>
struct alignas(16) SharedMatrix {
  static constexpr int kStride = Columns + PaddingBytes / sizeof(T);
  T rows[Rows][kStride];

  DEVICE T* operator[](int row) { return rows[row]; }
  DEVICE const T* operator[](int row) const { return rows[row]; }
  DEVICE SharedTile<T, kStride, false> at(int i = 0, int j = 0) const { return {&rows[16 * i][16 * j]}; }
  // Tile (i, j) of the transpose.
  DEVICE SharedTile<T, kStride, true> transposed(int i = 0, int j = 0) const { return {&rows[16 * j][16 * i]}; }

  // The 32 rows of the transpose from `32 * pair` on, in its column of tiles j.
  DEVICE RightFragmentPair<T> transposed_pair(int pair, int j) const {
    if constexpr (kIsMma) return {transposed(2 * pair, j), transposed(2 * pair + 1, j)};
    RightFragmentPair<T> fragments;
    const T* from = &rows[16 * j + RightFragment<T>::depth(0)][32 * pair + 2 * RightFragment<T>::row(0)];
    UNROLL for (int i = 0; i < RightFragment<T>::kWords; ++i) {
      const uint32_t even = load<2>(from + 2 * i * kStride).words[0];
      const uint32_t odd = load<2>(from + (2 * i + 1) * kStride).words[0];
      UNROLL for (int half = 0; half < 2; ++half) fragments[half].words[i] = pack_halves(even, odd, half);
    }
    return fragments;
  }

  DEVICE void put(const Accumulator& accumulator, int i = 0, int j = 0) {
    for_each_run(accumulator, [&](int row, int column, auto run) {
      store(&rows[16 * i + row][16 * j + column], narrow_results<T>(run));
    });
  }
};

// The padding in bytes at which the lanes' reads of a fragment fall in different banks. MFMA's reads are 8 bytes wide.
constexpr int kFragmentPadding = min(2 * kFragmentSize, 16);

}  // namespace kernels::tile
