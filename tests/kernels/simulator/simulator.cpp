// Runs a kernel's threads as coroutines. One wave runs all the way to a block's barrier before the next starts, and
// one lane all the way to a wave's. So a missing barrier gives a wrong answer. Odd blocks go in the opposite order.
#include <setjmp.h>
#include <ucontext.h>

#include <memory>
#include <vector>

#include "device.cuh"

dim3 threadIdx, blockIdx, blockDim, gridDim;
const char* simulator::fault;

// In place of torch's, which need a GPU.
extern "C" int32_t aoti_torch_get_current_cuda_stream(int32_t, void**) { return 0; }
extern "C" int32_t aoti_torch_create_device_guard(int32_t, void**) { return 0; }
extern "C" int32_t aoti_torch_delete_device_guard(void*) { return 0; }

namespace kernels {
thread_local SharedUnit shared_memory[2 * simulator::kSharedBytes / sizeof(SharedUnit)];
}

namespace simulator {
namespace {

constexpr int kMostThreads = 1024, kStackBytes = 256 * 1024;
// A grid near HIP's limit would take many minutes, so only its two ends run.
constexpr unsigned kMostBlocks = 1 << 20, kBlocksAtEachEnd = 1 << 13;
constexpr char kPoison = -1;  // NaN in every float type.

enum class State { ready, at_wave_barrier, at_block_barrier, done };

struct Thread {
  jmp_buf place;
  std::unique_ptr<char[]> stack;
  State state;
  unsigned exchanges;
};

Thread threads[kMostThreads];
alignas(float) Slot slots[2][kMostThreads];
jmp_buf scheduler;
const std::function<void()>* running;

void pause(State state) {
  Thread& own = threads[threadIdx.x];
  own.state = state;
  if (!_setjmp(own.place)) _longjmp(scheduler, 1);
}

// Only the first switch uses ucontext, which makes a system call each time.
void resume(int index) {
  threadIdx.x = index;
  Thread& thread = threads[index];
  if (_setjmp(scheduler)) return;
  if (thread.stack) _longjmp(thread.place, 1);
  thread.stack.reset(new char[kStackBytes]);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {thread.stack.get(), 0, kStackBytes};
  makecontext(
      &context,
      [] {
        for (;; pause(State::done)) (*running)();
      },
      0);
  setcontext(&context);
}

// Returns whether the wave waits at a block's barrier.
bool run_wave(int first, int count, bool reversed) {
  for (;;) {
    int in[4] = {};
    for (int step = 0; step < count; ++step) {
      const int index = first + (reversed ? count - 1 - step : step);
      if (threads[index].state != State::done) resume(index);
      ++in[int(threads[index].state)];
    }
    if (!in[int(State::at_wave_barrier)]) return in[int(State::at_block_barrier)];
    if (in[int(State::at_wave_barrier)] < count) fault = "only some lanes took part in a wave's operation";
  }
}

void run_block(size_t shared_bytes, bool reversed) {
  char* const memory = reinterpret_cast<char*>(kernels::shared_memory);
  constexpr size_t kWatched = 4096;
  memset(memory, kPoison, shared_bytes + kWatched);
  const int count = blockDim.x, waves = kernels::ceil_div(count, kLanes);
  for (int index = 0; index < count; ++index) threads[index].state = State::ready, threads[index].exchanges = 0;
  for (bool waiting = true; waiting;) {
    waiting = false;
    for (int step = 0; step < waves; ++step) {
      const int first = kLanes * (reversed ? waves - 1 - step : step);
      waiting |= run_wave(first, kernels::min(kLanes, count - first), reversed);
    }
  }
  for (size_t i = 0; i < kWatched; ++i) {
    if (memory[shared_bytes + i] != kPoison) fault = "a block wrote past its shared memory";
  }
}

}  // namespace

void block_barrier() { pause(State::at_block_barrier); }

const Slot* exchange(const void* value, size_t bytes) {
  Slot* const turn = slots[threads[threadIdx.x].exchanges++ % 2];
  memcpy(turn[threadIdx.x], value, bytes);
  pause(State::at_wave_barrier);
  return turn + threadIdx.x / kLanes * kLanes;
}

void launch(dim3 blocks, dim3 size, size_t shared_bytes, const std::function<void()>& kernel) {
  const bool fits = size.x <= kMostThreads && size.y * size.z * blocks.z == 1 && shared_bytes <= kSharedBytes;
  fault = fits ? nullptr : "the launch does not fit the device";
  if (uint64_t{blocks.x} * size.x > UINT32_MAX) fault = "the grid has 2^32 threads or more";
  gridDim = blocks, blockDim = size, running = &kernel;
  for (blockIdx.y = 0; blockIdx.y < blocks.y; ++blockIdx.y) {
    for (blockIdx.x = 0; blockIdx.x < blocks.x && !fault; ++blockIdx.x) {
      if (blocks.x > kMostBlocks && blockIdx.x == kBlocksAtEachEnd) blockIdx.x = blocks.x - kBlocksAtEachEnd;
      run_block(shared_bytes, blockIdx.x % 2);
    }
  }
}

}  // namespace simulator
