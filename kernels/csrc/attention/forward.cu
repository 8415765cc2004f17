// The forward pass for many queries.
#include "attention/forward.cuh"

namespace kernels::attention {
namespace {

// Waves for each SIMD on AMD, and blocks for each multiprocessor on NVIDIA. With two, CDNA keeps accumulators where its
// vector instructions can reach them.
constexpr int kLeastOccupancy = kFamily == Family::wave32 || kWideOperands ? 1 : 2;

template <class T, int Head>
__global__ void __launch_bounds__((Forward<T, Head, Phase::prefill>::kThreads), kLeastOccupancy)
    forward_kernel(unsigned first_block, const Problem p, const ForwardGrid grid) {
  Forward<T, Head, Phase::prefill>::run_block(p, grid, first_block + blockIdx.x);
}

}  // namespace

Family family_of(int32_t device) {
#if defined(__HIP__)
  return hipext::device_limits(device).wave_size == 64 ? Family::wave64 : Family::wave32;
#else
  return ptx_version(forward_kernel<float16, 64>, device) >= 80 ? Family::ampere : Family::wave32;
#endif
}

void prefill(const Problem& p) {
  with_head_type(p, [&](auto type, auto head) {
    using T = decltype(type);
    constexpr int kHead = decltype(head)::value;
    launch_forward<T, kHead, Phase::prefill>(forward_kernel<T, kHead>, p);
  });
}

}  // namespace kernels::attention
