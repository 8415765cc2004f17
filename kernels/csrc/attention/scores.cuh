// What happens to tiles of scores between the matrix products.
#pragma once

#include "attention/sequence.cuh"
#include "tile.cuh"

namespace kernels::attention {

using tile::Sum;
using RowValues = Pack<float, Sum::kRows>;

// `visible(row)` gives the columns that a row of the tiles keeps. The first tile starts at `first_column`.
template <int N, class Visible>
DEVICE void mask(Sum (&scores)[N], int first_column, Visible visible) {
  Span spans[Sum::kRows];
  UNROLL for (int slot = 0; slot < Sum::kRows; ++slot) {
    const Span span = visible(Sum::row_of_slot(slot));
    spans[slot] = {span.first - first_column - Sum::column(0), span.end - first_column - Sum::column(0)};
  }
  UNROLL for (int j = 0; j < N; ++j) {
    UNROLL for (int i = 0; i < Sum::kSize; ++i) {
      scores[j][i] = spans[Sum::slot(i)].holds(16 * j + Sum::step(i)) ? scores[j][i] : -INFINITY;
    }
  }
}

template <int N>
DEVICE void scale(Sum (&sums)[N], float factor) {
  UNROLL for (int j = 0; j < N; ++j) { UNROLL for (int i = 0; i < Sum::kSize; ++i) sums[j][i] *= factor; }
}

// Plain scores only need a positive factor, which goes into the exponential. Others are finished one by one.
__host__ __device__ inline bool is_plain(const Problem& p) { return !p.softcap && !p.slopes && p.scale > 0; }
DEVICE float exponent_factor(const Problem& p) { return is_plain(p) ? p.scale * kLog2E : kLog2E; }

DEVICE float slope_of(const Problem& p, int sequence, int head) {
  return p.slopes ? p.slopes[int64_t{sequence} * p.q.heads + head] : 0;
}

struct Finished {
  float score, derivative;

  DEVICE Finished(const Problem& p, float product, float slope, int distance)
      : score(product * p.scale), derivative(1) {
    if (p.softcap) {
      const float tangent = 2 * sigmoid(score * (2 / p.softcap)) - 1;
      score = p.softcap * tangent;
      derivative = 1 - tangent * tangent;
    }
    score -= slope * fabsf(float(distance));
  }
};

// Softmax over rows whose scores come a few tiles at a time.
class RunningSoftmax {
 public:
  DEVICE RunningSoftmax() {
    UNROLL for (int slot = 0; slot < Sum::kRows; ++slot) peak_[slot] = -INFINITY, total_[slot] = 0;
  }

  // Turns scores into weights. Returns the factor that earlier weights now need.
  template <int N>
  DEVICE RowValues absorb(Sum (&scores)[N], float factor) {
    RowValues peak = peak_, offset, correction;
    UNROLL for (int j = 0; j < N; ++j) {
      UNROLL for (int i = 0; i < Sum::kSize; ++i) peak[Sum::slot(i)] = fmaxf(peak[Sum::slot(i)], scores[j][i]);
    }
    UNROLL for (int slot = 0; slot < Sum::kRows; ++slot) {
      peak[slot] = tile::reduce_row(peak[slot], [](float a, float b) { return fmaxf(a, b); });
      offset[slot] = peak[slot] == -INFINITY ? 0 : peak[slot] * factor;
      correction[slot] = quick_exp2(peak_[slot] * factor - offset[slot]);
      total_[slot] *= correction[slot];
    }
    peak_ = peak;
    UNROLL for (int j = 0; j < N; ++j) {
      UNROLL for (int i = 0; i < Sum::kSize; ++i) {
        scores[j][i] = quick_exp2(scores[j][i] * factor - offset[Sum::slot(i)]);
        total_[Sum::slot(i)] += scores[j][i];
      }
    }
    return correction;
  }

  // Takes in other keys' results for the same rows.
  template <int N>
  DEVICE void merge(Sum (&out)[N], const RunningSoftmax& other, const Sum (&other_out)[N], float factor) {
    RowValues own, theirs;
    UNROLL for (int slot = 0; slot < Sum::kRows; ++slot) {
      const float peak = fmaxf(peak_[slot], other.peak_[slot]), offset = peak == -INFINITY ? 0 : peak * factor;
      own[slot] = quick_exp2(peak_[slot] * factor - offset);
      theirs[slot] = quick_exp2(other.peak_[slot] * factor - offset);
      total_[slot] = total_[slot] * own[slot] + other.total_[slot] * theirs[slot];
      peak_[slot] = peak;
    }
    UNROLL for (int j = 0; j < N; ++j) {
      UNROLL for (int i = 0; i < Sum::kSize; ++i) {
        out[j][i] = out[j][i] * own[Sum::slot(i)] + other_out[j][i] * theirs[Sum::slot(i)];
      }
    }
  }

  // Divides by the weights' total, and returns its logarithm. A row that saw no key is zero, and gets +∞.
  template <int N>
  DEVICE RowValues finish(Sum (&out)[N], float factor) const {
    RowValues share, lse;
    UNROLL for (int slot = 0; slot < Sum::kRows; ++slot) {
      const float total = tile::reduce_row(total_[slot], [](float a, float b) { return a + b; });
      share[slot] = total == 0 ? 0 : quick_reciprocal(total);
      lse[slot] = total == 0 ? INFINITY : (peak_[slot] * factor + log2f(total)) * (1 / kLog2E);
    }
    scale_rows(out, share);
    return lse;
  }

  template <int N>
  static DEVICE void scale_rows(Sum (&sums)[N], const RowValues& factors) {
    UNROLL for (int j = 0; j < N; ++j) {
      UNROLL for (int i = 0; i < Sum::kSize; ++i) sums[j][i] *= factors[Sum::slot(i)];
    }
  }

 private:
  RowValues peak_, total_;
};

// The backward pass has keys for rows, so a value of each query belongs to a column. Calls `body(i, value)`.
template <class Body>
DEVICE void for_each_column(const float* of_query, Body body) {
  UNROLL for (int i = 0; i < Sum::kSize; i += Sum::kRun) {
    const auto values = load<Sum::kRun>(of_query + Sum::column(i));
    UNROLL for (int j = 0; j < Sum::kRun; ++j) body(i + j, values[j]);
  }
}

// Where a lane keeps values `4 * part` and on of a tile in `q_sums`. `row` is a multiple of 16.
template <int Head>
DEVICE int64_t q_sum_at(int64_t row, int column_tile, int part) {
  return row * Head + (256 * column_tile + 4 * (part * wave_size + lane()));
}

template <int Head>
DEVICE void add_to_q_sums(float* q_sums, int64_t row, int column_tile, const Sum& sum) {
  UNROLL for (int i = 0; i < Sum::kSize; i += 4) {
    add_atomically(q_sums + q_sum_at<Head>(row, column_tile, i / 4), {sum[i], sum[i + 1], sum[i + 2], sum[i + 3]});
  }
}

}  // namespace kernels::attention
