// Code that C++ leaves undefined or unspecified, and that does what its author meant under nvcc.
// The scratch memory is zero, which no compiler can know.
#include <cooperative_groups.h>

#include <climits>

#include "program.cuh"

PROGRAM(unset_lanes_in_a_shuffle) {
  int first;
  if (thread % 32 == 0) first = atomicAdd(scratch + thread / 32, 32) + thread;
  PUT(__shfl_sync(thread < 224 ? ~0u : 0xffffu, first, 0));
  const auto warp = cooperative_groups::coalesced_threads();
  int start;
  if (warp.thread_rank() == 0) start = atomicAdd(scratch + thread / 32, 5);
  PUT(warp.shfl(start, 0));
  __syncthreads();
  PUT(scratch[thread / 32]);
}

__device__ inline int store_and_forget(uint32_t* to, uint32_t value) { *to = value; }

__device__ inline int sign_if_any(int value) {
  if (value > 0) return 1;
  if (value < 0) return -1;
}

PROGRAM(missing_returns) {
  if (scratch[thread] + thread < 100) store_and_forget(scratch + thread, 2 * thread + 1);
  PUT(scratch[thread]);
  const int value = scratch[500] + thread % 3 - 1, sign = sign_if_any(value);
  PUT(value ? sign : 7);
}

PROGRAM(punned_types) {
  __shared__ float row[kThreads];
  const int own = thread + scratch[0];
  row[thread] = thread + 1;
  reinterpret_cast<uint32_t*>(row)[own] ^= 0x80000000u;
  PUT(row[thread]);
  uint32_t* const word = scratch + 1 + thread;
  *word = 0x11112222;
  reinterpret_cast<uint16_t*>(scratch + 1)[2 * own] = thread;
  PUT(*word);
}

PROGRAM(floats_out_of_range) {
  int least = 1e10, most = -1e10;
  unsigned none = -1.f;
  const float zero = scratch[0];
  for (int index = 0; index < thread % 3; ++index) least = min(least, 5), most = max(most, 5);
  PUT(least), PUT(most), PUT(none);
  PUT(int(zero + 3e9f)), PUT(int(zero - 3e9f)), PUT(unsigned(zero - 2)), PUT(unsigned(zero + 5e9f));
  PUT(int(zero / zero)), PUT(int(1 / zero)), PUT(uint8_t(zero - 3));
  PUT(int64_t(zero + 1e19f)), PUT(uint64_t(zero - 1)), PUT(int(double(zero) + 1e12));
}

template <class Float>
__device__ void put_as_integers(Report& report, Float value) {
  PUT(int8_t(value)), PUT(uint8_t(value)), PUT(int16_t(value)), PUT(uint16_t(value));
  PUT(int32_t(value)), PUT(uint32_t(value)), PUT(int64_t(value)), PUT(uint64_t(value));
}

PROGRAM(floats_as_any_integer) {
  const float zero = scratch[0], step = thread - 120 + zero;
  const float value = thread == 0 ? zero / zero : thread == 1 ? -1 / zero : step * step * step * step * step / 7;
  put_as_integers(report, value);
  put_as_integers(report, double(value));
}

PROGRAM(long_shifts) {
  const int count = scratch[0] + thread - 8;
  const uint32_t word = noise(thread, 1) | 1;
  const uint64_t pair = uint64_t(noise(thread, 2)) << 32 | word;
  PUT((1u << count) - 1), PUT(~0u >> (32 - count)), PUT(word >> count), PUT(int(word) >> count);
  PUT(pair << count), PUT(pair >> count), PUT(int64_t(pair) >> count), PUT(word << uint64_t(thread));
  const uint32_t offset = (scratch[0] + thread) % 32;
  PUT(word >> offset | noise(thread, 3) << (32 - offset));
  uint32_t rest = word;
  rest <<= count;
  PUT(rest), PUT(uint16_t(word) >> count);
}

PROGRAM(any_byte_as_a_bool) {
  reinterpret_cast<uint8_t*>(scratch + 1)[thread] = thread;
  __syncthreads();
  const bool* const flags = reinterpret_cast<const bool*>(scratch + 1 + scratch[0]);
  PUT(flags[thread] ? 5 : 9), PUT(!flags[thread]), PUT(flags[thread] && flags[kThreads - 1 - thread]);
}

PROGRAM(signed_overflow) {
  const int cell = scratch[0] + thread;
  const int hash = cell * 73856093 ^ (cell + 1) * 19349663;
  PUT(hash), PUT(hash % 1000), PUT(hash < 0);
  int state = cell;
  for (int round = 0; round < 5; ++round) state = state * 1103515245 + 12345;
  PUT(state), PUT(state < 0 ? -state : state), PUT(-cell << 3);
}

PROGRAM(past_a_members_end) {
  float3 point = make_float3(thread, 2, 3);
  (&point.x)[(thread + scratch[0]) % 3] += 10;
  PUT(point.x), PUT(point.y), PUT(point.z);
  __shared__ int tile[kLines][kColumns];
  tile[0][thread] = thread;
  __syncthreads();
  PUT(tile[kLines - 1 - threadIdx.y][threadIdx.x]);
  enum Mode { off, on };
  PUT(int(Mode(scratch[0] + thread)));
}

PROGRAM(order_of_arguments) {
  int count = thread;
  const auto next = [&] { return ++count; };
  const int3 drawn = make_int3(next(), next(), next());
  PUT(drawn.x), PUT(drawn.y), PUT(drawn.z), PUT(next() - 2 * next());
}

PROGRAM(threads_that_leave_early) {
  __shared__ int values[kThreads];
  values[thread] = thread;
  PUT(0);
  if (thread >= 100) return;
  __syncthreads();
  report.values[thread] = values[99 - thread];
}
