// From tensors to the functors of swiglu.h: the argument checks, the choice of element type, and the loops.
#pragma once

#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>
#include <torch/headeronly/core/Dispatch_v2.h>

#include <tuple>

#include "swiglu.h"

// Runs the statement with `scalar_t` set to the tensor's element type.
#define SWIGLU_DISPATCH(tensor, ...)                                                                               \
  THO_DISPATCH_V2((tensor).scalar_type(), "swiglu", AT_WRAP(([&] { __VA_ARGS__; })), AT_EXPAND(AT_FLOATING_TYPES), \
                  torch::headeronly::ScalarType::Half, torch::headeronly::ScalarType::BFloat16)

namespace swiglu {

using torch::stable::Tensor;

struct CpuLoop {
  template <class Body>
  static void run(const Tensor& like, Body body) {
    torch::stable::parallel_for(0, like.numel(), /*grain_size=*/4096, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) body(i);
    });
  }
};

struct GpuLoop {
  template <class Body>
  static void run(const Tensor& like, Body body) {
    const torch::stable::accelerator::DeviceGuard guard(like.get_device_index());
    launch(like.get_device_index(), like.numel(), body);
  }
};

inline Tensor contiguous_like(const Tensor& tensor, const Tensor& gate) {
  STD_TORCH_CHECK(tensor.sizes().equals(gate.sizes()), "swiglu: the tensors must have one shape");
  STD_TORCH_CHECK(tensor.scalar_type() == gate.scalar_type(), "swiglu: the tensors must have one dtype");
  STD_TORCH_CHECK(tensor.device() == gate.device(), "swiglu: the tensors must be on one device");
  return torch::stable::contiguous(tensor);
}

// `Loop::run(tensor, body)` calls `body(i)` for each element, on the tensor's device.
template <class Loop, template <class> class Body = Forward>
Tensor forward(Tensor gate, Tensor up) {
  gate = torch::stable::contiguous(gate);
  up = contiguous_like(up, gate);
  Tensor out = torch::stable::new_empty(gate, gate.sizes());
  SWIGLU_DISPATCH(gate, Loop::run(gate, Body<scalar_t>{gate.const_data_ptr<scalar_t>(), up.const_data_ptr<scalar_t>(),
                                                       out.mutable_data_ptr<scalar_t>()}));
  return out;
}

template <class Loop>
std::tuple<Tensor, Tensor> backward(Tensor grad, Tensor gate, Tensor up) {
  gate = torch::stable::contiguous(gate);
  up = contiguous_like(up, gate);
  grad = contiguous_like(grad, gate);
  Tensor grad_gate = torch::stable::new_empty(gate, gate.sizes());
  Tensor grad_up = torch::stable::new_empty(gate, gate.sizes());
  SWIGLU_DISPATCH(
      gate, Loop::run(gate, Backward<scalar_t>{grad.const_data_ptr<scalar_t>(), gate.const_data_ptr<scalar_t>(),
                                               up.const_data_ptr<scalar_t>(), grad_gate.mutable_data_ptr<scalar_t>(),
                                               grad_up.mutable_data_ptr<scalar_t>()}));
  return {grad_gate, grad_up};
}

}  // namespace swiglu
