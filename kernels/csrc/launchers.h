// The host functions that start kernels. Arrays are contiguous and start on 16 bytes, unless a comment says otherwise.
#pragma once

#include "array.h"

namespace kernels {

using In = const Array&;
using Out = const Array&;

// On (rows, width).
void softmax(In x, Out y);
void softmax_backward(In grad, In y, Out grad_x);
void layer_norm(In x, In weight, In bias, double epsilon, Out y, Out moments);
// `partial` is (2, parts, width): its sums over the parts are the weight's and the bias's gradients.
void layer_norm_backward(In grad, In x, In weight, In moments, Out grad_x, Out partial);
// `partial` holds a float for each block.
void amax(In x, Out partial, Out out);

// `x` and `weight` may have any strides.
void linear(In x, In weight, In bias, int64_t activation, Out y);

// `zero_offset` is what a checkpoint took off its zero points.
void gptq_gemm(In x, In qweight, In qzeros, In scales, In g_idx, In bias, int64_t group_size, int64_t zero_offset,
               Out y);
void gptq_dequantize(In qweight, In qzeros, In scales, In g_idx, int64_t group_size, int64_t zero_offset, Out weight);

// Sequences are (batch, time, heads, 64). States are float.
void rwkv7_recurrent(In r, In w, In k, In v, In a, In b, In state, Out y, Out final_state);
void rwkv7_chunked(In r, In w, In k, In v, In a, In b, In state, Out y, Out final_state);
// `work` is (3, batch, time, heads, 64) floats.
void rwkv7_recurrent_backward(In r, In w, In k, In v, In a, In b, In state, In grad_y, In grad_final, Out work,
                              Out grad_r, Out grad_w, Out grad_k, Out grad_v, Out grad_a, Out grad_b, Out grad_state);
// `work` is (batch, heads, chunks of 16 steps, 64, 64) in bf16.
void rwkv7_chunked_backward(In r, In w, In k, In v, In a, In b, In state, In grad_y, In grad_final, Out work,
                            Out grad_r, Out grad_w, Out grad_k, Out grad_v, Out grad_a, Out grad_b, Out grad_state);

// See attention/problem.h. Only the last dimension of q, k, v, out and their gradients need be contiguous.
#define ATTENTION_PARAMETERS                                                                           \
  In q, In k, In v, Out out, Out lse, In query_starts, In key_starts, In slopes, int64_t most_queries, \
      int64_t most_keys, int64_t before, int64_t after, double scale, double softcap
bool has_hopper_code();
void attention_forward(ATTENTION_PARAMETERS, bool hopper);
void attention_with_cache(ATTENTION_PARAMETERS, In new_k, In new_v, In cache_lengths, In cache_batches, In left_pads,
                          In pages, bool few_queries, Out split_out, Out split_lse);
// `row_work` is (2, heads, padded rows).
void attention_backward(ATTENTION_PARAMETERS, bool hopper, bool deterministic, In grad_out, Out row_work, Out q_sums,
                        Out grad_q, Out grad_k, Out grad_v);

}  // namespace kernels
