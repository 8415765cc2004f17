// All tile sizes of the portable attention kernels. A tile is 16 × 16.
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

constexpr Family kFamily = kRoomy ? Family::ampere : wave_size == 64 ? Family::wave64 : Family::wave32;

// Of the code that the device runs, which may be an older GPU's PTX.
Family family_of(int32_t device);

constexpr int lanes_of(Family family) { return family == Family::wave64 ? 64 : 32; }

// On gfx11 and in the plain tile, a lane holds a whole row of an operand. That leaves fewer registers for all else.
// A grid's size must not depend on this, since the host does not know it.
constexpr bool kWideOperands = tile::kOperandSize == 16;

struct ForwardShape {
  int waves;      // Of a team. They share each step's keys and values.
  int teams;      // Of a block. They share out the steps.
  int row_tiles;  // Of a wave. Two halve the reads of shared memory.
  int key_tiles;  // Of a step.
  bool queries_in_registers;

  constexpr int rows() const { return 16 * row_tiles * waves; }
  constexpr int keys() const { return 16 * key_tiles; }
};

// Ampere's are the fastest that were measured on Hopper. On AMD, a step of 4,096 values keeps a block's shared memory
// small enough for three blocks on a compute unit.
constexpr ForwardShape prefill_shape(Family family, int head) {
  if (family == Family::ampere) return {4, 1, head == 256 ? 1 : 2, head == 64 ? 8 : 4, false};
  if (head == 256) return {4, 1, 1, 1, family == Family::wave64 && !kWideOperands};
  if (family == Family::wave64) return {4, 1, 2, 256 / head, !kWideOperands};
  return {8, 1, 1, 256 / head, true};
}

// As many teams as shared memory holds for `resident_blocks`. The queries stay in registers where they take up to 32.
constexpr ForwardShape decoding_shape(Family family, int head) {
  if (family == Family::ampere) return {1, head <= 128 ? 4 : 2, 1, 256 / head, false};
  const int teams = family == Family::wave64 || head == 256 ? 2 : 4;
  const bool fit = head * tile::kOperandSize <= 1024;
  return {1, teams, 1, head == 64 ? 2 : 1, fit};
}

enum class Phase { prefill, decoding };

constexpr ForwardShape forward_shape(Phase phase, Family family, int head) {
  return phase == Phase::prefill ? prefill_shape(family, head) : decoding_shape(family, head);
}

// The forward pass's blocks of so many rows, for one sequence and one head of k.
inline int row_blocks(const Problem& p, int rows) { return ceil_div(int64_t{p.most_queries} * p.group.value, rows); }

// Up to so many rows for each head of k, two decoding blocks cost less than a prefill block that is mostly empty.
constexpr int kMostDecodingRows = 32;

// The forward blocks that one multiprocessor holds.
constexpr int resident_blocks(Family family) { return family == Family::wave64 ? 3 : 2; }

// Decoding waits for memory, so two steps for each team are worth a block. A prefill block has far more to write.
constexpr int fewest_keys_of_split(Phase phase, ForwardShape shape) {
  return phase == Phase::decoding ? 2 * shape.teams * shape.keys() : 512;
}

constexpr int kMostSplits = 256;

// Decoding reads a cache once, and marks it to leave the L2 first. On Hopper, that saves some 3 µs of writing back what
// the L2 held, and costs 4% of the bandwidth. So it pays up to about this size.
constexpr double kMostEvictFirstBytes = 256 << 20;

struct BackwardShape {
  int waves;
  int key_tiles;     // Of a wave.
  int query_tiles;   // Of a step.
  int column_parts;  // So many waves take the same keys, and each keeps the gradients of a part of the head.
  bool values_in_registers;

  constexpr int keys() const { return 16 * key_tiles * waves / column_parts; }
};

// More keys for a block mean fewer atomic additions to the queries' gradients.
constexpr BackwardShape backward_shape(Family family, int head) {
  if (family == Family::ampere) {
    if (head == 64) return {4, 2, 2, 1, false};
    return head == 128 ? BackwardShape{8, 1, 2, 1, true} : BackwardShape{8, 1, 1, 2, true};
  }
  // The plain tile takes fewer keys than the host expects. A block goes on to further ones until all are done.
  if (family == Family::wave64 && (kFamily != family || !kWideOperands)) {
    if (head == 64) return {4, 2, 2, 1, true};
    return head == 128 ? BackwardShape{4, 2, 1, 1, true} : BackwardShape{4, 1, 1, 1, true};
  }
  return {4, 1, head == 64 ? 2 : 1, head == 256 ? 2 : 1, false};
}

// What a launch asks for. The host knows no layout of NVIDIA's 7.5, where one block fills a multiprocessor anyway.
template <class Layout>
size_t dynamic_bytes(Family family) {
  return kRoomy && family != Family::ampere ? 64 * 1024 : kDynamicBytes<Layout>;
}

// The smallest compiled head size that holds this one.
constexpr int padded_head(int head_size) { return head_size <= 64 ? 64 : head_size <= 128 ? 128 : 256; }

// Calls `body` with a value of the element type, and with the padded head size as a constant.
template <int Largest = 256, class Body>
void with_head_type(const Problem& p, Body body) {
  with_half_type(p.dtype, [&](auto type) {
    if (padded_head(p.head_size) == 64) return body(type, std::integral_constant<int, 64>());
    if (padded_head(p.head_size) == 128) return body(type, std::integral_constant<int, 128>());
    body(type, std::integral_constant<int, Largest>());
  });
}

}  // namespace kernels::attention
