// One call of attention, as every path sees it.
#pragma once

#include "array.h"
#include "attention/divisor.h"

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

// No sequence is longer, so sums of three lengths fit an int. It also stands for a window without an end.
constexpr int64_t kLongest = 1 << 29;

struct Problem {
  Heads q, k, v, out;
  float* lse;  // (batch, heads, rows): the log of each row's sum of exponentials.
  Dtype dtype;
  int32_t device;
  int sequences, head_size, most_queries, most_keys;
  Divisor group;  // The heads of q that share one of k.

  // A query sees so many keys before and after its own place. The last query's place is the last key's.
  int before, after;
  float scale, softcap;
  const float* slopes;  // ALiBi's: (sequences, heads)
  int slopes_stride;    // Zero where the sequences share them.

  // Dropout keeps a weight whose hash is at least the threshold, and multiplies it by `kept_scale`.
  const uint64_t* seed;  // Null for no dropout.
  uint32_t dropout_threshold;
  float kept_scale;

  // Each may be null.
  const int32_t *query_starts, *key_starts;
  const int32_t *cache_lengths, *cache_batches, *left_pads;
  const int32_t* pages;  // (sequences, pages_each). A page is one batch of k.
  int pages_each;
  Divisor page_size;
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

// The rotary embedding of the queries and the appended keys.
struct Rotary {
  const void *cos, *sin;  // (positions, pairs). Null for none.
  int positions, pairs;
  bool interleaved;      // A pair is two neighbours, and not one value from each half of the rotated part.
  bool queries_advance;  // Otherwise all queries have the position of the first appended key.
  Heads q;               // Gets the rotated queries.
};

void append(const Problem& p, const Heads& new_k, const Heads& new_v, const Rotary& rotary);

// The portable forward pass, which is `prefill` or `decode`. With `splits` zero, it chooses their number.
void forward(Problem p, int splits);
void prefill(const Problem& p);
void decode(const Problem& p);
void hopper_forward(const Problem& p);

// Allocates and fills the work arrays of `d`, runs one of the two passes below, and writes the queries' gradients.
void run_backward(const Problem& p, Backward d, void (*pass)(const Problem&, const Backward&));
void backward(const Problem& p, const Backward& d);
void hopper_backward(const Problem& p, const Backward& d);

}  // namespace kernels::attention
