// A forward pass on NVIDIA's one-instruction tanh, which is good to about three digits: enough for bf16.
#include "gpu_loop.cuh"
#include "ops.h"

namespace {

template <class T>
struct FastForward {
  const T* gate;
  const T* up;
  T* out;

  __device__ void operator()(int64_t i) const {
    const float half_gate = 0.5f * static_cast<float>(gate[i]);
    float tangent;
    asm("tanh.approx.f32 %0, %1;" : "=f"(tangent) : "f"(half_gate));
    out[i] = (half_gate + half_gate * tangent) * static_cast<float>(up[i]);
  }
};

constexpr auto fast_forward = &swiglu::forward<swiglu::GpuLoop, FastForward>;

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(swiglu, m) { m.def("fast_forward(Tensor gate, Tensor up) -> Tensor"); }

STABLE_TORCH_LIBRARY_IMPL(swiglu, CUDA, m) { m.impl("fast_forward", TORCH_BOX(fast_forward)); }
