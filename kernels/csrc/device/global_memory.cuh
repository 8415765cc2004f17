// Global memory: loads with cache hints, asynchronous copies to shared memory, and atomic additions.
#pragma once

#include "device/pack.cuh"

namespace kernels {

// 16 bytes from global memory. If AMD's compiler cannot tell a pointer's address space, it uses a flat load, which
// every read of shared memory then waits for.
DEVICE Pack<uint32_t, 4> load_global(const void* from) {
#if defined(__AMDGCN__)
  using Words = uint32_t __attribute__((vector_size(16)));
  return bit_cast<Pack<uint32_t, 4>>(*(const Words __attribute__((address_space(1)))*)from);
#else
  return load<4>(static_cast<const uint32_t*>(from));
#endif
}

// Asks for 128 bytes to be brought into the L2. Most AMD GPUs have no such instruction.
DEVICE void prefetch([[maybe_unused]] const void* from) {
#if !defined(__HIP__)
  asm volatile("prefetch.global.L2 [%0];" ::"l"(from));
#endif
}

// Data that is read once should not push the rest out of the caches.
enum class Reuse { likely, never };

#if defined(HAS_ASYNC_COPY)

DEVICE uint64_t evict_first() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

// 16 bytes that will not be read again.
DEVICE Pack<uint32_t, 4> load_streaming(const void* from) {
  Pack<uint32_t, 4> words;
  asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(from), "l"(evict_first()));
  return words;
}

// Starts a copy of 16 bytes to shared memory, or of zeros unless `valid`.
template <Reuse reuse = Reuse::likely>
DEVICE void copy_async(void* to, const void* from, bool valid = true) {
  const uint32_t address = __cvta_generic_to_shared(to), bytes = valid ? 16 : 0;
  if constexpr (reuse == Reuse::never) {
    asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, %3;" ::"r"(address), "l"(from),
                 "r"(bytes), "l"(evict_first()));
  } else {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(bytes));
  }
}

// Makes one group of the copies that this thread has started since the last call.
DEVICE void commit_async_copies() { asm volatile("cp.async.commit_group;"); }

// Waits for all of this thread's groups but the latest `Pending`.
template <int Pending = 0>
DEVICE void wait_async_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

#else

// The other GPUs take no cache hints, and their copies are synchronous.
DEVICE Pack<uint32_t, 4> load_streaming(const void* from) { return load<4>(static_cast<const uint32_t*>(from)); }

template <Reuse = Reuse::likely>
DEVICE void copy_async(void* to, const void* from, bool valid = true) {
  store(static_cast<uint32_t*>(to), valid ? load_streaming(from) : Pack<uint32_t, 4>{});
}

DEVICE void commit_async_copies() {}

template <int Pending = 0>
DEVICE void wait_async_copies() {}

#endif

// The neighbouring floats that one atomic instruction adds to, on the GPUs that take the most.
#if defined(__HIP__)
constexpr int kAtomicRun = 1;
#else
constexpr int kAtomicRun = 4;
#endif

// Adds to global memory that torch allocated. Each `kAtomicRun` values lie side by side, and the run that starts with
// value i goes to `to + i * wave_size`.
template <int N>
DEVICE void atomic_add(float* to, const float (&values)[N]) {
#if defined(__AMDGCN__) && \
    (defined(__GFX10__) || defined(__gfx900__) || defined(__gfx906__) || defined(__gfx9_generic__))
  // These GPUs add by compare-and-swap. All the first attempts travel together, and few need a second.
  float seen[N];
  bool added[N];
  UNROLL for (int i = 0; i < N; ++i) {
    seen[i] = __hip_atomic_load(to + i * wave_size, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  }
  UNROLL for (int i = 0; i < N; ++i) {
    const uint32_t before = bit_cast<uint32_t>(seen[i]), after = bit_cast<uint32_t>(seen[i] + values[i]);
    added[i] = atomicCAS(reinterpret_cast<uint32_t*>(to + i * wave_size), before, after) == before;
  }
  UNROLL for (int i = 0; i < N; ++i) {
    if (!added[i]) unsafeAtomicAdd(to + i * wave_size, values[i]);
  }
#elif defined(__HIP__)
  UNROLL for (int i = 0; i < N; ++i) unsafeAtomicAdd(to + i * wave_size, values[i]);
#elif __CUDA_ARCH__ >= 900
  UNROLL for (int i = 0; i < N; i += 4) {
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to + i * wave_size), "f"(values[i]),
                 "f"(values[i + 1]), "f"(values[i + 2]), "f"(values[i + 3]));
  }
#else
  UNROLL for (int i = 0; i < N; ++i) atomicAdd(to + i / 4 * 4 * wave_size + i % 4, values[i]);
#endif
}

}  // namespace kernels
