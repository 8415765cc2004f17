// One call of attention, as every path sees it. The kernels call a `Problem` p, and a `BackwardProblem` d.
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

// Stands for the maximum of no scores. It is finite, so that a masked score less it is −∞ and not NaN.
constexpr float kLowestScore = -3e38f;

// No sequence is longer, so sums of three lengths fit an int. It also stands for a window without an end.
constexpr int64_t kMaxLength = 1 << 29;

struct Problem {
  Heads q, k, v, out;
  float* lse;  // (batch, heads, rows): the log of each row's sum of exponentials. Forwards it may be null.
  Dtype dtype;
  int32_t device;
  int sequences, head_size, max_seqlen_q, max_seqlen_k;
  Divisor group;  // The heads of q that share one of k.

  // The sliding window: a query sees so many keys before and after its own place. The last query's place is the last
  // key's, and a causal mask is a window with nothing after.
  int before, after;
  float scale, softcap;
  const float* slopes;  // ALiBi's: (sequences, heads)
  int slopes_stride;    // Zero where the sequences share them.

  // Dropout keeps a weight whose hash is at least the threshold, and multiplies it by `kept_scale`.
  const uint64_t* seed;  // Null for no dropout.
  uint32_t dropout_threshold;
  float kept_scale;

  // These mean what flash-attn's arguments of the same names do. Each may be null.
  const int32_t *cu_seqlens_q, *cu_seqlens_k;
  const int32_t *cache_seqlens, *cache_batch_idx, *cache_leftpad;
  const int32_t* block_table;  // (sequences, pages_per_sequence). A page is one batch of k.
  int pages_per_sequence;
  Divisor page_size;
  int appended;          // Keys that `cache_seqlens` does not count yet.
  int max_cache_seqlen;  // That leaves room for them, and keeps the queries inside the rotary tables.

  // Split-KV: with several splits, each takes a share of the keys and writes its `out` and `lse` here, in floats.
  int splits;
  float *split_out, *split_lse;
};

// Each sequence's rows in the backward pass's workspace start on a multiple of this, so that every kernel's tiles fit.
constexpr int kRowPadding = 128;

struct BackwardProblem {
  Heads out, q, k, v;  // The gradients. Those of k and v have q's heads.
  int64_t padded_rows;
  float *lse, *delta;  // (heads, padded rows). `lse` is to base 2 here, and `delta` is Σ out · its gradient.
  // Blocks add to the queries' gradients here: (copies, heads, padded rows, padded head size), in the order of
  // `dq_index`. With `deterministic`, no two blocks share a copy.
  float* dq_accumulator;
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

// Allocates and fills the workspace of `d`, calls one of the two functions below, and writes the queries' gradients.
void run_backward(const Problem& p, BackwardProblem d,
                  void (*launch_main_kernel)(const Problem&, const BackwardProblem&));
void backward(const Problem& p, const BackwardProblem& d);
void hopper_backward(const Problem& p, const BackwardProblem& d);

// Adds up the gradients of k and v in `parts`, into those of `sums`, which have k's heads.
void sum_groups(const Problem& p, const BackwardProblem& parts, const BackwardProblem& sums);

// These come last. They do nothing for a plain batch.
void finish_packed_outputs(const Problem& p);
void finish_packed_gradients(const Problem& p, const BackwardProblem& d);

}  // namespace kernels::attention
