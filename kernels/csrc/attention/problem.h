// One call of attention, as every path sees it.
#pragma once

#include "array.h"

namespace kernels::attention {

// (batch, rows, heads, head size). Each head is contiguous and starts on 16 bytes. Packed sequences are one batch.
struct Heads {
  void* data;
  int64_t batch_stride, row_stride, head_stride;
  int batches, rows, heads;

  Heads() = default;
  Heads(const Array& array)
      : data(array.data),
        batch_stride(array.stride[0]),
        row_stride(array.stride[1]),
        head_stride(array.stride[2]),
        batches(array.size[0]),
        rows(array.size[1]),
        heads(array.size[2]) {}
};

struct Problem {
  Heads q, k, v, out;
  float* lse;  // (batch, heads, rows): the log of each row's sum of exponentials.
  Dtype dtype;
  int32_t device;
  int sequences, head_size, most_queries, most_keys;

  // A query sees so many keys before and after its own place. The last query's place is the last key's.
  int before, after;
  float scale, softcap;
  const float* slopes;  // (sequences, heads)

  // Each may be null.
  const int32_t *query_starts, *key_starts;
  const int32_t *cache_lengths, *cache_batches, *left_pads;
  const int32_t* pages;  // (sequences, pages_each). A page is one batch of k.
  int pages_each;
  int appended;  // Keys that `cache_lengths` does not count yet.

  // With several, each takes a share of the keys and writes `out` and `lse` here, in floats.
  int splits;
  float *split_out, *split_lse;
};

// Each sequence's rows in the work arrays start on a multiple of this.
constexpr int kRowPadding = 128;

struct Backward {
  Heads out, q, k, v;  // The gradients. Those of k and v have q's heads.
  int64_t padded_rows;
  float *lse, *delta;  // (heads, padded rows). `lse` is to base 2 here, and `delta` is Σ out · its gradient.
  // (copies, heads, padded rows, padded head size), in whole tiles. With `deterministic`, no two blocks share a copy.
  float* q_sums;
  int copies;
  bool deterministic;
};

void append(const Problem& p, const Heads& new_k, const Heads& new_v);
void forward(const Problem& p);
void decode(const Problem& p);
void merge_splits(const Problem& p);
void begin_backward(const Problem& p, const Backward& d);
void backward(const Problem& p, const Backward& d);
void end_backward(const Problem& p, const Backward& d);
void hopper_forward(const Problem& p);
void hopper_backward(const Problem& p, const Backward& d);

}  // namespace kernels::attention
