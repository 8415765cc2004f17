// Lanes and waves (a wave is what NVIDIA calls a warp), barriers, and hints for the compiler's scheduler.
#pragma once

#include "device/basics.cuh"

namespace kernels {

DEVICE int lane() { return threadIdx.x % wave_size; }

// Tells the compiler that all lanes agree, so that what follows from the value stays in scalar registers. Every lane
// must take part.
DEVICE int uniform(int value) {
#if defined(__HIP__)
  return __builtin_amdgcn_readfirstlane(value);
#else
  return __shfl_sync(0xffffffffu, value, 0);
#endif
}

// The index of this wave in its block.
DEVICE int wave() {
#if defined(__HIP__)
  return uniform(threadIdx.x / wave_size);
#else
  return threadIdx.x / wave_size;
#endif
}

// Every lane of the wave must take part.
DEVICE bool in_any_lane(bool condition) {
#if defined(__HIP__)
  return __builtin_amdgcn_ballot_w64(condition);
#else
  return __any_sync(0xffffffffu, condition);
#endif
}

// A block's barrier that orders shared memory alone. On RDNA, `__syncthreads` would also wait for global loads and
// stores, and invalidate a cache.
DEVICE void sync_shared() {
#if defined(__AMDGCN__) && __clang_major__ >= 20
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
#else
  __syncthreads();
#endif
}

#if !defined(__HIP__)
// Named barriers, which only so many threads take part in. `barrier_sync` waits for them all, and `barrier_arrive` only
// counts as one of them. Barrier 0 belongs to `__syncthreads`.
constexpr int kFirstNamedBarrier = 1;
DEVICE void barrier_sync(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}
DEVICE void barrier_arrive(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}
#endif

// Each wave of a pair then sees what the other has written to shared memory. All waves must call this, since AMD has
// only the block's barrier.
DEVICE void sync_pair([[maybe_unused]] int pair) {
#if defined(__HIP__)
  sync_shared();
#else
  barrier_sync(kFirstNamedBarrier + pair, 2 * wave_size);
#endif
}

// AMD's compiler moves no instruction across this. Left alone, it starts so many reads early that registers spill.
DEVICE void schedule_barrier() {
#if defined(__AMDGCN__)
  __builtin_amdgcn_sched_barrier(0);
#endif
}

// An optimisation barrier for one value. AMD's compiler must have it in a vector register here, and forgets all that it
// knew of it. So nothing that follows from it is hoisted out of a loop, where it would take up registers.
template <class T>
DEVICE T opaque(T value) {
#if defined(__AMDGCN__)
  asm volatile("" : "+v"(value));
#endif
  return value;
}

}  // namespace kernels
