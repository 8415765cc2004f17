// The operators' schemas and their CPU implementation. Part of every build.
#include "swiglu.h"

namespace {

struct CpuLoop {
  template <class Body>
  static void run(const swiglu::Tensor& like, Body body) {
    torch::stable::parallel_for(0, like.numel(), /*grain_size=*/4096, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) body(i);
    });
  }
};

}  // namespace

STABLE_TORCH_LIBRARY(swiglu, m) {
  m.def("forward(Tensor gate, Tensor up) -> Tensor");
  m.def("backward(Tensor grad, Tensor gate, Tensor up) -> (Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(swiglu, CPU, m) {
  m.impl("forward", TORCH_BOX(&swiglu::forward<CpuLoop>));
  m.impl("backward", TORCH_BOX(&swiglu::backward<CpuLoop>));
}
