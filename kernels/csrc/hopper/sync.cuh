// How warpgroups work together: their registers, mbarriers and producer-consumer pipelines.
#pragma once

#include "device.cuh"

namespace kernels::hopper {

constexpr int kWarpgroupWarps = 4, kWarpgroupThreads = 128;
constexpr int kWgmmaRows = 16 * kWarpgroupWarps;  // Of one instruction's accumulator.

DEVICE uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

DEVICE int warpgroup() { return uniform(threadIdx.x / kWarpgroupThreads); }

// A producer warpgroup gives up all but `Count` registers of each thread, so that the consumers can have more.
template <int Count>
DEVICE void release_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
DEVICE void acquire_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

// Lets TMA and the tensor cores see this thread's writes to shared memory.
DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// A barrier in shared memory. A phase ends when so many threads have arrived, and TMA has written the bytes expected.
class Mbarrier {
 public:
  DEVICE void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals));
  }
  DEVICE void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory"); }

  DEVICE void arrive_expect_bytes(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  DEVICE void wait(unsigned phase) {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }" ::"r"(
            address()),
        "r"(phase & 1)
        : "memory");
  }

  DEVICE uint32_t address() const { return shared_address(&state_); }

 private:
  uint64_t state_;
};

// The barriers of a ring of buffers, which a producer thread fills and consumer warps read. Both sides count the loads,
// and load i goes to stage i % Stages.
//
//   producer_acquire(i) → TMA fills the stage ──full──▶ consumer_wait(i) → read it → consumer_release(i)
//   producer_acquire(i + Stages) ◀──────────────────────────empty──────────────────────────┘
template <int Stages>
struct Pipeline {
  Mbarrier full[Stages], empty[Stages];

  // A stage is empty after so many releases.
  DEVICE void init(int releases) {
    for (int stage = 0; stage < Stages; ++stage) {
      full[stage].init(1);
      empty[stage].init(releases);
    }
  }

  // Waits until the stage is empty, and returns the barrier that TMA must signal.
  DEVICE Mbarrier& producer_acquire(unsigned load, int bytes) {
    empty[load % Stages].wait(load / Stages + 1);
    full[load % Stages].arrive_expect_bytes(bytes);
    return full[load % Stages];
  }

  DEVICE void consumer_wait(unsigned load) { full[load % Stages].wait(load / Stages); }

  // One release for the warp, whose reads were whole-warp instructions or lie before a barrier.
  DEVICE void consumer_release(unsigned load) {
    if (lane() == 0) consumer_release_alone(load);
  }

  // One for each thread, after reads of its own. racecheck does not accept a `__syncwarp()` and the warp's release.
  DEVICE void consumer_release_alone(unsigned load) { empty[load % Stages].arrive(); }
};

}  // namespace kernels::hopper
