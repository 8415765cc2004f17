// Warp functions with 32-bit masks. The last warp has 16 lanes, and on a wave of 64 it shares a wave with a whole one.
#include "program.cuh"

namespace {

constexpr unsigned kAll = 0xffffffff;
constexpr int kWholeWarps = kThreads / 32;

__device__ inline unsigned present(int thread) { return thread / 32 < kWholeWarps ? kAll : 0xffffu; }

}  // namespace

PROGRAM(shuffles) {
  const int lane = thread % warpSize;
  const unsigned mask = present(thread);
  const int width = __popc(mask), value = thread * 3 + 1;
  PUT(warpSize);
  PUT(__shfl_sync(mask, value, 5));
  PUT(__shfl_sync(mask, value, 32 + 7));
  PUT(__shfl_sync(mask, value, noise(thread, 0) % width));
  PUT(__shfl_sync(mask, value, lane + 1, width));
  PUT(__shfl_sync(mask, value, -1, 8));
  PUT(__shfl_up_sync(mask, value, 1));
  PUT(__shfl_up_sync(mask, value, 17));
  PUT(__shfl_up_sync(mask, value, 33));
  PUT(__shfl_up_sync(mask, value, 3, 4));
  PUT(__shfl_down_sync(mask, value, 1, width));
  PUT(__shfl_down_sync(mask, value, 16, width));
  PUT(__shfl_down_sync(mask, value, 34, width));
  PUT(__shfl_down_sync(mask, value, 3, 8));
  PUT(__shfl_xor_sync(mask, value, 1));
  PUT(__shfl_xor_sync(mask, value, 32));
  PUT(__shfl_xor_sync(mask, value, 8, 8));
  PUT(__shfl_xor_sync(mask, value, 5, 2));
  PUT(__shfl_xor_sync(mask, threadIdx.x, 3));
  PUT(__shfl_xor_sync(mask, value * 0.25f, 2));
  PUT(__shfl_xor_sync(mask, value * 1e100, 4));
  PUT(__shfl_xor_sync(mask, value * 0x100000001ll, 8));
  PUT(__shfl_xor_sync(mask, short(-value), 6));
  PUT(int(sizeof __shfl_xor_sync(mask, char(value), 6)));
  PUT(__shfl_xor_sync(mask, __float2half(value), 7));
  PUT(__shfl_up_sync(mask, __floats2half2_rn(value, -value), 2));
  PUT(__shfl_sync(mask, __float2bfloat16(value), 9));
  PUT(__shfl_down_sync(mask, __floats2bfloat162_rn(value, -value), 2, width));

  int sum = value, last = -1;
  if (thread / 32 < kWholeWarps) {
    for (int offset = warpSize / 2; offset > 0; offset /= 2) sum += __shfl_down_sync(kAll, sum, offset);
    last = __shfl_sync(-1, value, -1);
  }
  PUT(sum);
  PUT(last);
}

PROGRAM(votes) {
  const int lane = thread & 31;
  const unsigned mask = present(thread);
  const bool coin = noise(thread, 1) & 1;
  PUT(__ballot_sync(mask, coin));
  PUT(~__ballot_sync(mask, coin) >> 4);
  PUT(__popc(__ballot_sync(mask, coin) & ((1u << lane) - 1)));
  PUT(__ffs(__ballot_sync(mask, lane > thread / 32)) - 1);
  PUT(__any_sync(mask, thread == 40 || thread == 230));
  PUT(__all_sync(mask, thread != 40 && thread != 200));
  PUT(__any_sync(mask, thread & 64));
  PUT(__uni_sync(mask, thread < 100));
  PUT(__match_any_sync(mask, noise(thread, 2) % 5));
  PUT(__match_any_sync(mask, (unsigned long long)(thread % 3) << 40));
  PUT(__match_any_sync(mask, bits_as<float>(thread % 3 == 0 ? 0x7fc00000u : unsigned(thread % 2) << 31)));
  PUT(__match_any_sync(mask, double(thread / 5)));
  int same;
  PUT(__match_all_sync(mask, thread / 80, &same));
  PUT(same);
  const unsigned value = noise(thread, 3);
  PUT(__reduce_add_sync(mask, value));
  PUT(__reduce_add_sync(mask, int(value)));
  PUT(__reduce_min_sync(mask, value));
  PUT(__reduce_min_sync(mask, int(value)));
  PUT(__reduce_max_sync(mask, value));
  PUT(__reduce_max_sync(mask, int(value)));
  PUT(__reduce_and_sync(mask, value | 0x0ff0f0ffu));
  PUT(__reduce_or_sync(mask, value & 1u << lane));
  PUT(__reduce_xor_sync(mask, value));
}

PROGRAM(partial_masks) {
  const int lane = thread % 32, value = noise(thread, 4) % 1000;
  const bool takes_part = noise(thread, 5) % 3;
  const unsigned mask = __ballot_sync(present(thread), takes_part);
  int first = 0, sum = 0, all = 0, any = 0, same = 0;
  unsigned odd = 0, equal = 0, whole = 0;
  if (takes_part) {
    first = __shfl_sync(mask, value, __ffs(mask) - 1);
    sum = __reduce_add_sync(mask, value);
    odd = __ballot_sync(mask, value & 1);
    all = __all_sync(mask, value > 30);
    any = __any_sync(mask, value < 30);
    equal = __match_any_sync(mask, value % 4);
    whole = __match_all_sync(mask, thread / 48, &same);
  }
  PUT(first), PUT(sum), PUT(odd), PUT(all), PUT(any), PUT(equal), PUT(whole), PUT(same);

  // One call, in which each group of lanes names itself.
  const unsigned quad = 0xfu << (lane & ~3), stripe = 0x11111111u << lane % 4 & present(thread);
  PUT(__shfl_xor_sync(quad, value, 2));
  PUT(__ballot_sync(quad, value & 1));
  PUT(__all_sync(quad, value & 3));
  PUT(__any_sync(stripe, value < 100));
  PUT(__reduce_max_sync(quad, value));
  PUT(__reduce_add_sync(stripe, value));
  PUT(__match_any_sync(stripe, value % 2));
}

// Neighbouring warps, which share a wave of 64, go different ways.
PROGRAM(divergent_warps) {
  const int warp = thread / 32, lane = thread % 32;
  const unsigned mask = present(thread);
  int value = noise(thread, 6) % 100;
  if (warp % 2) {
    value += __shfl_xor_sync(mask, value, 3) + __popc(__ballot_sync(mask, value > 50));
  } else {
    value -= __reduce_max_sync(mask, value);
  }
  PUT(value);
  for (int turn = 0; turn <= warp; ++turn) value = value * 3 + __shfl_up_sync(mask, value, turn + 1);
  PUT(value);
  int turns = 0;
  for (int left = noise(thread, 7) % (3 + 4 * warp); __any_sync(mask, left > 0); --left) ++turns;
  PUT(turns);

  __shared__ int exchanged[kThreads];
  exchanged[thread] = value;
  __syncwarp(mask);
  PUT(exchanged[thread ^ 9]);
  __syncwarp();
  unsigned active = 0;
  if (lane % 3 == warp % 3) {
    __syncwarp(0x49249249u << warp % 3 & mask);
    active = __activemask();
  }
  PUT(active);

  // Lanes that have left do not count, whatever the mask says.
  Report later = report;
  PUT(0), PUT(0);
  if (lane >= 20 + warp) return;
  later.put(__LINE__, __ballot_sync(kAll, true));
  later.put(__LINE__, __all_sync(kAll, true));
}
