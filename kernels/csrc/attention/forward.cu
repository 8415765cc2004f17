// The forward pass for many queries.
#include "attention/forward.cuh"

namespace kernels::attention {
namespace {

// The launch bound: waves for each SIMD on AMD, and blocks for each multiprocessor on NVIDIA. With two, CDNA's compiler
// keeps the accumulators in ordinary registers, where vector instructions can reach them, and not in AGPRs.
constexpr int kMinOccupancy = kFamily == Family::wave32 || kWideFragments ? 1 : 2;

template <class T, int Head>
__global__ void __launch_bounds__((Forward<T, Head, Phase::prefill>::kThreads), kMinOccupancy)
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
  with_head_type<64, 96, 128, 256>(p, [&](auto type, auto head) {
    using T = decltype(type);
    constexpr int kHead = decltype(head)::value;
    launch_forward<T, kHead, Phase::prefill>(forward_kernel<T, kHead>, p);
  });
}

}  // namespace kernels::attention
