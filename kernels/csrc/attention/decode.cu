// The forward pass for a few queries, in teams of one wave.
#include "attention/forward.cuh"

namespace kernels::attention {
namespace {

template <class T, int Head>
__global__ void __launch_bounds__((Forward<T, Head, Phase::decoding>::kThreads))
    decode_kernel(unsigned first_block, const Problem p, const ForwardGrid grid) {
  trigger_dependent_launch();
  Forward<T, Head, Phase::decoding>::run_block(p, grid, first_block + blockIdx.x);
}

}  // namespace

void decode(const Problem& p) {
  with_head_type<64, 128, 256>(p, [&](auto type, auto head) {
    using T = decltype(type);
    constexpr int kHead = decltype(head)::value;
    launch_forward<T, kHead, Phase::decoding>(decode_kernel<T, kHead>, p);
  });
}

}  // namespace kernels::attention
