// CUB's default warp has 32 lanes.
#include <cub/block/block_load.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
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

PROGRAM(cub_stripes) {
  scratch[thread] = thread, scratch[kThreads + thread] = kThreads + thread;
  __syncthreads();
  uint32_t all[2] = {}, some[2] = {7, 7}, others[2] = {};
  if (thread < 224) {
    cub::LoadDirectWarpStriped(thread, scratch, all);
    cub::LoadDirectWarpStriped(thread, scratch, some, 300);
    cub::LoadDirectWarpStriped(thread, scratch, others, 300, 9u);
    cub::StoreDirectWarpStriped(thread, scratch + 512, others, 400);
  }
  __syncthreads();
  PUT(all[0]), PUT(all[1]), PUT(some[1]), PUT(others[1]), PUT(scratch[512 + 2 * thread]);
}
