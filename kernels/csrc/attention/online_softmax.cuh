// Softmax over rows whose scores come a few tiles at a time.
#pragma once

#include "attention/scores.cuh"

namespace kernels::attention {

// One float for each row that a lane has a part of.
using RowValues = Pack<float, Accumulator::kRows>;

// A row's weights are 2^(score · factor − offset), and the offset follows the largest score so far. Hopper's kernel
// moves it at every step, with `update`. The portable one rescales lazily.
class OnlineSoftmax {
 public:
  DEVICE OnlineSoftmax() {
    UNROLL for (int slot = 0; slot < Accumulator::kRows; ++slot) {
      offset_[slot] = kLowestScore;
      row_sum_[slot] = 0;
    }
  }

  // The rows' results will be NaN, also after a merge.
  DEVICE void poison() { UNROLL for (int slot = 0; slot < Accumulator::kRows; ++slot) row_sum_[slot] = NAN; }

  // Turns scores into weights of at most 1. Returns the factor that earlier weights now need.
  template <int N>
  DEVICE RowValues update(Accumulator (&scores)[N], float factor) {
    const RowValues row_max = lane_maxima(scores);
    RowValues correction;
    UNROLL for (int slot = 0; slot < Accumulator::kRows; ++slot) {
      correction[slot] = move_offset(slot, fmaxf(offset_[slot], max_over_row(row_max[slot]) * factor));
    }
    exponentiate(scores, factor);
    return correction;
  }

  // Lazy rescaling has three steps: `must_rescale`, `rescale` if any lane must, and `exponentiate`. Rescaling is seldom
  // needed, since a row's largest weight may lie anywhere from 2¹⁰ to 2¹⁵. That also keeps small weights above fp16's
  // subnormals, which gfx90a would flush.
  DEVICE bool must_rescale(const RowValues& lane_max, float factor) const {
    bool any = false;
    UNROLL for (int slot = 0; slot < Accumulator::kRows; ++slot) any |= overflows(slot, lane_max[slot], factor);
    return any;
  }

  template <int N>
  DEVICE void rescale(const RowValues& lane_max, float factor, Accumulator (&out)[N]) {
    RowValues correction;
    UNROLL for (int slot = 0; slot < Accumulator::kRows; ++slot) {
      const float row_max = max_over_row(lane_max[slot]);
      correction[slot] = move_offset(
          slot, overflows(slot, row_max, factor) ? row_max * factor - kExponentAfterRescale : offset_[slot]);
    }
    scale_rows(out, correction);
  }

  // Dropout, before `exponentiate`: the weight of a lane's value `i` counts in its row's sum, and is then zero.
  DEVICE void drop(bool dropped, float& score, int i, float factor) {
    row_sum_[Accumulator::slot(i)] += dropped ? weight_of(score, i, factor) : 0;
    score = dropped ? -INFINITY : score;
  }

  template <int N>
  DEVICE void exponentiate(Accumulator (&scores)[N], float factor) {
    UNROLL for (int j = 0; j < N; ++j) {
      UNROLL for (int i = 0; i < Accumulator::kSize; ++i) {
        scores[j][i] = weight_of(scores[j][i], i, factor);
        row_sum_[Accumulator::slot(i)] += scores[j][i];
      }
    }
  }

  // Takes in other keys' results for the same rows.
  template <int N>
  DEVICE void merge(Accumulator (&out)[N], OnlineSoftmax other, const Accumulator* other_out) {
    RowValues own, theirs;
    UNROLL for (int slot = 0; slot < Accumulator::kRows; ++slot) {
      const float offset = fmaxf(offset_[slot], other.offset_[slot]);
      own[slot] = move_offset(slot, offset);
      theirs[slot] = other.move_offset(slot, offset);
      row_sum_[slot] += other.row_sum_[slot];
    }
    UNROLL for (int j = 0; j < N; ++j) {
      UNROLL for (int i = 0; i < Accumulator::kSize; ++i) {
        out[j][i] = out[j][i] * own[Accumulator::slot(i)] + other_out[j][i] * theirs[Accumulator::slot(i)];
      }
    }
  }

  // Divides by the weights' sum, and returns its logarithm. A row that saw no key is zero, and gets +∞.
  template <int N>
  DEVICE RowValues finish(Accumulator (&out)[N]) const {
    RowValues inverse_sum, lse;
    UNROLL for (int slot = 0; slot < Accumulator::kRows; ++slot) {
      const float row_sum = tile::reduce_row(row_sum_[slot], [](float a, float b) { return a + b; });
      inverse_sum[slot] = row_sum == 0 ? 0 : fast_reciprocal(row_sum);
      lse[slot] = row_sum == 0 ? INFINITY : (offset_[slot] + fast_log2(row_sum)) * (1 / kLog2E);
    }
    scale_rows(out, inverse_sum);
    return lse;
  }

  template <int N>
  static DEVICE void scale_rows(Accumulator (&accumulators)[N], const RowValues& factors) {
    UNROLL for (int j = 0; j < N; ++j) {
      UNROLL for (int i = 0; i < Accumulator::kSize; ++i) accumulators[j][i] *= factors[Accumulator::slot(i)];
    }
  }

  // The largest score that this lane holds of each of its rows.
  template <int N>
  static DEVICE RowValues lane_maxima(const Accumulator (&scores)[N]) {
    RowValues row_max;
    UNROLL for (int slot = 0; slot < Accumulator::kRows; ++slot) row_max[slot] = -INFINITY;
    UNROLL for (int j = 0; j < N; ++j) {
      UNROLL for (int i = 0; i < Accumulator::kSize; ++i) {
        row_max[Accumulator::slot(i)] = fmaxf(row_max[Accumulator::slot(i)], scores[j][i]);
      }
    }
    return row_max;
  }

 private:
  // Exponents of a row's largest weight: just after a rescaling, and at most. fp16 ends below 2¹⁶.
  static constexpr float kExponentAfterRescale = 10, kMaxExponent = 15;

  DEVICE bool overflows(int slot, float row_max, float factor) const {
    return row_max * factor - offset_[slot] > kMaxExponent;
  }

  DEVICE float weight_of(float score, int i, float factor) const {
    return fast_exp2(score * factor - offset_[Accumulator::slot(i)]);
  }

  static DEVICE float max_over_row(float of_lane) {
    return tile::reduce_row(of_lane, [](float a, float b) { return fmaxf(a, b); });
  }

  DEVICE float move_offset(int slot, float offset) {
    const float correction = fast_exp2(offset_[slot] - offset);
    offset_[slot] = offset;
    row_sum_[slot] *= correction;
    return correction;
  }

  RowValues offset_, row_sum_;
};

}  // namespace kernels::attention
