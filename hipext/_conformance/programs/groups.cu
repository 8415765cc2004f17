// Cooperative groups.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include "program.cuh"

namespace cg = cooperative_groups;

namespace {

struct Triple {
  int a, b, c;
};

// A group that only some threads have reports zeros for the others.
struct Rows {
  uint32_t words[20] = {};
  int count = 0;
  template <class T>
  __device__ void add(T value) {
    words[count++] = uint32_t(value);
  }
};

template <class Group>
__device__ __forceinline__ Rows collectives(const Group& group, int thread) {
  const int value = noise(thread, 8) % 1000 - 300;
  Rows rows;
  rows.add(group.thread_rank());
  rows.add(group.size());
  rows.add(group.shfl(value, group.size() - 1));
  rows.add(group.shfl(Triple{1, 2, value}, 0).c);
  const int above = group.shfl_down(value, 2), below = group.shfl_up(value, 1);
  rows.add(group.thread_rank() + 2 < group.num_threads() ? above : 0);
  rows.add(group.thread_rank() > 0 ? below : 0);
  rows.add(group.ballot(value & 1));
  rows.add(group.any(value > 600) != 0);
  rows.add(group.all(value > -250) != 0);
  rows.add(group.match_any(value & 3));
  int same;
  rows.add(group.match_all(thread / 24, same));
  rows.add(same);
  group.sync();
  rows.add(cg::reduce(group, value, cg::plus<int>()));
  rows.add(int(cg::reduce(group, float(value), cg::greater<float>())));
  rows.add(cg::reduce(group, value, cg::less<int>()));
  rows.add(cg::reduce(group, value, cg::bit_xor<int>()) + cg::reduce(group, value, cg::bit_or<int>()) +
           cg::reduce(group, value | 0x155, cg::bit_and<int>()));
  rows.add(
      cg::reduce(group, Triple{value, 1, 0}, [](Triple x, Triple y) { return Triple{x.a + y.a, x.b + y.b, 0}; }).b);
  rows.add(cg::inclusive_scan(group, value));
  rows.add(cg::exclusive_scan(group, value));
  rows.add(cg::inclusive_scan(group, value, cg::greater<int>()));
  return rows;
}

}  // namespace

#define PUT_ROWS(rows) \
  for (const uint32_t word : (rows).words) PUT(word)

PROGRAM(tiles) {
  const cg::thread_block block = cg::this_thread_block();
  PUT(block.thread_rank()), PUT(block.size()), PUT(block.thread_index().y), PUT(block.group_index().x);
  PUT(block.group_dim().x), PUT(block.dim_threads().y);
  const cg::grid_group grid = cg::this_grid();
  PUT(grid.thread_rank()), PUT(grid.size()), PUT(grid.block_rank()), PUT(grid.num_blocks());

  const cg::thread_block_tile<16> half = cg::tiled_partition<16>(block);
  PUT(half.meta_group_rank()), PUT(half.meta_group_size()), PUT(half.shfl_xor(thread, 5));
  PUT(half.shfl_up(thread, 3)), PUT(half.shfl_down(thread, 3)), PUT(half.shfl(thread, 18));
  const Rows of_half = collectives(half, thread);
  PUT_ROWS(of_half);

  const auto quad = cg::tiled_partition<4>(half);
  PUT(quad.meta_group_rank()), PUT(quad.meta_group_size());
  const Rows of_quad = collectives(quad, thread);
  PUT_ROWS(of_quad);

  const auto warp = cg::tiled_partition<32>(block);
  PUT(warp.meta_group_rank()), PUT(warp.meta_group_size());
  Rows of_warp;
  float sum = 0;
  if (thread < kThreads / 32 * 32) {
    of_warp = collectives(warp, thread);
    sum = cg::reduce(warp, bits_as<float>(0x3f800000 | noise(thread, 9) >> 9), cg::plus<float>());
  }
  PUT_ROWS(of_warp);
  PUT(sum);

  const cg::thread_group eight = cg::tiled_partition(block, 8), whole = block;
  __shared__ int exchanged[kThreads];
  exchanged[thread] = thread * 7;
  eight.sync();
  PUT(eight.thread_rank()), PUT(eight.size()), PUT(exchanged[thread ^ 7]);
  cg::sync(whole);
  PUT(whole.thread_rank()), PUT(whole.size()), PUT(exchanged[kThreads - 1 - thread]);
  PUT(cg::this_thread().size());

  __shared__ uint32_t copy[kThreads];
  scratch[thread] = noise(thread, 10);
  block.sync();
  cg::memcpy_async(block, copy, scratch, sizeof copy);
  cg::wait(block);
  PUT(copy[kThreads - 1 - thread]);
}

PROGRAM(partitions) {
  const auto block = cg::this_thread_block();
  const auto warp = cg::tiled_partition<32>(block);
  const auto half = cg::tiled_partition<16>(block);
  Rows labeled, active, nested;
  if (thread < kThreads / 32 * 32)
    labeled = collectives(cg::labeled_partition(warp, int(noise(thread, 11) % 4)), thread);
  PUT_ROWS(labeled);

  const cg::coalesced_group side = cg::binary_partition(half, noise(thread, 12) % 3 == 0);
  const Rows binary = collectives(side, thread);
  PUT_ROWS(binary);

  __syncwarp();
  if (noise(thread, 13) % 4) {
    const cg::coalesced_group group = cg::coalesced_threads();
    active = collectives(group, thread);
    nested = collectives(cg::labeled_partition(group, thread % 3), thread);
  }
  PUT_ROWS(active);
  PUT_ROWS(nested);
}

// How the parts are numbered, and the tiles of a group with gaps.
PROGRAM(numbered_parts) {
  const auto block = cg::this_thread_block();
  const auto half = cg::tiled_partition<16>(block);
  const auto labeled = cg::labeled_partition(half, int(noise(thread, 14) % 4));
  PUT(labeled.meta_group_rank()), PUT(labeled.meta_group_size());
  const auto side = cg::binary_partition(half, thread < 32 || (thread >= 64 && noise(thread, 15) % 2));
  PUT(side.meta_group_rank()), PUT(side.meta_group_size());
  const cg::coalesced_group pair = cg::tiled_partition(side, 2);
  PUT(pair.size()), PUT(pair.thread_rank()), PUT(pair.meta_group_rank()), PUT(pair.meta_group_size());
  PUT(pair.shfl(thread, 0));
  PUT(cg::tiled_partition(block, 32).size());
  PUT(cg::exclusive_scan(half, thread + 1, cg::greater<int>()) * (half.thread_rank() != 0));
  PUT(cg::inclusive_scan(half, thread, [](int a, int b) { return a | b; }));

  __shared__ uint32_t copy[kThreads];
  copy[thread] = 0;
  scratch[thread] = noise(thread, 16);
  block.sync();
  cg::memcpy_async(block, copy, 200, scratch, 100);
  cg::wait_prior<0>(block);
  PUT(copy[kThreads - 1 - thread]);
}
