// All tile sizes of attention on Hopper. A block has one producer warpgroup, which only issues TMA loads, and two or
// three consumer warpgroups, which compute.
#pragma once

#include "hopper.cuh"

namespace kernels::attention {

// Larger heads do not leave the registers for these tiles, and take the portable path.
constexpr int kMaxHopperHead = 128;

// How a multiprocessor's 64K registers are shared. `setmaxnreg` counts them for each thread, in multiples of 8.
struct RegisterBudget {
  int producer, consumer;
};

// Each consumer takes `kWgmmaRows` queries.
template <int Head, int Consumers>
struct HopperForwardShape {
  static constexpr int kKeys = 128;  // In a step. It is the widest wgmma that hopper/wgmma.cuh has.
  static constexpr int kStages =
      Head == 64 ? 3 : 2;  // Of K and of V. A third stage of 128 would not fit shared memory.
  static constexpr RegisterBudget kRegisters = Consumers == 2 ? RegisterBudget{40, 232} : RegisterBudget{32, 160};

  // Q stays in registers, to save reads of shared memory. Three consumer warpgroups leave too few registers for that,
  // and need a second stage so that the next task's Q can arrive early.
  static constexpr bool kQueriesInRegisters = Consumers == 2;
  static constexpr int kQueryStages = kQueriesInRegisters ? 1 : 2;

  // A task's first step overlaps with the last one of the task before. Heads of 128 leave too few registers for that.
  static constexpr bool kOverlapsTasks = Head == 64;
};

// Three consumers do so much more in the same time than two. The figure picks the quicker on the benchmark's shapes.
constexpr double kGainOfThreeConsumers = 1.14;

// Each consumer takes `kWgmmaRows` keys.
template <int Head>
struct HopperBackwardShape {
  static constexpr int kConsumers = 2;
  // In a step. It gives each consumer 64 × 64 of the queries' gradients.
  static constexpr int kQueries = kConsumers * 64 * 64 / Head;
  static constexpr int kStages = 3;  // Of Q and of dO.
  static constexpr RegisterBudget kRegisters{24, 240};
};

}  // namespace kernels::attention
