#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include "kernel.h"

namespace {

using torch::stable::Tensor;

Tensor axpy(double a, Tensor x, Tensor y) {
  constexpr auto float32 = torch::headeronly::ScalarType::Float;
  STD_TORCH_CHECK(x.scalar_type() == float32 && y.scalar_type() == float32, "axpy: x and y must be float32");
  STD_TORCH_CHECK(x.sizes().equals(y.sizes()), "axpy: x and y must have one shape");
  STD_TORCH_CHECK(x.device() == y.device(), "axpy: x and y must be on one device");
  x = torch::stable::contiguous(x);
  y = torch::stable::contiguous(y);
  Tensor result = torch::stable::new_empty(x, x.sizes());
  const float *xs = x.const_data_ptr<float>(), *ys = y.const_data_ptr<float>();
  float* out = result.mutable_data_ptr<float>();
#ifndef HIPEXT_CPU
  if (x.is_cuda()) {
    const torch::stable::accelerator::DeviceGuard guard(x.get_device_index());
    launch_axpy(a, xs, ys, out, x.numel(), x.get_device_index());
    return result;
  }
#endif
  for (int64_t i = 0, count = x.numel(); i < count; ++i) out[i] = static_cast<float>(a) * xs[i] + ys[i];
  return result;
}

}  // namespace

STABLE_TORCH_LIBRARY(my_extension, m) { m.def("axpy(float a, Tensor x, Tensor y) -> Tensor"); }

STABLE_TORCH_LIBRARY_IMPL(my_extension, CPU, m) { m.impl("axpy", TORCH_BOX(&axpy)); }

#ifndef HIPEXT_CPU
// On ROCm, torch's dispatch key is called CUDA too.
STABLE_TORCH_LIBRARY_IMPL(my_extension, CUDA, m) { m.impl("axpy", TORCH_BOX(&axpy)); }
#endif
