// What happens to tiles of scores between the matrix products.
#pragma once

#include "attention/sequence.cuh"
#include "tile.cuh"

namespace kernels::attention {

using tile::Accumulator;
using RowValues = Pack<float, Accumulator::kRows>;

// `visible(row)` gives the columns that a row of the tiles keeps. The first tile starts at `first_column`.
template <int N, class Visible>
DEVICE void mask(Accumulator (&scores)[N], int first_column, Visible visible) {
  Span spans[Accumulator::kRows];
  UNROLL for (int slot = 0; slot < Accumulator::kRows; ++slot) {
    const Span span = visible(Accumulator::row_of_slot(slot));
    spans[slot] = {span.first - first_column - Accumulator::column(0),
                   span.end - first_column - Accumulator::column(0)};
  }
  UNROLL for (int j = 0; j < N; ++j) {
    UNROLL for (int i = 0; i < Accumulator::kSize; ++i) {
      scores[j][i] = spans[Accumulator::slot(i)].holds(16 * j + Accumulator::step(i)) ? scores[j][i] : -INFINITY;
    }
  }
}

template <int N>
DEVICE void scale(Accumulator (&sums)[N], float factor) {
  UNROLL for (int j = 0; j < N; ++j) { UNROLL for (int i = 0; i < Accumulator::kSize; ++i) sums[j][i] *= factor; }
}

// Plain scores only need a positive factor, which goes into the exponential. Others are scaled, capped and biased
// first.
__host__ __device__ inline bool is_plain(const Problem& p) { return !p.softcap && !p.slopes && p.scale > 0; }
DEVICE float exponent_factor(const Problem& p) { return is_plain(p) ? p.scale * kLog2E : kLog2E; }

DEVICE float slope_of(const Problem& p, int sequence, int head) {
  return p.slopes ? p.slopes[int64_t{sequence} * p.slopes_stride + head] : 0;
}

// Softcap's `cap · tanh(score / cap)`, and its derivative.
struct Capped {
  float score, derivative;

  DEVICE Capped(float uncapped, float cap) {
    const float tangent = 2 * sigmoid(uncapped * (2 * quick_reciprocal(cap))) - 1;
    score = cap * tangent;
    derivative = 1 - tangent * tangent;
  }
};

DEVICE float alibi_bias(float slope, int distance) { return -slope * fabsf(float(distance)); }

// Softmax over rows whose scores come a few tiles at a time. A row's weights are 2^(score · factor − offset).
class RunningSoftmax {
 public:
  DEVICE RunningSoftmax() {
    UNROLL for (int slot = 0; slot < Accumulator::kRows; ++slot) offset_[slot] = kLowest, total_[slot] = 0;
  }

  // Turns scores into weights of at most 1. Returns the factor that earlier weights now need.
  template <int N>
  DEVICE RowValues absorb(Accumulator (&scores)[N], float factor) {
    const RowValues peak = lane_peaks(scores);
    RowValues correction;
    UNROLL for (int slot = 0; slot < Accumulator::kRows; ++slot) {
      correction[slot] = move_offset(slot, fmaxf(offset_[slot], row_peak(peak[slot]) * factor));
    }
    exponentiate(scores, factor);
    return correction;
  }

  // The lazy way has three steps: `must_rescale`, `rescale` if any lane must, and `exponentiate`. Rescaling is seldom
  // needed, since a row's largest weight may lie anywhere from 2¹⁰ to 2¹⁵. That also keeps small weights above fp16's
  // subnormals, which gfx90a would flush.
  DEVICE bool must_rescale(const RowValues& lane_peak, float factor) const {
    bool any = false;
    UNROLL for (int slot = 0; slot < Accumulator::kRows; ++slot) any |= overflows(slot, lane_peak[slot], factor);
    return any;
  }

  template <int N>
  DEVICE void rescale(const RowValues& lane_peak, float factor, Accumulator (&out)[N]) {
    RowValues correction;
    UNROLL for (int slot = 0; slot < Accumulator::kRows; ++slot) {
      const float peak = row_peak(lane_peak[slot]);
      correction[slot] = move_offset(slot, overflows(slot, peak, factor) ? peak * factor - kNewPeak : offset_[slot]);
    }
    scale_rows(out, correction);
  }

  // Dropout, before `exponentiate`: the weight of a lane's value `i` counts in its row's total, and is then zero.
  DEVICE void drop(bool dropped, float& score, int i, float factor) {
    total_[Accumulator::slot(i)] += dropped ? weight_of(score, i, factor) : 0;
    score = dropped ? -INFINITY : score;
  }

  template <int N>
  DEVICE void exponentiate(Accumulator (&scores)[N], float factor) {
    UNROLL for (int j = 0; j < N; ++j) {
      UNROLL for (int i = 0; i < Accumulator::kSize; ++i) {
        scores[j][i] = weight_of(scores[j][i], i, factor);
        total_[Accumulator::slot(i)] += scores[j][i];
      }
    }
  }

  // Takes in other keys' results for the same rows.
  template <int N>
  DEVICE void merge(Accumulator (&out)[N], RunningSoftmax other, const Accumulator* other_out) {
    RowValues own, theirs;
    UNROLL for (int slot = 0; slot < Accumulator::kRows; ++slot) {
      const float offset = fmaxf(offset_[slot], other.offset_[slot]);
      own[slot] = move_offset(slot, offset);
      theirs[slot] = other.move_offset(slot, offset);
      total_[slot] += other.total_[slot];
    }
    UNROLL for (int j = 0; j < N; ++j) {
      UNROLL for (int i = 0; i < Accumulator::kSize; ++i) {
        out[j][i] = out[j][i] * own[Accumulator::slot(i)] + other_out[j][i] * theirs[Accumulator::slot(i)];
      }
    }
  }

  // Divides by the weights' total, and returns its logarithm. A row that saw no key is zero, and gets +∞.
  template <int N>
  DEVICE RowValues finish(Accumulator (&out)[N]) const {
    RowValues share, lse;
    UNROLL for (int slot = 0; slot < Accumulator::kRows; ++slot) {
      const float total = tile::reduce_row(total_[slot], [](float a, float b) { return a + b; });
      share[slot] = total == 0 ? 0 : quick_reciprocal(total);
      lse[slot] = total == 0 ? INFINITY : (offset_[slot] + quick_log2(total)) * (1 / kLog2E);
    }
    scale_rows(out, share);
    return lse;
  }

  template <int N>
  static DEVICE void scale_rows(Accumulator (&sums)[N], const RowValues& factors) {
    UNROLL for (int j = 0; j < N; ++j) {
      UNROLL for (int i = 0; i < Accumulator::kSize; ++i) sums[j][i] *= factors[Accumulator::slot(i)];
    }
  }

  // The largest score that this lane holds of each of its rows.
  template <int N>
  static DEVICE RowValues lane_peaks(const Accumulator (&scores)[N]) {
    RowValues peak;
    UNROLL for (int slot = 0; slot < Accumulator::kRows; ++slot) peak[slot] = -INFINITY;
    UNROLL for (int j = 0; j < N; ++j) {
      UNROLL for (int i = 0; i < Accumulator::kSize; ++i) {
        peak[Accumulator::slot(i)] = fmaxf(peak[Accumulator::slot(i)], scores[j][i]);
      }
    }
    return peak;
  }

 private:
  // Finite, so that a masked score less the offset is −∞ and not NaN.
  static constexpr float kLowest = -3e38f;
  // Exponents of a row's largest weight: just after a rescaling, and at most. fp16 ends below 2¹⁶.
  static constexpr float kNewPeak = 10, kHighestPeak = 15;

  DEVICE bool overflows(int slot, float peak, float factor) const {
    return peak * factor - offset_[slot] > kHighestPeak;
  }

  DEVICE float weight_of(float score, int i, float factor) const {
    return quick_exp2(score * factor - offset_[Accumulator::slot(i)]);
  }

  static DEVICE float row_peak(float of_lane) {
    return tile::reduce_row(of_lane, [](float a, float b) { return fmaxf(a, b); });
  }

  DEVICE float move_offset(int slot, float offset) {
    const float correction = quick_exp2(offset_[slot] - offset);
    offset_[slot] = offset;
    total_[slot] *= correction;
    return correction;
  }

  RowValues offset_, total_;
};

// The backward pass has keys for rows, so a value of each query belongs to a column. Calls `body(i, value)`.
template <class Body>
DEVICE void for_each_column(const float* of_query, Body body) {
  UNROLL for (int i = 0; i < Accumulator::kSize; i += Accumulator::kRun) {
    const auto values = load<Accumulator::kRun>(of_query + Accumulator::column(i));
    UNROLL for (int j = 0; j < Accumulator::kRun; ++j) body(i + j, values[j]);
  }
}

// Where a lane keeps value `i` of a tile in `q_sums`. `row` is a multiple of 16. The lanes' runs lie side by side.
template <int Head>
DEVICE int64_t q_sum_at(int64_t row, int column_tile, int i) {
  return row * Head + (256 * column_tile + i * wave_size + kAtomicRun * lane());
}

template <int Head>
DEVICE void add_to_q_sums(float* q_sums, int64_t row, int column_tile, const Accumulator& sum) {
  add_atomically(q_sums + q_sum_at<Head>(row, column_tile, 0), sum.values);
}

}  // namespace kernels::attention
