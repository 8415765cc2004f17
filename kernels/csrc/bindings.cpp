// The launchers, as private operators. The public ones, with their checks and gradients, are declared in Python.
#include "bind.h"
#include "launchers.h"

#define RWKV7_INPUTS "(Tensor? r, Tensor? w, Tensor? k, Tensor? v, Tensor? a, Tensor? b, Tensor? state, "
#define RWKV7_FORWARD RWKV7_INPUTS "Tensor(a!)? y, Tensor(b!)? final_state) -> ()"
#define RWKV7_BACKWARD                                                                               \
  RWKV7_INPUTS                                                                                       \
  "Tensor? grad_y, Tensor? grad_final, Tensor(b!)? grad_r, Tensor(c!)? grad_w, Tensor(d!)? grad_k, " \
  "Tensor(e!)? grad_v, Tensor(f!)? grad_a, Tensor(g!)? grad_b, Tensor(h!)? grad_state) -> ()"

STABLE_TORCH_LIBRARY_FRAGMENT(_hipext_kernels, m) {
  m.def("softmax(Tensor? x, Tensor(a!)? y) -> ()");
  m.def("softmax_backward(Tensor? grad, Tensor? y, Tensor(a!)? grad_x) -> ()");
  m.def("layer_norm(Tensor? x, Tensor? weight, Tensor? bias, float epsilon, Tensor(a!)? y, Tensor(b!)? moments) -> ()");
  m.def(
      "layer_norm_backward(Tensor? grad, Tensor? x, Tensor? weight, Tensor? moments, Tensor(a!)? grad_x, "
      "Tensor(b!)? grad_parameters) -> ()");
  m.def("amax(Tensor? x, Tensor(a!)? out) -> ()");
  m.def("linear(Tensor? x, Tensor? weight, Tensor? bias, int activation, Tensor(a!)? y) -> ()");
  m.def(
      "gptq_gemm(Tensor? x, Tensor? qweight, Tensor? qzeros, Tensor? scales, Tensor? g_idx, Tensor? bias, "
      "int zero_offset, Tensor(a!)? y) -> ()");
  m.def(
      "gptq_gemm_on_tiles(Tensor? x, Tensor? qweight, Tensor? qzeros, Tensor? scales, Tensor? bias, int zero_offset, "
      "Tensor(a!)? y) -> ()");
  m.def(
      "gptq_dequantize(Tensor? qweight, Tensor? qzeros, Tensor? scales, Tensor? g_idx, "
      "int zero_offset, Tensor(a!)? weight) -> ()");
  m.def("rwkv7_recurrent" RWKV7_FORWARD);
  m.def("rwkv7_chunked" RWKV7_FORWARD);
  m.def("rwkv7_recurrent_backward" RWKV7_BACKWARD);
  m.def("rwkv7_chunked_backward" RWKV7_BACKWARD);
}

KERNELS_IMPLEMENTATIONS(m) {
  KERNELS_BIND(m, softmax);
  KERNELS_BIND(m, softmax_backward);
  KERNELS_BIND(m, layer_norm);
  KERNELS_BIND(m, layer_norm_backward);
  KERNELS_BIND(m, amax);
  KERNELS_BIND(m, linear);
  KERNELS_BIND(m, gptq_gemm);
  KERNELS_BIND(m, gptq_gemm_on_tiles);
  KERNELS_BIND(m, gptq_dequantize);
  KERNELS_BIND(m, rwkv7_recurrent);
  KERNELS_BIND(m, rwkv7_chunked);
  KERNELS_BIND(m, rwkv7_recurrent_backward);
  KERNELS_BIND(m, rwkv7_chunked_backward);
}
