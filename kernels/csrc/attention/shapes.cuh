// All tile sizes of the portable attention kernels. Hopper's are in hopper/shapes.cuh.
//
// A *tile* is 16 × 16. A *step* is one trip of a kernel's main loop: some keys forwards, and some queries backwards. A
// *team* is the waves that load a step's keys together.
#pragma once

#include "attention/problem.h"
#include "tile.cuh"

namespace kernels::attention {

// GPUs that share shapes. The host sizes a grid for the family, and each target's code holds only its own family's.
enum class Family {
  ampere,  // NVIDIA from 8.0 on: asynchronous copies, and 99 KB of shared memory.
  wave32,  // RDNA and NVIDIA's 7.5: 64 KB, and 256 registers that hold 32 lanes each.
  wave64,  // GCN and CDNA: 64 KB, and registers that hold twice as much.
};

constexpr Family kFamily = kIsAmpereOrLater ? Family::ampere : wave_size == 64 ? Family::wave64 : Family::wave32;

// The family of the code that the device runs, which may be an older GPU's PTX.
Family family_of(int32_t device);

constexpr int lanes_of(Family family) { return family == Family::wave64 ? 64 : 32; }

// On gfx11 and in the plain tile, a lane holds a whole row of an operand. That leaves fewer registers for all else.
// A grid's size must not depend on this, since the host does not know it.
constexpr bool kWideFragments = tile::kFragmentSize == 16;

// Kernels are compiled for heads of 64, 128 and 256, and pad the others. Those that are bound by their products, which
// are prefill and the backward pass, are compiled for 96 too.
__host__ __device__ constexpr int padded_head(int head_size) {
  return head_size <= 64 ? 64 : head_size <= 128 ? 128 : 256;
}

// Calls `body` with a value of the element type, and with the first of these sizes that holds a head, as a constant.
template <int Head, int... Larger, class Body>
void with_head_type(const Problem& p, Body body) {
  if constexpr (sizeof...(Larger) > 0) {
    if (p.head_size > Head) return with_head_type<Larger...>(p, body);
  }
  with_half_type(p.dtype, [&](auto type) { body(type, std::integral_constant<int, Head>()); });
}

struct ForwardShape {
  int waves;      // In a team.
  int teams;      // In a block. Each takes its own steps.
  int row_tiles;  // Of queries, for each wave. With two, each key that is read from shared memory is used twice.
  int key_tiles;  // In a step.
  bool queries_in_registers;

  constexpr int rows() const { return 16 * row_tiles * waves; }
  constexpr int keys() const { return 16 * key_tiles; }
};

// The key tiles of a step of 4,096 values, which keeps a block's shared memory small enough for three blocks on one of
// AMD's compute units.
constexpr int key_tiles_of_small_step(int head) { return 4096 / (16 * padded_head(head)); }

// Each shape is {waves, teams, row_tiles, key_tiles, queries_in_registers}. Ampere's are the fastest that were measured
// on Hopper.
constexpr ForwardShape prefill_shape(Family family, int head) {
  if (family == Family::ampere) {
    if (head <= 64) return {4, 1, 2, 8, false};
    if (head <= 96) return {4, 1, 2, 4, true};
    if (head <= 128) return {4, 1, 2, 4, false};
    return {4, 1, 1, 4, false};
  }
  const int key_tiles = key_tiles_of_small_step(head);
  if (family == Family::wave64) return {4, 1, head > 128 ? 1 : 2, key_tiles, !kWideFragments};
  if (head > 128) return {4, 1, 1, key_tiles, false};
  return {8, 1, 1, key_tiles, true};
}

// A team is one wave, and a block has as many as leave shared memory for `resident_blocks`.
constexpr ForwardShape decoding_shape(Family family, int head) {
  if (family == Family::ampere) return {1, head <= 128 ? 4 : 2, 1, key_tiles_of_small_step(head), false};
  const int teams = family == Family::wave64 || head > 128 ? 2 : 4;
  constexpr int kSpareRegisters = 32;
  const int registers_for_queries = padded_head(head) / 16 * tile::kFragmentSize / 2;
  return {1, teams, 1, head <= 64 ? 2 : 1, registers_for_queries <= kSpareRegisters};
}

enum class Phase { prefill, decoding };

constexpr ForwardShape forward_shape(Phase phase, Family family, int head) {
  return phase == Phase::prefill ? prefill_shape(family, head) : decoding_shape(family, head);
}

// The forward pass's blocks of so many rows, for one sequence and one head of k.
inline int row_blocks(const Problem& p, int rows) { return ceil_div(int64_t{p.max_seqlen_q} * p.group.value, rows); }

// Up to so many rows for each head of k, two decoding blocks cost less than a prefill block that is mostly empty.
constexpr int kMaxDecodingRows = 32;

// Under a causal mask, so many heads start their long blocks before any starts its short ones. Otherwise the last
// head's long blocks would end on a GPU that is nearly idle. With more, too few blocks would share each key in the L2.
constexpr int kMaxBundledHeads = 32;

// The forward blocks that one multiprocessor holds.
constexpr int resident_blocks(Family family) { return family == Family::wave64 ? 3 : 2; }

// Decoding waits for memory, so two steps for each team are worth a split. A prefill block has far more to write.
constexpr int kMinDecodingStepsPerSplit = 2, kMinPrefillKeysPerSplit = 512;

constexpr int min_keys_per_split(Phase phase, ForwardShape shape) {
  return phase == Phase::decoding ? kMinDecodingStepsPerSplit * shape.teams * shape.keys() : kMinPrefillKeysPerSplit;
}

// Decoding does not split a cache that has keys for fewer splits than this. The second kernel would take about as long
// as they save on the GPU, and launching it is a large part of a plain call's time on the host.
constexpr int kMinDecodingSplits = 3;

// Bounds the workspace and the merge.
constexpr int kMaxChosenSplits = 256;

// Decoding reads a cache once, and marks it to leave the L2 first. On Hopper, that saves some 3 µs of writing back what
// the L2 held, and costs 4% of the bandwidth. So it pays up to about this size.
constexpr double kMaxEvictFirstBytes = 256 << 20;

struct BackwardShape {
  int waves;
  int key_tiles;    // For each wave.
  int query_tiles;  // In a step.
  bool paired;      // Two waves take the same keys. One keeps their gradients, and the other those of the values.
  bool values_in_registers;  // And in the first wave of a pair, the keys.

  constexpr int key_waves() const { return paired ? waves / 2 : waves; }
  constexpr int keys() const { return 16 * key_tiles * key_waves(); }
};

// Each shape is {waves, key_tiles, query_tiles, paired, values_in_registers}. More keys for a block mean fewer
// atomic additions to the queries' gradients, so a wave takes as many as its registers hold.
constexpr BackwardShape backward_shape(Family family, int head) {
  if (family == Family::ampere) {
    if (head <= 64) return {4, 2, 2, false, false};
    if (head <= 96) return {4, 1, 4, false, true};
    if (head <= 128) return {8, 1, 2, false, true};
    return {8, 1, 1, true, true};
  }
  // Only MFMA leaves the registers for these. With the plain tile, a wave64 block takes fewer keys than the host, which
  // cannot tell the two apart, has sized the grid for. It then goes on to further keys until all are done.
  const bool is_plain_wave64 = kFamily == Family::wave64 && kWideFragments;
  if (family == Family::wave64 && !is_plain_wave64) {
    if (head <= 64) return {4, 2, 2, false, true};
    if (head <= 128) return {4, 2, 1, false, true};
    return {4, 1, 1, false, true};
  }
  if (head <= 64) return {4, 1, 2, false, false};
  if (head <= 128) return {4, 1, 1, false, false};
  return {4, 1, 1, true, false};
}

// The shared memory that a launch asks for. nvcc's pass for the host sees only Ampere's layouts, so 7.5 gets all that
// it has. One block fills its multiprocessor anyway.
template <class Layout>
size_t dynamic_bytes(Family family) {
  return kIsAmpereOrLater && family != Family::ampere ? kSmallSharedBytes : kDynamicBytes<Layout>;
}

}  // namespace kernels::attention
