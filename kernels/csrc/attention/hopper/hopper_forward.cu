// The forward pass on Hopper. A producer thread keeps TMA busy, and each consumer warpgroup takes 64 queries.
//
// Two things hide the exponentials. A warpgroup computes them for one block of keys while its product with the block
// before still runs. And the warpgroups take turns at starting products, so that they do not all want the same unit.
// The kernel is persistent: a block of threads stays for many tasks.
#include "attention/hopper/tensor_map.cuh"

namespace kernels::attention {
namespace {

constexpr double kGainOfThreeGroups = 1.14;  // Picks the quicker block on the benchmark's shapes.

struct Maps {
  CUtensorMap q, k, v, out;
};

// A block of threads takes `batch` tasks at a time. With two, a long one under a causal mask goes with a short one.
struct Schedule {
  int row_blocks, tasks, batch;
  int lead;  // Spare rows that lie before the first query, where a causal mask makes them cheap.

  DEVICE int first() const { return blockIdx.x * batch; }
  DEVICE int after(int task) const {
    return batch == 2 && task % 2 == 0 ? task + 1 : task + 1 + (gridDim.x - 1) * batch;
  }
};

template <class T, int Head, int Groups, int Stages>
struct Block {
  static constexpr int kGroups = Groups, kRows = 64 * Groups, kKeys = 128, kHeadTiles = Head / 16,
                       kKeyTiles = kKeys / 16;

  // Q stays in registers, to save reads of shared memory. Three consumer warpgroups leave too few registers for that,
  // and need a second stage so that the next task's Q can arrive early.
  static constexpr bool kQueriesInRegisters = Groups == 2;
  static constexpr int kQueryStages = kQueriesInRegisters ? 1 : 2;
  // A task's first keys overlap with the last ones of the task before. Heads of 128 leave too few registers for that.
  static constexpr bool kOverlapsTasks = Head == 64;

  Swizzled<T, kRows, Head> q[kQueryStages], out;
  Swizzled<T, kKeys, Head> k[Stages], v[Stages];
  Pipeline<kQueryStages> q_pipeline;
  Pipeline<Stages> k_pipeline, v_pipeline;

  struct Task {
    int head, top;
    Sequence s;
    Span steps;

    DEVICE Task(const Problem& p, const Schedule& schedule, unsigned index)
        : head(index / schedule.row_blocks % p.q.heads), s(p, index / schedule.row_blocks / p.q.heads) {
      int turn = index % schedule.row_blocks;
      // Of an odd number, the middle one is left over. Every other head goes backwards, so that two such make a pair.
      if (schedule.batch == 2 && index / schedule.row_blocks % 2) turn = schedule.row_blocks - 1 - turn;
      top = kRows * (schedule.batch == 1 ? schedule.row_blocks - 1 - turn
                     : turn % 2          ? turn / 2
                                         : schedule.row_blocks - 1 - turn / 2);
      top -= schedule.lead;
      steps = s.keys_of(p, top, lesser(top + kRows, s.queries) - 1).in_blocks_of(kKeys);
      // Queries that see no key take one step, in which all is masked.
      steps.end = greater(steps.end, 1);
    }
  };

  DEVICE void produce(const Problem& p, const Maps& maps, const Schedule& schedule) {
    unsigned q_turn = 0, turn = 0;
    for (int index = schedule.first(); index < schedule.tasks; index = schedule.after(index)) {
      const Task task(p, schedule, index);
      const Sequence& s = task.s;
      const Corner queries = corner(p, p.q, s.q_batch, s.q_start, s.queries, task.top, task.head);
      q[q_turn % kQueryStages].tma_load(maps.q, queries, q_pipeline.producer_acquire(q_turn, sizeof q[0]));
      ++q_turn;
      const int k_head = task.head / (p.q.heads / p.k.heads);
      const auto keys_at = [&](int step) { return corner(p, p.k, s.k_batch, s.k_start, s.keys, step * kKeys, k_head); };
      // In the order of their use: keys run one step ahead of values.
      k[turn % Stages].tma_load(maps.k, keys_at(task.steps.first), k_pipeline.producer_acquire(turn, sizeof k[0]));
      for (int step = task.steps.first; step < task.steps.end; ++step, ++turn) {
        if (step + 1 < task.steps.end) {
          k[(turn + 1) % Stages].tma_load(maps.k, keys_at(step + 1),
                                          k_pipeline.producer_acquire(turn + 1, sizeof k[0]));
        }
        v[turn % Stages].tma_load(maps.v, keys_at(step), v_pipeline.producer_acquire(turn, sizeof v[0]));
      }
    }
  }

  // A warp's 16 rows, from `own_row` of the task on.
  DEVICE void write(const Problem& p, const Maps& maps, const Task& task, int own_row, const RunningSoftmax& softmax,
                    Accumulator (&sums)[kHeadTiles]) {
    const Sequence& s = task.s;
    const int first = task.top + own_row;
    if (first < 0) return;
    const RowValues lse = softmax.finish(sums);
    out.tma_store(own_row, sums, maps.out, corner(p, p.out, s.q_batch, s.q_start, s.queries, first, task.head));
    UNROLL for (int slot = 0; slot < Accumulator::kRows; ++slot) {
      const int query = first + Accumulator::row_of_slot(slot);
      if (Accumulator::column(0) == 0 && query < s.queries) p.lse[s.lse_at(p, task.head, query)] = lse[slot];
    }
  }

  DEVICE void consume(const Problem& p, const Maps& maps, const Schedule& schedule, int group) {
    const int own_row = 64 * group + 16 * uniform(wave() % 4);
    const float factor = p.scale * kLog2E;
    const auto await_turn = [&] { barrier_sync(1 + group, 2 * kWarpgroupThreads); };
    const auto end_turn = [&] { barrier_arrive(1 + (group + 1) % Groups, 2 * kWarpgroupThreads); };
    if (group == Groups - 1) end_turn();

    Task task(p, schedule, schedule.first());
    Span unmasked;
    unsigned q_turn = 0, turn = 0;
    tile::Left<T> queries[kHeadTiles] = {}, weights[kKeyTiles] = {};
    Accumulator scores[kKeyTiles], sums[kHeadTiles];
    RunningSoftmax softmax;
    RowValues correction;

    const auto begin_task = [&] {
      Sequence& s = task.s;
      for (int* value : {&s.q_start, &s.queries, &s.keys, &task.steps.first, &task.steps.end}) *value = uniform(*value);
      unmasked = task.s.keys_of(p, task.top + 64 * group + 63, task.top + 64 * group);
      softmax = RunningSoftmax();
      q_pipeline.consumer_wait(q_turn);
      if constexpr (kQueriesInRegisters) {
        UNROLL for (int j = 0; j < kHeadTiles; ++j) queries[j] = q[0].get(own_row, j);
      }
    };
    const auto query_operand = [&](int depth) {
      if constexpr (kQueriesInRegisters) {
        return queries[depth];
      } else {
        return q[q_turn % kQueryStages].rows_from(64 * group, depth);
      }
    };
    const auto start_scores = [&] {
      const auto& keys = k[turn % Stages];
      wgmma_batch<false, T, kHeadTiles>(scores, query_operand, [&](int depth) { return keys.rows_from(0, depth); });
    };
    const auto start_sums = [&] {
      const auto& values = v[(turn - 1) % Stages];
      RunningSoftmax::scale_rows(sums, correction);
      v_pipeline.consumer_wait(turn - 1);
      wgmma_batch<true, T, kKeyTiles>(
          sums, [&](int depth) { return weights[depth]; }, [&](int depth) { return values.columns_from(0, depth); });
    };
    const auto finish_sums = [&] {
      wgmma_wait<0>(sums);
      v_pipeline.consumer_release(turn - 1);
    };
    const auto absorb = [&](int step, bool is_first) {
      k_pipeline.consumer_release(turn);
      if (kQueriesInRegisters ? is_first : step == task.steps.end - 1) q_pipeline.consumer_release(q_turn++);
      if (!unmasked.holds(step * kKeys, kKeys)) {
        const int first = task.top + own_row;
        mask(scores, step * kKeys, [&](int row) { return task.s.keys_of(p, first + row, first + row); });
      }
      correction = softmax.absorb(scores, factor);
    };
    const auto round_weights = [&] {
      UNROLL for (int j = 0; j < kKeyTiles; ++j) weights[j] = tile::rounded<T>(scores[j]);
      ++turn;
    };
    // This step's weights, beside the product of the step before with its values.
    const auto overlap = [&](int step, bool is_first) {
      k_pipeline.consumer_wait(turn);
      await_turn();
      start_scores();
      start_sums();
      end_turn();
      wgmma_wait<1>(scores);
      absorb(step, is_first);
      fence_registers(scores);
      finish_sums();
      round_weights();
    };

    const auto first_step_alone = [&] {
      begin_task();
      k_pipeline.consumer_wait(turn);
      start_scores();
      wgmma_wait<0>(scores);
      absorb(task.steps.first, true);
      round_weights();
    };
    const auto later_steps = [&] {
      NO_UNROLL for (int step = task.steps.first + 1; step < task.steps.end; ++step) overlap(step, false);
    };
    const auto clear_sums = [&] { UNROLL for (int j = 0; j < kHeadTiles; ++j) sums[j] = {}; };
    const auto last_product_alone = [&] {
      start_sums();
      finish_sums();
      write(p, maps, task, own_row, softmax, sums);
    };

    if constexpr (kOverlapsTasks) {
      first_step_alone();
      NO_UNROLL for (int index = schedule.after(schedule.first());; index = schedule.after(index)) {
        later_steps();
        if (index >= schedule.tasks) break;
        const Task earlier = task;
        const RunningSoftmax earlier_softmax = softmax;
        task = Task(p, schedule, index);
        begin_task();
        overlap(task.steps.first, true);
        write(p, maps, earlier, own_row, earlier_softmax, sums);
        clear_sums();
      }
      last_product_alone();
    } else {
      NO_UNROLL for (int index = schedule.first(); index < schedule.tasks; index = schedule.after(index)) {
        task = Task(p, schedule, index);
        first_step_alone();
        clear_sums();
        later_steps();
        last_product_alone();
      }
    }
    out.finish_stores();
  }
};

template <class Block>
__global__ void __launch_bounds__((Block::kGroups + 1) * kWarpgroupThreads, 1)
    forward_kernel(const __grid_constant__ Maps maps, const Problem p, const Schedule schedule) {
  Block& block = shared<Block>();
  // Only a packed sequence can end before its task, and such a block has no other.
  if (const typename Block::Task task(p, schedule, schedule.first()); task.top >= task.s.queries) return;
  if (threadIdx.x == 0) {
    block.q_pipeline.init(4 * Block::kGroups);
    block.k_pipeline.init(4 * Block::kGroups);
    block.v_pipeline.init(4 * Block::kGroups);
    fence_async_proxy();
  }
  __syncthreads();
  if (const int group = warpgroup(); group == 0) {
    set_max_registers<Block::kGroups == 2 ? 40 : 32>();
    if (threadIdx.x == 0) block.produce(p, maps, schedule);
  } else {
    set_max_registers<Block::kGroups == 2 ? 232 : 160>();
    block.consume(p, maps, schedule, group - 1);
  }
}

template <class Block>
void launch(const Problem& p) {
  const int multiprocessors = hipext::device_limits(p.device).multiprocessors;
  Schedule schedule{ceil_div(p.most_queries, Block::kRows), 0, 1, 0};
  schedule.tasks = blocks(int64_t{schedule.row_blocks} * p.q.heads * p.sequences);
  // Packed sequences differ in length, so the GPU hands out their tasks.
  const bool resident = !p.query_starts;
  if (resident) schedule.lead = (schedule.row_blocks * Block::kRows - p.most_queries) / 64 * 64;
  if (resident && p.after < p.most_keys && schedule.tasks > multiprocessors) schedule.batch = 2;
  const int count = resident ? lesser(multiprocessors, ceil_div(schedule.tasks, schedule.batch)) : schedule.tasks;
  const Maps maps{tensor_map(p, p.q, Block::kRows), tensor_map(p, p.k, Block::kKeys), tensor_map(p, p.v, Block::kKeys),
                  tensor_map(p, p.out, 16)};
  hipext::launch("attention", forward_kernel<Block>, p.device,
                 {blocks(count), (Block::kGroups + 1) * kWarpgroupThreads, sizeof(Block)}, maps, p, schedule);
}

// Three warpgroups keep the matrix cores busier. Two waste fewer rows past a sequence's end or along a causal mask, and
// make more tasks for a GPU that would not be full.
bool prefers_three_groups(const Problem& p) {
  const int multiprocessors = hipext::device_limits(p.device).multiprocessors;
  const auto work = [&](int rows) {
    const int64_t tasks = int64_t{ceil_div(p.most_queries, rows)} * p.q.heads * p.sequences;
    const double keys = p.after < p.most_keys ? p.most_keys + 2.0 * rows : 1;
    return keys * rows * ceil_div(tasks, multiprocessors);
  };
  return work(192) < kGainOfThreeGroups * work(128);
}

}  // namespace

void hopper_forward(const Problem& p) {
  with_head_type<128>(p, [&](auto type, auto size) {
    constexpr int kHead = decltype(size)::value;
    if constexpr (kHead == 64) {
      if (prefers_three_groups(p)) return launch<Block<decltype(type), kHead, 3, 3>>(p);
    }
    launch<Block<decltype(type), kHead, 2, kHead == 64 ? 3 : 2>>(p);
  });
}

}  // namespace kernels::attention
