// What happens to tiles of scores between the matrix products.
#pragma once

#include "attention/sequence.cuh"
#include "tile.cuh"

namespace kernels::attention {

using tile::Accumulator;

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
DEVICE void scale(Accumulator (&accumulators)[N], float factor) {
  UNROLL for (int j = 0; j < N; ++j) {
    UNROLL for (int i = 0; i < Accumulator::kSize; ++i) accumulators[j][i] *= factor;
  }
}

// Plain scores need only a positive factor, which goes into the exponential. Others are scaled, capped and biased
// first.
__host__ __device__ inline bool is_plain(const Problem& p) { return !p.softcap && !p.slopes && p.scale > 0; }
DEVICE float exponent_factor(const Problem& p) { return is_plain(p) ? p.scale * kLog2E : kLog2E; }

DEVICE float slope_of(const Problem& p, int sequence, int head) {
  return p.slopes ? p.slopes[int64_t{sequence} * p.slopes_stride + head] : 0;
}

// Softcap's `cap · tanh(score / cap)`, and its derivative.
struct Softcapped {
  float score, derivative;

  DEVICE Softcapped(float uncapped, float cap) {
    const float tangent = 2 * sigmoid(uncapped * (2 * fast_reciprocal(cap))) - 1;
    score = cap * tangent;
    derivative = 1 - tangent * tangent;
  }
};

DEVICE float alibi_bias(float slope, int distance) { return -slope * fabsf(float(distance)); }

}  // namespace kernels::attention
