// Runs one block of a kernel whose AMD IR was compiled for the CPU. Each thread is a coroutine.
//
// The lanes of a wave run as the hardware's do: together through a basic block, and where they have parted, those
// that are furthest behind go first, until they meet the others. One wave runs all the way to a barrier before the
// next.
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

namespace {

using Kernel = void (*)(void*, void*, void*);
enum class Pause { at_block, at_exchange, at_barrier, done };
constexpr size_t kStackBytes = 512 * 1024;

struct Thread {
  ucontext_t context;
  Pause pause = Pause::at_block;
  int block = 0;
  uint32_t offered = 0;
};

struct Launch {
  Kernel kernel;
  void* arguments[3];
  int wave_size, columns;
  std::vector<Thread> threads;
  int running = 0;
  // What the running lanes offered at their last exchange. The others count as zero, as in the hardware.
  uint32_t exchanged[64] = {};
  ucontext_t scheduler;
  // The start of the kernel's implicit arguments, as code object version 5 has them.
  struct {
    uint32_t blocks[3];
    uint16_t threads[3], rest[119];
  } implicit;
}* launch;

Thread& own() { return launch->threads[launch->running]; }
int lane() { return launch->running % launch->wave_size; }

void pause(Pause why) {
  own().pause = why;
  swapcontext(&own().context, &launch->scheduler);
}

const uint32_t* exchange(uint32_t value) {
  own().offered = value;
  pause(Pause::at_exchange);
  return launch->exchanged;
}

// Returns whether the wave waits at a barrier.
bool run_wave(int first, int end) {
  for (;;) {
    const auto order = [](const Thread& thread) {
      return thread.pause == Pause::done ? INT32_MAX : thread.pause == Pause::at_block ? thread.block : -1;
    };
    int next = INT32_MAX;
    for (int index = first; index < end; ++index) next = std::min(next, order(launch->threads[index]));
    if (next == INT32_MAX) return false;
    std::vector<int> active;
    for (int index = first; index < end; ++index) {
      if (order(launch->threads[index]) == next) active.push_back(index);
    }
    std::fill_n(launch->exchanged, 64, 0);
    for (int index : active) launch->exchanged[index - first] = launch->threads[index].offered;
    for (int index : active) {
      launch->running = index;
      swapcontext(&launch->scheduler, &own().context);
    }
    if (own().pause == Pause::at_barrier) return true;
  }
}

uint64_t ballot(bool holds) {
  const uint32_t* lanes = exchange(holds);
  uint64_t mask = 0;
  for (int index = 0; index < 64; ++index) mask |= uint64_t{lanes[index]} << index;
  return mask;
}

uint64_t lanes_below() { return (uint64_t{1} << lane()) - 1; }

}  // namespace

extern "C" void simulate(Kernel kernel, void* first, void* second, void* third, int wave_size, int columns, int lines) {
  const int count = columns * lines;
  Launch state{kernel, {first, second, third}, wave_size, columns, std::vector<Thread>(count)};
  state.implicit = {{1, 1, 1}, {uint16_t(columns), uint16_t(lines), 1}, {}};
  launch = &state;
  char* const stacks = new char[count * kStackBytes];
  for (int index = 0; index < count; ++index) {
    ucontext_t& context = state.threads[index].context;
    getcontext(&context);
    context.uc_stack = {stacks + index * kStackBytes, 0, kStackBytes};
    makecontext(
        &context,
        [] {
          launch->kernel(launch->arguments[0], launch->arguments[1], launch->arguments[2]);
          pause(Pause::done);
        },
        0);
  }
  for (bool waiting = true; waiting;) {
    waiting = false;
    for (int start = 0; start < count; start += wave_size)
      waiting |= run_wave(start, std::min(start + wave_size, count));
  }
  delete[] stacks;
}

extern "C" void reach_block(int index) {
  own().block = index;
  pause(Pause::at_block);
}

// LLVM's intrinsics, as AMD's instruction manuals describe them. An `i1` arrives in the last bit of a byte.
#define INTRINSIC(Result, name, symbol, ...)          \
  Result name(__VA_ARGS__) __asm__("amdgcn." symbol); \
  Result name(__VA_ARGS__)

INTRINSIC(int, thread_x, "workitem.id.x") { return launch->running % launch->columns; }
INTRINSIC(int, thread_y, "workitem.id.y") { return launch->running / launch->columns; }
INTRINSIC(int, thread_z, "workitem.id.z") { return 0; }
INTRINSIC(int, block_x, "workgroup.id.x") { return 0; }
INTRINSIC(int, block_y, "workgroup.id.y") { return 0; }
INTRINSIC(int, block_z, "workgroup.id.z") { return 0; }
INTRINSIC(void*, implicit_arguments, "implicitarg.ptr") { return &launch->implicit; }
INTRINSIC(int, wave_size, "wavefrontsize") { return launch->wave_size; }
INTRINSIC(void, barrier, "s.barrier") { pause(Pause::at_barrier); }
INTRINSIC(void, wave_barrier, "wave.barrier") { exchange(0); }
INTRINSIC(void, sleep, "s.sleep", int) {}
INTRINSIC(uint64_t, ballot_64, "ballot.i64", uint8_t holds) { return ballot(holds & 1); }
INTRINSIC(uint32_t, ballot_32, "ballot.i32", uint8_t holds) { return ballot(holds & 1); }
INTRINSIC(uint32_t, bpermute, "ds.bpermute", uint32_t address, uint32_t value) {
  return exchange(value)[address / 4 % launch->wave_size];
}
INTRINSIC(int, count_low, "mbcnt.lo", uint32_t mask, int more) {
  return __builtin_popcount(mask & lanes_below()) + more;
}
INTRINSIC(int, count_high, "mbcnt.hi", uint32_t mask, int more) {
  return __builtin_popcount(mask & lanes_below() >> 32) + more;
}
INTRINSIC(float, reciprocal, "rcp.f32", float value) { return 1 / value; }
