// The forward pass on Hopper. A producer thread keeps TMA busy, and each consumer warpgroup takes 64 queries.
//
// Two things hide the softmax behind the tensor cores. A consumer computes step j's while its product P·V of step j − 1
// still runs. And the consumers take turns at issuing products (ping-pong scheduling):
//
//   consumer 0:   Q·Kⱼ, P·Vⱼ₋₁  | softmax j     | Q·Kⱼ₊₁, P·Vⱼ  | softmax j + 1
//   consumer 1:   softmax j − 1 | Q·Kⱼ, P·Vⱼ₋₁  | softmax j     | Q·Kⱼ₊₁, P·Vⱼ
//
// The kernel is persistent: a block of threads stays for many tasks. A task is some queries of one head.
#include "attention/hopper/shapes.cuh"
#include "attention/hopper/tensor_map.cuh"
#include "attention/online_softmax.cuh"

namespace kernels::attention {
namespace {

struct TensorMaps {
  CUtensorMap q, k, v, out;
};

// The blocks take turns at the tasks, one or two in a row. Under a causal mask they take two, a long and a short one.
struct Schedule {
  int row_blocks, tasks, tasks_in_a_row;
  int leading_rows;  // Spare rows that lie before the first query, where a causal mask makes them cheap.

  DEVICE int first() const { return blockIdx.x * tasks_in_a_row; }
  DEVICE int after(int task) const {
    return tasks_in_a_row == 2 && task % 2 == 0 ? task + 1 : task + 1 + (gridDim.x - 1) * tasks_in_a_row;
  }

  // The last rows take longest, so they come first. In pairs, five blocks of rows come in the order 4 0, 3 1, 2. Every
  // other head goes backwards, so that the two blocks that are left over make a pair too.
  DEVICE int row_block(unsigned task) const {
    int place = task % row_blocks;
    if (tasks_in_a_row == 2 && task / row_blocks % 2) place = row_blocks - 1 - place;
    if (tasks_in_a_row == 1) return row_blocks - 1 - place;
    return place % 2 ? place / 2 : row_blocks - 1 - place / 2;
  }
};

// A block's shared memory, and its work.
template <class T, int Head, int Consumers>
struct Block {
  using Shape = HopperForwardShape<Head, Consumers>;
  static constexpr int kKeys = Shape::kKeys, kStages = Shape::kStages, kQueryStages = Shape::kQueryStages;
  static constexpr bool kQueriesInRegisters = Shape::kQueriesInRegisters;
  static constexpr int kConsumers = Consumers, kThreads = (1 + Consumers) * kWarpgroupThreads;
  static constexpr int kRows = kWgmmaRows * Consumers, kHeadTiles = Head / 16, kKeyTiles = kKeys / 16;

  SwizzledMatrix<T, kRows, Head> q[kQueryStages], out;
  SwizzledMatrix<T, kKeys, Head> k[kStages], v[kStages];
  Pipeline<kQueryStages> q_pipeline;
  Pipeline<kStages> k_pipeline, v_pipeline;

  struct Task {
    int head, top;
    Sequence s;
    Span steps;

    DEVICE Task(const Problem& p, const Schedule& schedule, unsigned index)
        : head(index / schedule.row_blocks % p.q.heads), s(p, index / schedule.row_blocks / p.q.heads) {
      top = kRows * schedule.row_block(index) - schedule.leading_rows;
      steps = s.keys_of(p, top, min(top + kRows, s.queries) - 1).in_blocks_of(kKeys);
      // Queries that see no key take one step, in which all is masked.
      steps.end = max(steps.end, 1);
    }
  };

  // Runs in one thread. `q_load` and `kv_load` count the loads of each pipeline, as the consumers do.
  DEVICE void produce(const Problem& p, const TensorMaps& maps, const Schedule& schedule) {
    unsigned q_load = 0, kv_load = 0;
    for (int index = schedule.first(); index < schedule.tasks; index = schedule.after(index)) {
      const Task task(p, schedule, index);
      const Sequence& s = task.s;
      const TmaCoordinates queries = tma_coordinates(p, p.q, s.q_batch, s.q_start, s.queries, task.top, task.head);
      q[q_load % kQueryStages].tma_load(maps.q, queries, q_pipeline.producer_acquire(q_load, sizeof q[0]));
      ++q_load;
      const int k_head = task.head / (p.q.heads / p.k.heads);
      const auto keys_at = [&](int step) {
        return tma_coordinates(p, p.k, s.k_batch, s.k_start, s.keys, step * kKeys, k_head);
      };
      // In the order of their use: keys run one step ahead of values.
      k[kv_load % kStages].tma_load(maps.k, keys_at(task.steps.first),
                                    k_pipeline.producer_acquire(kv_load, sizeof k[0]));
      for (int step = task.steps.first; step < task.steps.end; ++step, ++kv_load) {
        if (step + 1 < task.steps.end) {
          k[(kv_load + 1) % kStages].tma_load(maps.k, keys_at(step + 1),
                                              k_pipeline.producer_acquire(kv_load + 1, sizeof k[0]));
        }
        v[kv_load % kStages].tma_load(maps.v, keys_at(step), v_pipeline.producer_acquire(kv_load, sizeof v[0]));
      }
    }
  }

  // A warp's 16 rows, from `own_row` of the task on.
  DEVICE void write(const Problem& p, const TensorMaps& maps, const Task& task, int own_row,
                    const OnlineSoftmax& softmax, Accumulator (&accumulators)[kHeadTiles]) {
    const Sequence& s = task.s;
    const int first = task.top + own_row;
    if (first < 0) return;
    const RowValues lse = softmax.finish(accumulators);
    out.tma_store(own_row, accumulators, maps.out,
                  tma_coordinates(p, p.out, s.q_batch, s.q_start, s.queries, first, task.head));
    UNROLL for (int slot = 0; slot < Accumulator::kRows; ++slot) {
      const int query = first + Accumulator::row_of_slot(slot);
      if (Accumulator::column(0) == 0 && query < s.queries && p.lse) p.lse[s.lse_at(p, task.head, query)] = lse[slot];
    }
  }

  DEVICE void consume(const Problem& p, const TensorMaps& maps, const Schedule& schedule, int consumer) {
    const int own_row = kWgmmaRows * consumer + 16 * uniform(wave() % kWarpgroupWarps);
    const float factor = p.scale * kLog2E;
    // Each consumer has a named barrier, at which it syncs and at which the consumer before it arrives.
    const auto wait_for_turn = [&] { barrier_sync(kFirstNamedBarrier + consumer, 2 * kWarpgroupThreads); };
    const auto end_turn = [&] {
      barrier_arrive(kFirstNamedBarrier + (consumer + 1) % Consumers, 2 * kWarpgroupThreads);
    };
    if (consumer == Consumers - 1) end_turn();

    Task task(p, schedule, schedule.first());
    Span unmasked;
    unsigned q_load = 0, kv_load = 0;
    tile::LeftFragment<T> queries[kHeadTiles] = {}, weights[kKeyTiles] = {};
    Accumulator scores[kKeyTiles], accumulators[kHeadTiles];
    OnlineSoftmax softmax;
    RowValues correction;

    const auto begin_task = [&] {
      Sequence& s = task.s;
      // In uniform registers, these leave the ordinary ones to the accumulators.
      for (int* value : {&s.q_start, &s.queries, &s.keys, &task.steps.first, &task.steps.end}) *value = uniform(*value);
      const int first_query = task.top + kWgmmaRows * consumer;
      unmasked = task.s.keys_of(p, first_query + kWgmmaRows - 1, first_query);
      softmax = OnlineSoftmax();
      q_pipeline.consumer_wait(q_load);
      if constexpr (kQueriesInRegisters) {
        UNROLL for (int j = 0; j < kHeadTiles; ++j) queries[j] = q[0].get(own_row, j);
      }
    };
    const auto q_operand = [&](int depth) {
      if constexpr (kQueriesInRegisters) {
        return queries[depth];
      } else {
        return q[q_load % kQueryStages].rows_from(kWgmmaRows * consumer, depth);
      }
    };
    const auto start_scores = [&] {
      const auto& keys = k[kv_load % kStages];
      wgmma_batch<false, T, kHeadTiles>(scores, q_operand, [&](int depth) { return keys.rows_from(0, depth); });
    };
    const auto start_output = [&] {
      const auto& values = v[(kv_load - 1) % kStages];
      OnlineSoftmax::scale_rows(accumulators, correction);
      v_pipeline.consumer_wait(kv_load - 1);
      wgmma_batch<true, T, kKeyTiles>(
          accumulators, [&](int depth) { return weights[depth]; },
          [&](int depth) { return values.columns_from(0, depth); });
    };
    const auto finish_output = [&] {
      wgmma_wait<0>(accumulators);
      v_pipeline.consumer_release(kv_load - 1);
    };
    const auto compute_softmax = [&](int step, bool is_first) {
      k_pipeline.consumer_release(kv_load);
      const bool is_done_with_q = kQueriesInRegisters ? is_first : step == task.steps.end - 1;
      if (is_done_with_q) q_pipeline.consumer_release(q_load++);
      if (!unmasked.holds(step * kKeys, kKeys)) {
        const int first = task.top + own_row;
        mask(scores, step * kKeys, [&](int row) { return task.s.keys_of(p, first + row, first + row); });
      }
      correction = softmax.update(scores, factor);
    };
    const auto round_weights = [&] {
      UNROLL for (int j = 0; j < kKeyTiles; ++j) weights[j] = tile::to_fragment<T>(scores[j]);
      ++kv_load;
    };
    // This step's weights, beside the product of the step before with its values.
    const auto overlapped_step = [&](int step, bool is_first) {
      k_pipeline.consumer_wait(kv_load);
      wait_for_turn();
      start_scores();
      start_output();
      end_turn();
      wgmma_wait<1>(scores);
      compute_softmax(step, is_first);
      fence_registers(scores);
      finish_output();
      round_weights();
    };

    const auto first_step_alone = [&] {
      begin_task();
      k_pipeline.consumer_wait(kv_load);
      start_scores();
      wgmma_wait<0>(scores);
      compute_softmax(task.steps.first, true);
      round_weights();
    };
    const auto later_steps = [&] {
      NO_UNROLL for (int step = task.steps.first + 1; step < task.steps.end; ++step) overlapped_step(step, false);
    };
    const auto clear_output = [&] { UNROLL for (int j = 0; j < kHeadTiles; ++j) accumulators[j] = {}; };
    const auto last_product_alone = [&] {
      start_output();
      finish_output();
      write(p, maps, task, own_row, softmax, accumulators);
    };

    if constexpr (Shape::kOverlapsTasks) {
      first_step_alone();
      NO_UNROLL for (int index = schedule.after(schedule.first());; index = schedule.after(index)) {
        later_steps();
        if (index >= schedule.tasks) break;
        const Task earlier = task;
        const OnlineSoftmax earlier_softmax = softmax;
        task = Task(p, schedule, index);
        begin_task();
        overlapped_step(task.steps.first, true);
        write(p, maps, earlier, own_row, earlier_softmax, accumulators);
        clear_output();
      }
      last_product_alone();
    } else {
      NO_UNROLL for (int index = schedule.first(); index < schedule.tasks; index = schedule.after(index)) {
        task = Task(p, schedule, index);
        first_step_alone();
        clear_output();
        later_steps();
        last_product_alone();
      }
    }
    out.wait_tma_stores();
  }
};

template <class Block>
__global__ void __launch_bounds__(Block::kThreads, 1)
    forward_kernel(const __grid_constant__ TensorMaps maps, const Problem p, const Schedule schedule) {
  Block& block = dynamic_shared<Block>();
  // Only a packed sequence can end before its task, and such a block has no other.
  if (const typename Block::Task task(p, schedule, schedule.first()); task.top >= task.s.queries) return;
  if (threadIdx.x == 0) {
    constexpr int kConsumerWarps = kWarpgroupWarps * Block::kConsumers;
    block.q_pipeline.init(kConsumerWarps);
    block.k_pipeline.init(kConsumerWarps);
    block.v_pipeline.init(kConsumerWarps);
    fence_async_proxy();
  }
  __syncthreads();
  if (const int index = warpgroup(); index == 0) {
    release_registers<Block::Shape::kRegisters.producer>();
    if (threadIdx.x == 0) block.produce(p, maps, schedule);
  } else {
    acquire_registers<Block::Shape::kRegisters.consumer>();
    block.consume(p, maps, schedule, index - 1);
  }
}

// Whether a causal mask or a window hides later keys.
bool has_diagonal(const Problem& p) { return p.after < p.max_seqlen_k; }

template <class Block>
void launch(const Problem& p) {
  const int multiprocessors = hipext::device_limits(p.device).multiprocessors;
  Schedule schedule{ceil_div(p.max_seqlen_q, Block::kRows), 0, 1, 0};
  schedule.tasks = grid_size(int64_t{schedule.row_blocks} * p.q.heads * p.sequences);
  // Packed sequences differ in length, so each of their tasks gets a block, and the GPU balances them.
  const bool persistent = !p.cu_seqlens_q;
  int count = schedule.tasks;
  if (persistent) {
    const int spare_rows = schedule.row_blocks * Block::kRows - p.max_seqlen_q;
    schedule.leading_rows = spare_rows / kWgmmaRows * kWgmmaRows;
    if (has_diagonal(p) && schedule.tasks > multiprocessors) schedule.tasks_in_a_row = 2;
    count = min(multiprocessors, ceil_div(schedule.tasks, schedule.tasks_in_a_row));
  }
  const TensorMaps maps{tensor_map(p, p.q, Block::kRows), tensor_map(p, p.k, Block::kKeys),
                        tensor_map(p, p.v, Block::kKeys), tensor_map(p, p.out, 16)};
  hipext::launch("attention", forward_kernel<Block>, p.device, {grid_size(count), Block::kThreads, sizeof(Block)}, maps,
                 p, schedule);
}

// Three consumers keep the tensor cores busier. Two waste fewer rows past a sequence's end or along a causal mask, and
// make more tasks for a GPU that would not be full.
bool prefers_three_consumers(const Problem& p) {
  const int multiprocessors = hipext::device_limits(p.device).multiprocessors;
  const auto work = [&](int consumers) {
    const int rows = kWgmmaRows * consumers;
    const int64_t tasks = int64_t{ceil_div(p.max_seqlen_q, rows)} * p.q.heads * p.sequences;
    // Along a diagonal, a taller task computes more scores that are then masked.
    const double keys = has_diagonal(p) ? p.max_seqlen_k + 2.0 * rows : p.max_seqlen_k;
    return keys * rows * ceil_div(tasks, multiprocessors);
  };
  return work(3) < kGainOfThreeConsumers * work(2);
}

}  // namespace

void hopper_forward(const Problem& p) {
  with_head_type<64, kMaxHopperHead>(p, [&](auto type, auto size) {
    constexpr int kHead = decltype(size)::value;
    if constexpr (kHead == 64) {
      if (prefers_three_consumers(p)) return launch<Block<decltype(type), kHead, 3>>(p);
    }
    launch<Block<decltype(type), kHead, 2>>(p);
  });
}

}  // namespace kernels::attention
