// The operators' schemas and their registration. Part of every build.
#include "ops.h"

STABLE_TORCH_LIBRARY(swiglu, m) {
  m.def("forward(Tensor gate, Tensor up) -> Tensor");
  m.def("backward(Tensor grad, Tensor gate, Tensor up) -> (Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(swiglu, CPU, m) {
  m.impl("forward", TORCH_BOX(&swiglu::forward<swiglu::CpuLoop>));
  m.impl("backward", TORCH_BOX(&swiglu::backward<swiglu::CpuLoop>));
}

#ifndef HIPEXT_CPU
// On ROCm, torch's dispatch key is called CUDA too.
STABLE_TORCH_LIBRARY_IMPL(swiglu, CUDA, m) {
  m.impl("forward", TORCH_BOX(&swiglu::forward<swiglu::GpuLoop>));
  m.impl("backward", TORCH_BOX(&swiglu::backward<swiglu::GpuLoop>));
}
#endif
