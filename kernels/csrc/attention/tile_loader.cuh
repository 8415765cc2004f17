// A main loop's loads from global to shared memory, which run while the waves multiply. They are asynchronous copies
// where the GPU has those, and otherwise go through registers.
#pragma once

#include "attention/rows.cuh"

namespace kernels::attention {

// Evenly spaced rows, of which `count` exist. That is at least one.
template <class T>
struct Rows {
  const T* first;
  int64_t stride;
  int count;
  Reuse reuse = Reuse::likely;
};

// Holds the transpose of `Height` rows, for GPUs that cannot transpose as they read. It is read like the `SharedMatrix`
// of those rows, but with wide loads and no further work.
//
//   V in global memory            columns in shared memory
//   key 0:  a0 b0 c0 d0 …         row 0:   a0 a1 a2 …     (column 0)
//   key 1:  a1 b1 c1 d1 …         row 1:   c0 c1 c2 …     (column 2)
//   key 2:  a2 b2 c2 d2 …         row 16:  b0 b1 b2 …     (column 1)
template <class T, int Height, int Head>
struct Transpose {
  tile::SharedMatrix<T, Head, Height, tile::kFragmentPadding> columns;

  // In a `RightFragmentPair`'s order: of each 32 columns, the even ones come first.
  DEVICE T* column(int index) { return columns[index / 32 * 32 + index % 2 * 16 + index % 32 / 2]; }

  DEVICE tile::RightFragmentPair<T> transposed_pair(int pair, int j) const {
    return {columns.at(2 * pair, j), columns.at(2 * pair + 1, j)};
  }
};

// `start` begins to fill a matrix, and after `finish` this thread's part is there. No wave may be reading the matrix at
// either call. Rows and columns that do not exist are zeros or copies of ones that do, so they need zero weights.
//
// With `scattered`, `head_of(row)` says where each row lies.
#if defined(HAS_ASYNC_COPY)

template <class T, int Height, int Head, int Waves, bool Transposing = false>
struct TileLoader {
  static constexpr int kThreads = Waves * wave_size;
  using Destination = tile::SharedMatrix<T, Height, Head>;

  template <class HeadOf>
  DEVICE void start(Destination& to, int head_size, const Rows<T>& rows, bool scattered, HeadOf head_of) {
    if (!UNLIKELY(scattered)) return start(to, head_size, rows);
    gather_async<Waves>(to, head_size, [&](int row) { return row < rows.count ? head_of(row) : nullptr; });
    commit_async_copies();
  }

  DEVICE void start(Destination& to, int head_size, const Rows<T>& rows) {
    // A branch, and not a cache policy that is chosen at run time: naming even the normal policy costs a fifth of the
    // bandwidth.
    if (rows.reuse == Reuse::never) {
      copy<Reuse::never>(to, head_size, rows);
    } else {
      copy<Reuse::likely>(to, head_size, rows);
    }
    commit_async_copies();
  }

  // So many `Later` loads have started since, and may still be in flight.
  template <int Later = 0>
  DEVICE void finish(Destination&) {
    wait_async_copies<Later>();
  }

 private:
  template <Reuse reuse>
  static DEVICE void copy(Destination& to, int head_size, const Rows<T>& rows) {
    constexpr int kAcross = threads_across(Head);
    const int own_column = thread_index<Waves>() % kAcross * 8, count = own_column < head_size ? rows.count : 0;
    const T* from = rows.first + thread_index<Waves>() / kAcross * rows.stride + own_column;
    for_each_piece<kThreads, Height, Head>(thread_index<Waves>(), [&](int row, int) {
      if (!is_spare<Head>(own_column)) copy_async<reuse>(to[row] + own_column, from, row < count);
      from += kThreads / kAcross * rows.stride;
    });
  }
};

// The same for a few floats.
template <int Count>
struct FloatLoader {
  DEVICE void start(float* to, const float* from) {
    if (const int i = 4 * threadIdx.x; i < Count) copy_async(to + i, from + i);
    commit_async_copies();
  }
  DEVICE void finish(float*) { wait_async_copies(); }
};

#else

// The rows travel through registers. No load has a condition, since the compiler would then wait for all loads where
// it needs only the oldest.
template <class T, int Height, int Head, int Waves, bool Transposing = false>
class TileLoader {
  static constexpr bool kTransposes = Transposing && !tile::kIsMma;
  static constexpr int kThreads = Waves * wave_size, kAcross = threads_across(Head),
                       kPieces = Height * kAcross / kThreads;
  static_assert(kPieces * kThreads == Height * kAcross && (kPieces % 2 == 0 || !kTransposes));

 public:
  using Destination = std::conditional_t<kTransposes, Transpose<T, Height, Head>,
                                         tile::SharedMatrix<T, Height, Head, tile::kFragmentPadding>>;

  template <class HeadOf>
  DEVICE void start(Destination&, int head_size, const Rows<T>& rows, bool scattered, HeadOf head_of) {
    const int column = min(own_column(), head_size - 8);
    const T* from[kPieces];
    if (scattered) {
      UNROLL for (int i = 0; i < kPieces; ++i) from[i] = head_of(min(own_row(i), rows.count - 1)) + column;
    } else if (rows.count >= Height) {
      const T* first = rows.first + own_row(0) * rows.stride + column;
      UNROLL for (int i = 0; i < kPieces; ++i) from[i] = first + (own_row(i) - own_row(0)) * rows.stride;
    } else {
      UNROLL for (int i = 0; i < kPieces; ++i) {
        from[i] = rows.first + min(opaque(own_row(0)) + i * kDown, rows.count - 1) * rows.stride + column;
      }
    }
    UNROLL for (int i = 0; i < kPieces; ++i) pieces_[i] = load_global(from[i]);
    schedule_barrier();
  }

  DEVICE void start(Destination& to, int head_size, const Rows<T>& rows) {
    start(to, head_size, rows, false, [&](int) { return rows.first; });
  }

  template <int Later = 0>
  DEVICE void finish(Destination& to) {
    schedule_barrier();
    if constexpr (kTransposes) {
      UNROLL for (int j = 0; j < 8; ++j) {
        Pack<uint32_t, kPieces / 2> run;
        UNROLL for (int i = 0; i < kPieces / 2; ++i) {
          run[i] = pack_halves(pieces_[2 * i][j / 2], pieces_[2 * i + 1][j / 2], j % 2);
        }
        put(to.column(own_column() + j) + own_row(0), run);
      }
    } else {
      UNROLL for (int i = 0; i < kPieces; ++i) put(to[own_row(i)] + own_column(), pieces_[i]);
    }
  }

 private:
  // To transpose, a thread takes neighbouring rows. Eight lanes still read 128 bytes side by side.
  static constexpr int kDown = kTransposes ? 1 : kThreads / kAcross, kGroups = Height / kPieces;

  static DEVICE int own_row(int piece) {
    const unsigned thread = thread_index<Waves>();
    return (kTransposes ? thread / 8 % kGroups * kPieces : thread / kAcross) + piece * kDown;
  }

  static DEVICE int own_column() {
    const unsigned thread = thread_index<Waves>();
    return unless_spare<Head>(8 * (kTransposes ? thread / 8 / kGroups * 8 + thread % 8 : thread % kAcross));
  }

  // In parts as wide as the rows' alignment allows.
  template <int Words>
  static DEVICE void put(T* to, const Pack<uint32_t, Words>& words) {
    constexpr int kWidth = min(Words, tile::kFragmentPadding / 4);
    UNROLL for (int first = 0; first < Words; first += kWidth) {
      Pack<uint32_t, kWidth> part;
      UNROLL for (int i = 0; i < kWidth; ++i) part[i] = words[first + i];
      store(reinterpret_cast<uint32_t*>(to) + first, part);
    }
  }

  Piece pieces_[kPieces];
};

template <int Count>
struct FloatLoader {
  float value;

  DEVICE void start(float*, const float* from) { value = from[opaque<unsigned>(threadIdx.x) % Count]; }

  DEVICE void finish(float* to) {
    if (const unsigned thread = opaque<unsigned>(threadIdx.x); thread < Count) to[thread] = value;
  }
};

#endif

}  // namespace kernels::attention
