// The host functions that start kernels. Each chooses its own launch shapes, and allocates its own workspace.
#pragma once

#include "array.h"

namespace kernels {

// As the tensor lies. Outputs come dense from Python.
using In = const Array&;
using Out = const Array&;
using Dense = const DenseArray&;
using Aligned = const AlignedArray&;
using Rows = const DenseRows&;

void softmax(Rows x, Rows y);
void softmax_backward(Rows grad, Rows y, Rows grad_x);
void layer_norm(Rows x, Dense weight, Dense bias, double epsilon, Rows y, Rows moments);
// `grad_parameters` is (2, width) in floats, for the weight and the bias, or has no rows.
void layer_norm_backward(Rows grad, Rows x, Dense weight, Rows moments, Rows grad_x, Out grad_parameters);
void amax(Rows x, Out out);

void linear(In x, In weight, Dense bias, int64_t activation, Rows y);

// `zero_offset` is what a checkpoint took off its zero points.
void gptq_gemm(Rows x, Dense qweight, Dense qzeros, Dense scales, Dense g_idx, Dense bias, int64_t zero_offset, Rows y);
// The groups lie in order. The depth is a multiple of 32, and neither it nor the width reaches 2²⁴.
void gptq_gemm_on_tiles(Rows x, Dense qweight, Dense qzeros, Dense scales, Dense bias, int64_t zero_offset, Rows y);
void gptq_dequantize(Dense qweight, Dense qzeros, Dense scales, Dense g_idx, int64_t zero_offset, Out weight);

// Sequences are (batch, time, heads, 64). States are float.
#define RWKV7_PARAMETERS Dense r, Dense w, Dense k, Dense v, Dense a, Dense b, Dense state
#define RWKV7_GRADIENTS \
  Dense grad_y, Dense grad_final, Out grad_r, Out grad_w, Out grad_k, Out grad_v, Out grad_a, Out grad_b, Out grad_state
void rwkv7_recurrent(RWKV7_PARAMETERS, Out y, Out final_state);
void rwkv7_chunked(RWKV7_PARAMETERS, Out y, Out final_state);
void rwkv7_recurrent_backward(RWKV7_PARAMETERS, RWKV7_GRADIENTS);
void rwkv7_chunked_backward(RWKV7_PARAMETERS, RWKV7_GRADIENTS);

}  // namespace kernels
