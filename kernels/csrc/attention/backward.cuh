// What the backward kernels of both paths share.
#pragma once

#include "attention/scores.cuh"

namespace kernels::attention {

// The backward pass has keys for rows, so a value of each query belongs to a column. Calls `body(i, value)`.
template <class Body>
DEVICE void for_each_column(const float* of_query, Body body) {
  UNROLL for (int i = 0; i < Accumulator::kSize; i += Accumulator::kRun) {
    const auto values = load<Accumulator::kRun>(of_query + Accumulator::column(i));
    UNROLL for (int j = 0; j < Accumulator::kRun; ++j) body(i + j, values[j]);
  }
}

// Where a lane keeps value `i` of a tile in `dq_accumulator`. `row` is a multiple of 16. A tile's 256 floats lie in the
// order of the registers and not of the matrix, so that each atomic instruction covers contiguous memory. On NVIDIA:
//
//   | lane 0: values 0-3 | lane 1: 0-3 | … | lane 31: 0-3 | lane 0: 4-7 | … | lane 31: 4-7 | the next 16 columns …
template <int Head>
DEVICE int64_t dq_index(int64_t row, int column_tile, int i) {
  return row * padded_head(Head) + (256 * column_tile + i * wave_size + kAtomicRun * lane());
}

template <int Head>
DEVICE void add_to_dq(float* dq_accumulator, int64_t row, int column_tile, const Accumulator& accumulator) {
  atomic_add(dq_accumulator + dq_index<Head>(row, column_tile, 0), accumulator.values);
}

}  // namespace kernels::attention
