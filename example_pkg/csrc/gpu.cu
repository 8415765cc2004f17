// One source for both vendors. On ROCm, torch's dispatch key is called CUDA too.
#include "gpu_loop.cuh"

STABLE_TORCH_LIBRARY_IMPL(swiglu, CUDA, m) {
  m.impl("forward", TORCH_BOX(&swiglu::forward<swiglu::GpuLoop>));
  m.impl("backward", TORCH_BOX(&swiglu::backward<swiglu::GpuLoop>));
}
