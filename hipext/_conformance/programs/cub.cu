// CUB's default warp has 32 lanes.
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_load.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>

#include "program.cuh"

namespace blocks = cub;

PROGRAM(cub_warps) {
  using cub::WarpReduce;
  using Reduce = WarpReduce<int>;
  using Scan = blocks::WarpScan<int>;
  using Load = cub::WarpLoad<uint32_t, 2>;
  using Eight = cub::WarpReduce<int, 8>;
  __shared__ Reduce::TempStorage for_reduce[8];
  __shared__ Scan::TempStorage for_scan[8];
  __shared__ Load::TempStorage for_load[8];
  __shared__ Eight::TempStorage for_eight[kThreads / 8];
  const int warp = thread / 32, value = noise(thread, 0) % 1000;
  scratch[thread] = thread;
  __syncthreads();
  int sum = 0, running = 0;
  uint32_t items[2] = {};
  if (warp < kThreads / 32) {
    sum = Reduce(for_reduce[warp]).Sum(value);
    Scan(for_scan[warp]).InclusiveSum(value, running);
    Load(for_load[warp]).Load(scratch + warp, items);
  }
  PUT(thread % 32 ? 0 : sum), PUT(running), PUT(items[1]);
  sum = Eight(for_eight[thread / 8]).Sum(value);
  PUT(thread % 8 ? 0 : sum);
}
