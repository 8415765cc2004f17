// What a thread can ask about its launch, and how it waits or stops.
#include "simulator.h"

using namespace simulator;

namespace {

// The hidden arguments of code object version 5, from LLVM's AMDGPUUsage.
uint64_t implicit_arguments() {
  static struct {
    Triple blocks;
    uint16_t threads[3];
    uint8_t unused[46];
    uint16_t dimensions;
    uint64_t printf_buffer, hostcall_buffer, rest[21];
  } arguments;
  if (!is_lent(&arguments)) {
    const auto [x, y, z] = block_size();
    arguments = {grid_size(), {uint16_t(x), uint16_t(y), uint16_t(z)}, {}, 3, 0, hostcall_buffer()};
  }
  return lend(&arguments, sizeof arguments);
}

// HSA's hsa_kernel_dispatch_packet_t.
uint64_t dispatch_packet() {
  static struct {
    uint16_t header, dimensions, threads[3], reserved;
    Triple all_threads;
    uint32_t rest[10];
  } packet = {0, 3};
  for (int axis = 0; axis < 3; ++axis) {
    packet.threads[axis] = block_size()[axis];
    packet.all_threads[axis] = block_size()[axis] * grid_size()[axis];
  }
  return lend(&packet, sizeof packet);
}

}  // namespace

INTRINSIC("amdgcn.workitem.id.x", [] { return thread_index()[0]; });
INTRINSIC("amdgcn.workitem.id.y", [] { return thread_index()[1]; });
INTRINSIC("amdgcn.workitem.id.z", [] { return thread_index()[2]; });
INTRINSIC("amdgcn.workgroup.id.x", [] { return block_index()[0]; });
INTRINSIC("amdgcn.workgroup.id.y", [] { return block_index()[1]; });
INTRINSIC("amdgcn.workgroup.id.z", [] { return block_index()[2]; });
INTRINSIC("amdgcn.implicitarg.ptr", [] { return implicit_arguments(); });
INTRINSIC("amdgcn.dispatch.ptr", [] { return dispatch_packet(); });
INTRINSIC("amdgcn.wavefrontsize", [] { return wave_size(); });
INTRINSIC("amdgcn.is.shared", [](uint64_t address) { return address >> 32 == kSharedAperture; });
INTRINSIC("amdgcn.is.private", [](uint64_t address) { return address >> 32 == kPrivateAperture; });

INTRINSIC("amdgcn.s.barrier", [] { wait_at_barrier(); });
INTRINSIC("amdgcn.s.barrier.signal", [](int) {});
INTRINSIC("amdgcn.s.barrier.wait", [](int16_t) { wait_at_barrier(); });
INTRINSIC("amdgcn.wave.barrier", [] { exchange(0); });
// Every access has ended before the next instruction, so there is nothing to wait for.
INTRINSIC("amdgcn.s.waitcnt", [](int) {});
INTRINSIC("amdgcn.s.sleep", [](int) {});
INTRINSIC("amdgcn.sched.barrier", [](int) {});
INTRINSIC("trap", [] { fail("it stopped at a trap"); });
INTRINSIC("debugtrap", [] { fail("it stopped at a trap"); });
