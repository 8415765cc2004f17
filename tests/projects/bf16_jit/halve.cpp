#include <cuda_bf16.h>
#include <torch/csrc/stable/library.h>

void launch(__nv_bfloat16* x);

void run() { launch(nullptr); }

STABLE_TORCH_LIBRARY(bf16_jit, m) { m.def("halve(Tensor x) -> ()"); }
