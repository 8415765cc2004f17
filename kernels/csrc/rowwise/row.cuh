// One row of any width, spread over a group of threads. What fits stays in registers, and the rest is read again.
#pragma once

#include "device.cuh"

namespace kernels {

constexpr int kMaxRowThreads = 1024;   // The largest block.
constexpr int kMinBlockThreads = 128;  // Narrow rows share a block.
constexpr int kLargestWave = 64;       // A block of a multiple of this has whole waves on every GPU.
constexpr int kHeldPacks = 4;          // Of 16 bytes, in each thread's registers, over all inputs.

template <class T>
constexpr int kPackSize = 16 / sizeof(T);

struct RowShape {
  int64_t count, width;
  int threads_log2;  // Of a row's group, rounded up where a block has only one row.
};

template <class T, int Inputs, class... Parameters, class... Arguments>
void launch_rows(const char* name, void (*kernel)(unsigned, RowShape, Parameters...), const Array& like,
                 Arguments... arguments) {
  RowShape rows{like.size[0], like.size[1], 0};
  int64_t wanted = ceil_div(rows.width, kPackSize<T> * (kHeldPacks / Inputs));
  // A row that just misses the registers is read again anyway. In smaller blocks, one loads while another sums.
  if (wanted > kMaxRowThreads && wanted <= 2 * kMaxRowThreads &&
      rows.count > 2 * hipext::device_limits(like.device).multiprocessors) {
    wanted = kMaxRowThreads / 2;
  }
  while ((1 << rows.threads_log2) < min<int64_t>(wanted, kMaxRowThreads)) ++rows.threads_log2;
  const int64_t in_whole_waves = kLargestWave * ceil_div(wanted, kLargestWave);
  const int threads = max<int64_t>(kMinBlockThreads, min<int64_t>(in_whole_waves, kMaxRowThreads));
  const int rows_in_block = ceil_div(threads, 1 << rows.threads_log2);
  launch_blocks(name, kernel, like.device, ceil_div(rows.count, rows_in_block), threads, 0, rows, arguments...);
}

template <class T, int Inputs = 1>
class Row {
 public:
  static constexpr int kSize = kPackSize<T>, kHeld = kHeldPacks / Inputs;
  using Values = Pack<float, kSize>;

  // The inputs, and any output, have one shape and start on 16 bytes.
  template <class... Pointers>
  DEVICE Row(unsigned block, const RowShape& rows, Pointers... inputs)
      : span_(1 << rows.threads_log2),
        threads_(min<int>(span_, blockDim.x)),
        index_(int64_t{block} * ((blockDim.x + span_ - 1) >> rows.threads_log2) + (threadIdx.x >> rows.threads_log2)),
        width_(index_ < rows.count ? rows.width : 0),
        start_(index_ * rows.width),
        // Packs lie on 16 bytes in memory, so the first may begin before the row does.
        first_(int(threadIdx.x & (span_ - 1)) * kSize - int(start_ & (kSize - 1))),
        inputs_{inputs...} {
    UNROLL for (int pack = 0; pack < kHeld; ++pack) {
      UNROLL for (int input = 0; input < Inputs; ++input) {
        held_[pack][input] = read(inputs_[input] + start_, first_ + pack * threads_ * kSize, true);
      }
    }
    // The rest of a wide row goes to the L2 meanwhile, a line of eight packs for each thread at a time.
    const int step = threads_ * kSize;
    NO_UNROLL for (int64_t column = kHeld * step + threadIdx.x * 8 * kSize; column < width_; column += 8 * step) {
      UNROLL for (int input = 0; input < Inputs; ++input) prefetch(inputs_[input] + start_ + column);
    }
  }

  DEVICE int64_t index() const { return index_; }
  DEVICE bool leads() const { return width_ && (threadIdx.x & (span_ - 1)) == 0; }

  // The pack at that column of a vector that is as wide as the row, such as a bias.
  template <class Index>
  DEVICE Values across(const T* vector, Index column) const {
    return widen(read(vector, column, (first_ & (kSize - 1)) == 0));
  }

  // Combines `term(column, inputs…)`, a pack of values, over the row. Every thread of the block must call it.
  template <class Term, class Combine>
  DEVICE float reduce(float identity, Term term, Combine combine) const {
    float result = identity;
    for_each([&](auto column, auto... inputs) {
      const Values terms = term(column, inputs...);
      if (whole(column)) {
        UNROLL for (int i = 0; i < kSize; ++i) result = combine(result, terms[i]);
      } else {
        UNROLL for (int i = 0; i < kSize; ++i) result = inside(column + i) ? combine(result, terms[i]) : result;
      }
    });
    UNROLL for (int step = 1; step < wave_size; step *= 2) {
      if (step < threads_) result = combine(result, hipext::shuffle_xor(result, step));
    }
    if (threads_ <= wave_size) return result;
    // Each reduction of a kernel has its own `Term`, and so its own array.
    __shared__ float of_wave[kMaxRowThreads / wave_size];
    // `waves` is a power of two, so `wave() & -waves` is the row's first wave.
    const int waves = span_ / wave_size, source = (wave() & -waves) + (lane() & (waves - 1));
    if (lane() == 0) of_wave[wave()] = result;
    __syncthreads();
    result = source < blockDim.x / wave_size ? of_wave[source] : identity;
    NO_UNROLL for (int step = 1; step < waves; step *= 2) result = combine(result, hipext::shuffle_xor(result, step));
    return result;
  }

  template <class Term>
  DEVICE float sum(Term term) const {
    return reduce(0, term, [](float a, float b) { return a + b; });
  }

  template <class Term>
  DEVICE void write(T* output, Term term) const {
    for_each([&](auto column, auto... inputs) {
      const Pack<T, kSize> pack = narrow<T>(term(column, inputs...));
      if (whole(column)) return store(output + start_ + column, pack);
      UNROLL for (int i = 0; i < kSize; ++i) {
        if (inside(column + i)) output[start_ + column + i] = pack[i];
      }
    });
  }

 private:
  // The columns of held packs are ints, which saves instructions.
  DEVICE int width_for(int) const { return min<int64_t>(width_, INT32_MAX); }
  DEVICE int64_t width_for(int64_t) const { return width_; }

  template <class Index>
  DEVICE bool inside(Index column) const {
    return column >= 0 && column < width_for(column);
  }

  template <class Index>
  DEVICE bool whole(Index column) const {
    return column >= 0 && column + kSize <= width_for(column);
  }

  template <class Index>
  DEVICE Pack<T, kSize> read(const T* row, Index column, bool aligned) const {
    if (aligned && whole(column)) return load<kSize>(row + column);
    Pack<T, kSize> pack{};
    if (column >= width_for(column)) return pack;
    UNROLL for (int i = 0; i < kSize; ++i) {
      if (inside(column + i)) pack.set(i, row[column + i]);
    }
    return pack;
  }

  template <class Body>
  DEVICE void for_each(Body body) const {
    const auto visit = [&](auto column, const Pack<T, kSize>(&packs)[Inputs]) {
      if constexpr (Inputs == 1) {
        body(column, widen(packs[0]));
      } else {
        body(column, widen(packs[0]), widen(packs[1]));
      }
    };
    const int step = threads_ * kSize;
    UNROLL for (int pack = 0; pack < kHeld; ++pack) {
      if (first_ + pack * step < width_for(step)) visit(first_ + pack * step, held_[pack]);
    }
    NO_UNROLL for (int64_t column = first_ + kHeld * step; column < width_; column += step) {
      Pack<T, kSize> packs[Inputs];
      UNROLL for (int input = 0; input < Inputs; ++input) packs[input] = read(inputs_[input] + start_, column, true);
      visit(column, packs);
    }
  }

  const int span_, threads_;  // Of a row's group: rounded up to a power of two, and those that exist.
  const int64_t index_, width_, start_;
  const int first_;
  const T* const inputs_[Inputs];
  Pack<T, kSize> held_[kHeld][Inputs];
};

// Applies `function` to the packs, element by element.
template <int N, class Function, class... Rest>
DEVICE Pack<float, N> map(Function function, const Pack<float, N>& first, const Rest&... rest) {
  Pack<float, N> result;
  UNROLL for (int i = 0; i < N; ++i) result[i] = function(first[i], rest[i]...);
  return result;
}

// A term for `Row` that does not depend on the column.
template <class Function>
DEVICE auto elementwise(Function function) {
  return [=](auto, const auto&... inputs) { return map(function, inputs...); };
}

}  // namespace kernels
