// Moving rows of heads between global and shared memory, 16 bytes for each thread.
#pragma once

#include "attention/sequence.cuh"
#include "tile.cuh"

namespace kernels::attention {

// Among the waves that work together: one, or the whole block.
template <int Waves>
DEVICE unsigned thread_of() {
  return Waves == 1 ? lane() : threadIdx.x;
}

// Calls `body(row, column)` for this thread's share.
template <int Threads, int Rows, int Head, class Body>
DEVICE void for_each_piece(int thread, Body body) {
  constexpr int kAcross = Head / 8, kDown = Threads / kAcross;
  static_assert(Threads % kAcross == 0);
  UNROLL for (int first = 0; first < Rows; first += kDown) {
    const int row = first + unsigned(thread) / kAcross;
    if (Rows % kDown == 0 || row < Rows) body(row, unsigned(thread) % kAcross * 8);
  }
}

// `head_of(row)` is null for a row of zeros. Columns past the head size are zeros too.
template <int Waves, class T, int Rows, int Head, class HeadOf>
DEVICE void start_gather(tile::Matrix<T, Rows, Head>& to, int head_size, HeadOf head_of) {
  for_each_piece<Waves * wave_size, Rows, Head>(thread_of<Waves>(), [&](int row, int column) {
    const T* head = head_of(row);
    start_copy(to[row] + column, head + column, head && column < head_size);
  });
}

// The same for evenly spaced rows, of which `count` exist.
template <int Waves, class T, int Rows, int Head>
DEVICE void start_rows(tile::Matrix<T, Rows, Head>& to, int head_size, const T* first, int64_t stride, int count) {
  constexpr int kAcross = Head / 8;
  const int own_column = thread_of<Waves>() % kAcross * 8;
  const T* from = first + thread_of<Waves>() / kAcross * stride + own_column;
  count = own_column < head_size ? count : 0;
  for_each_piece<Waves * wave_size, Rows, Head>(thread_of<Waves>(), [&](int row, int column) {
    start_copy(to[row] + column, from, row < count);
    from += Waves * wave_size / kAcross * stride;
  });
}

// One wave writes 16 rows, by way of tile row `at` of `staging`, which no other wave may be using.
template <class T, int Rows, int Head, class HeadOf>
DEVICE void write_rows(const tile::Sum (&sums)[Head / 16], tile::Matrix<T, Rows, Head>& staging, int at, int head_size,
                       HeadOf head_of) {
  hipext::wave_sync();
  UNROLL for (int j = 0; j < Head / 16; ++j) staging.put(sums[j], at, j);
  hipext::wave_sync();
  for_each_piece<wave_size, 16, Head>(lane(), [&](int row, int column) {
    if (T* head = head_of(row); head && column < head_size)
      store(head + column, load<8>(staging[16 * at + row] + column));
  });
}

}  // namespace kernels::attention
