// A block's shared memory, which AMD calls the LDS.
#pragma once

#include "device/pack.cuh"

namespace kernels {

// Hopper's swizzled layouts need this alignment.
struct alignas(1024) SharedUnit {};

// The launch's dynamic shared memory.
template <class Layout>
DEVICE Layout& dynamic_shared() {
  extern __shared__ SharedUnit shared_memory[];
  return *reinterpret_cast<Layout*>(shared_memory);
}

// A block's shared memory. Its launch must ask for `kDynamicBytes`. On AMD it is static, so that the compiler knows how
// many waves fit a SIMD. It is dynamic on NVIDIA, which allows only 48 KB of static memory, and in the simulator, which
// can check the bounds of dynamic memory.
#if defined(__HIP__) && !defined(KERNELS_SIMULATED)
template <class Layout>
constexpr size_t kDynamicBytes = 0;

template <class Layout>
DEVICE Layout& block_shared() {
  __shared__ Pack<uint32_t, 4> memory[ceil_div(sizeof(Layout), 16)];
  return *reinterpret_cast<Layout*>(memory);
}
#else
template <class Layout>
constexpr size_t kDynamicBytes = sizeof(Layout);

template <class Layout>
DEVICE Layout& block_shared() {
  static_assert(sizeof(Layout) <= kSharedBytes);
  return dynamic_shared<Layout>();
}
#endif

}  // namespace kernels
