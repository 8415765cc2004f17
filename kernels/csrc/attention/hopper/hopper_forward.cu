// The forward pass on Hopper. One thread keeps the copy engine busy, and each other group of warps takes 64 queries.
//
// Two things hide the exponentials. A group computes them for one block of keys while its product with the block
// before still runs. And the groups take turns at starting products, so that they do not all want the same unit.
#include "attention/hopper/tensor_map.cuh"

namespace kernels::attention {
namespace {

constexpr double kGainOfThreeGroups = 1.14;  // Measured on long sequences with heads of 64.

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

  // That spares shared memory's bandwidth, but three groups have too few.
  static constexpr bool kQueriesInRegisters = Groups == 2;

  Swizzled<T, kRows, Head> q, out;
  Swizzled<T, kKeys, Head> k[Stages], v[Stages];
  Ring<1> q_ring;
  Ring<Stages> k_ring, v_ring;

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
    }
  };

  DEVICE void feed(const Problem& p, const Maps& maps, const Schedule& schedule) {
    unsigned q_turn = 0, turn = 0;
    for (int index = schedule.first(); index < schedule.tasks; index = schedule.after(index)) {
      const Task task(p, schedule, index);
      const Sequence& s = task.s;
      if (task.top >= s.queries || task.steps.first == task.steps.end) continue;
      q.start_load(maps.q, corner(p, p.q, s.q_batch, s.q_start, s.queries, task.top, task.head),
                   q_ring.claim(q_turn++, sizeof q));
      const int k_head = task.head / (p.q.heads / p.k.heads);
      const auto keys_at = [&](int step) { return corner(p, p.k, s.k_batch, s.k_start, s.keys, step * kKeys, k_head); };
      // In the order of their use: keys run one step ahead of values.
      k[turn % Stages].start_load(maps.k, keys_at(task.steps.first), k_ring.claim(turn, sizeof k[0]));
      for (int step = task.steps.first; step < task.steps.end; ++step, ++turn) {
        if (step + 1 < task.steps.end)
          k[(turn + 1) % Stages].start_load(maps.k, keys_at(step + 1), k_ring.claim(turn + 1, sizeof k[0]));
        v[turn % Stages].start_load(maps.v, keys_at(step), v_ring.claim(turn, sizeof v[0]));
      }
    }
  }

  DEVICE void work(const Problem& p, const Maps& maps, const Schedule& schedule, int group) {
    const int own_row = 64 * group + 16 * (wave() % 4);
    const float factor = p.scale * kLog2E;
    const auto await_turn = [&] { meet(1 + group, 2 * kGroupThreads); };
    const auto end_turn = [&] { pass(1 + (group + 1) % Groups, 2 * kGroupThreads); };
    if (group == Groups - 1) end_turn();

    unsigned q_turn = 0, turn = 0;
    for (int index = schedule.first(); index < schedule.tasks; index = schedule.after(index)) {
      const Task task(p, schedule, index);
      const Sequence& s = task.s;
      if (task.top >= s.queries) continue;
      const int first_query = task.top + own_row;
      const Span unmasked = s.keys_of(p, task.top + 64 * group + 63, task.top + 64 * group);
      Sum sums[kHeadTiles];
      RunningSoftmax softmax;

      if (task.steps.first < task.steps.end) {
        tile::Left<T> queries[kHeadTiles] = {}, weights[kKeyTiles] = {};
        Sum scores[kKeyTiles];
        const auto query_operand = [&](int depth) {
          if constexpr (kQueriesInRegisters) {
            return queries[depth];
          } else {
            return q.rows_from(64 * group, depth);
          }
        };
        const auto start_scores = [&] {
          const auto& keys = k[turn % Stages];
          start_products<false, T, kHeadTiles>(scores, query_operand,
                                               [&](int depth) { return keys.rows_from(0, depth); });
        };
        const auto start_sums = [&] {
          const auto& values = v[(turn - 1) % Stages];
          v_ring.await(turn - 1);
          start_products<true, T, kKeyTiles>(
              sums, [&](int depth) { return weights[depth]; },
              [&](int depth) { return values.columns_from(0, depth); });
        };
        const auto absorb = [&](int step) {
          k_ring.release(turn);
          if (step == (kQueriesInRegisters ? task.steps.first : task.steps.end - 1)) q_ring.release(q_turn++);
          if (!unmasked.holds(step * kKeys, kKeys)) {
            mask(scores, step * kKeys, [&](int row) { return s.keys_of(p, first_query + row, first_query + row); });
          }
          return softmax.absorb(scores, factor);
        };
        const auto round_weights = [&] {
          UNROLL for (int j = 0; j < kKeyTiles; ++j) weights[j] = tile::rounded<T>(scores[j]);
          ++turn;
        };

        q_ring.await(q_turn);
        UNROLL for (int j = 0; j < kHeadTiles * kQueriesInRegisters; ++j) queries[j] = q.get(own_row, j);
        k_ring.await(turn);
        start_scores();
        settle<0>(scores);
        RowValues correction = absorb(task.steps.first);
        round_weights();
        NO_UNROLL for (int step = task.steps.first + 1; step < task.steps.end; ++step) {
          k_ring.await(turn);
          await_turn();
          start_scores();
          RunningSoftmax::scale_rows(sums, correction);
          start_sums();
          end_turn();
          settle<1>(scores);
          correction = absorb(step);
          pin(scores);
          settle<0>(sums);
          v_ring.release(turn - 1);
          round_weights();
        }
        RunningSoftmax::scale_rows(sums, correction);
        start_sums();
        settle<0>(sums);
        v_ring.release(turn - 1);
      }

      if (first_query < 0) continue;
      const RowValues lse = softmax.finish(sums);
      out.store_through(own_row, sums, maps.out,
                        corner(p, p.out, s.q_batch, s.q_start, s.queries, first_query, task.head));
      UNROLL for (int slot = 0; slot < Sum::kRows; ++slot) {
        const int query = first_query + Sum::row_of_slot(slot);
        if (Sum::column(0) == 0 && query < s.queries) p.lse[s.lse_at(p, task.head, query)] = lse[slot];
      }
    }
    out.finish_stores();
  }
};

template <class Block>
__global__ void __launch_bounds__((Block::kGroups + 1) * kGroupThreads, 1)
    forward_kernel(const __grid_constant__ Maps maps, const Problem p, const Schedule schedule) {
  Block& block = shared<Block>();
  if (threadIdx.x == 0) {
    block.q_ring.init(4 * Block::kGroups);
    block.k_ring.init(4 * Block::kGroups);
    block.v_ring.init(4 * Block::kGroups);
    publish();
  }
  __syncthreads();
  if (const int group = warp_group(); group == 0) {
    keep_registers<Block::kGroups == 2 ? 40 : 32>();
    if (threadIdx.x == 0) block.feed(p, maps, schedule);
  } else {
    keep_registers<Block::kGroups == 2 ? 232 : 160>();
    block.work(p, maps, schedule, group - 1);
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
                 {blocks(count), (Block::kGroups + 1) * kGroupThreads, sizeof(Block)}, maps, p, schedule);
}

// Three groups keep the matrix cores busier. Two waste fewer rows past a sequence's end or along a causal mask, and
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
