// Moving rows of heads between global memory, shared memory and registers.
#pragma once

#include "attention/sequence.cuh"
#include "tile.cuh"

namespace kernels::attention {

// What one thread moves at a time: 16 bytes, which are eight values.
using Piece = Pack<uint32_t, 4>;

// This thread's index among the waves that work together, which are one or the whole block.
template <int Waves>
DEVICE unsigned thread_index() {
  return Waves == 1 ? lane() : threadIdx.x;
}

// The threads that lie side by side along a row. They are a power of two, so with heads of 96 some are spare.
__host__ __device__ constexpr int threads_across(int head) { return padded_head(head) / 8; }

template <int Head>
DEVICE bool is_spare(int column) {
  return Head != padded_head(Head) && column >= Head;
}

// A load through registers must have no condition, so there a spare thread repeats the row's last piece.
template <int Head>
DEVICE int unless_spare(int column) {
  return is_spare<Head>(column) ? Head - 8 : column;
}

// Calls `body(row, column)` for this thread's pieces of a matrix. Neighbouring threads take neighbouring pieces.
template <int Threads, int Rows, int Head, class Body>
DEVICE void for_each_piece(int thread, Body body) {
  constexpr int kAcross = threads_across(Head), kDown = Threads / kAcross;
  static_assert(Threads % kAcross == 0 && Rows % kDown == 0);
  UNROLL for (int first = 0; first < Rows; first += kDown) {
    body(first + unsigned(thread) / kAcross, unless_spare<Head>(unsigned(thread) % kAcross * 8));
  }
}

// Starts to fill a matrix with rows that may lie anywhere. `head_of(row)` points to one, or is null for a row of zeros.
// Columns past the head size are zeros too.
template <int Waves, class T, int Rows, int Head, class HeadOf>
DEVICE void gather_async(tile::SharedMatrix<T, Rows, Head>& to, int head_size, HeadOf head_of) {
  constexpr int kThreads = Waves * wave_size;
#if defined(HAS_ASYNC_COPY)
  // Not unrolled: finding a row takes many instructions, and a short kernel waits longest for its own code.
  constexpr int kAcross = threads_across(Head);
  const int column = thread_index<Waves>() % kAcross * 8;
  if (is_spare<Head>(column)) return;
  NO_UNROLL for (int row = thread_index<Waves>() / kAcross; row < Rows; row += kThreads / kAcross) {
    const T* head = head_of(row);
    copy_async(to[row] + column, head + column, head && column < head_size);
  }
#else
  // All loads start before the first store waits for one.
  Pack<T, 8> pieces[Rows * threads_across(Head) / kThreads];
  Pack<T, 8>* piece = pieces;
  for_each_piece<kThreads, Rows, Head>(thread_index<Waves>(), [&](int row, int column) {
    const T* head = head_of(row);
    *piece++ = head && column < head_size ? load<8>(head + column) : Pack<T, 8>{};
  });
  piece = pieces;
  for_each_piece<kThreads, Rows, Head>(thread_index<Waves>(),
                                       [&](int row, int column) { store(to[row] + column, *piece++); });
#endif
}

// Loads 16 rows from global memory straight into a wave's registers, with the same zeros.
template <class T, int Tiles, class HeadOf>
DEVICE void load_fragments(tile::LeftFragment<T> (&to)[Tiles], int head_size, HeadOf head_of) {
  using Run = Pack<T, tile::LeftFragment<T>::kRun>;
  // A lane has parts of one row, or in the mma form of two.
  const int upper_row = tile::LeftFragment<T>::row(0);
  const T *upper = head_of(upper_row), *lower = head_of(tile::LeftFragment<T>::row(1));
  UNROLL for (int j = 0; j < Tiles; ++j) {
    to[j] = tile::LeftFragment<T>::gather([&](int row, int depth) {
      const T* head = row == upper_row ? upper : lower;
      return head && 16 * j + depth < head_size ? load<tile::LeftFragment<T>::kRun>(head + 16 * j + depth) : Run{};
    });
  }
}

// One wave writes 16 rows, from column `first` on. The accumulators are products with `RightFragmentPair`s, and lie in
// those pairs' order. A row is skipped if `head_of(row)` is null.
template <int Tiles, class HeadOf>
DEVICE void write_rows(const tile::Accumulator (&accumulators)[Tiles], int first, int head_size, HeadOf head_of) {
  using T = std::remove_pointer_t<decltype(head_of(0))>;
  T* heads[tile::Accumulator::kRows];
  UNROLL for (int slot = 0; slot < tile::Accumulator::kRows; ++slot) {
    heads[slot] = head_of(tile::Accumulator::row_of_slot(slot));
  }
  UNROLL for (int j = 0; j < Tiles; j += 2) {
    for_each_run(accumulators[j], accumulators[j + 1], [&](int slot, int column, auto run) {
      column += first + 16 * j;
      if (heads[slot] && column < head_size) store(heads[slot] + column, narrow<T>(run));
    });
  }
}

// The same. The mma form's runs are short, so they go by way of tile row `at` of `staging`, in the same columns. No
// other wave may be using that part of it.
template <class T, int Tiles, int Rows, int Head, class HeadOf>
DEVICE void write_rows(const tile::Accumulator (&accumulators)[Tiles], int first, int head_size, HeadOf head_of,
                       tile::SharedMatrix<T, Rows, Head>& staging, int at) {
  if constexpr (tile::kIsMma) {
    hipext::wave_sync();
    UNROLL for (int j = 0; j < Tiles; ++j) staging.put(accumulators[j], at, first / 16 + j);
    hipext::wave_sync();
    constexpr int kAcross = threads_across(16 * Tiles);
    static_assert(Tiles >= 4);
    const int column = first + lane() % kAcross * 8;
    NO_UNROLL for (int row = lane() / kAcross; row < 16 && column < head_size; row += wave_size / kAcross) {
      if (T* head = head_of(row)) store(head + column, load<8>(staging[16 * at + row] + column));
    }
  } else {
    write_rows(accumulators, first, head_size, head_of);
  }
}

}  // namespace kernels::attention
