#include "bind.h"
#include "tensor_core/gptq.h"

STABLE_TORCH_LIBRARY_FRAGMENT(_hipext_kernels, m) {
  m.def(
      "gptq_tensor_core(Tensor? x, Tensor? qweight, Tensor? qzeros, Tensor? scales, Tensor? bias, int zero_offset, "
      "bool hopper, Tensor(a!)? y) -> ()");
  m.def(
      "gptq_prefill(Tensor? x, Tensor? qweight, Tensor? qzeros, Tensor? scales, Tensor? bias, int zero_offset, "
      "Tensor(a!)? y) -> ()");
}

KERNELS_IMPLEMENTATIONS(m) {
  KERNELS_BIND(m, gptq_tensor_core);
  KERNELS_BIND(m, gptq_prefill);
}
