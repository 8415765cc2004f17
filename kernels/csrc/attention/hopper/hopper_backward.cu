// The backward pass on Hopper: the portable one's plan, with 64 keys for each of two warpgroups.
#include "attention/hopper/tensor_map.cuh"

namespace kernels::attention {
namespace {

struct Maps {
  CUtensorMap q, k, v, d_out, d_k, d_v;
};

template <class T, int Head>
struct Block {
  // Each group then has 64 × 64 of the queries' gradients.
  static constexpr int kKeys = 128, kQueries = 2 * 64 * 64 / Head, kStages = 3;
  static constexpr int kHeadTiles = Head / 16, kQueryTiles = kQueries / 16;
  static_assert(kRowPadding % kQueries == 0);

  Swizzled<T, kKeys, Head> k, v;
  Swizzled<T, kQueries, Head> q[kStages], d_out[kStages];
  Swizzled<T, kKeys, kQueries> d_scores[2];
  float lse[kStages][kQueries], delta[kStages][kQueries];
  Pipeline<1> key_pipeline;
  Pipeline<kStages> query_pipeline;

  struct Task {
    int first_key, head, sequence;
    Sequence s;
    Span steps;

    DEVICE Task(const Problem& p, unsigned across)
        : first_key(blockIdx.x % across * kKeys),
          head(blockIdx.x / across % p.q.heads),
          sequence(blockIdx.x / across / p.q.heads),
          s(p, sequence) {
      const Span queries = s.queries_of(p, first_key, lesser(first_key + kKeys, s.keys) - 1);
      steps = Span{queries.first, lesser(queries.end, s.queries)}.in_blocks_of(kQueries);
    }

    DEVICE Corner keys(const Problem& p, int row, int of_head) const {
      return corner(p, p.k, s.k_batch, s.k_start, s.keys, first_key + row, of_head);
    }
  };

  DEVICE void produce(const Problem& p, const Backward& d, const Maps& maps, const Task& task) {
    const Sequence& s = task.s;
    const Corner keys = task.keys(p, 0, task.head / (p.q.heads / p.k.heads));
    Barrier& keys_done = key_pipeline.producer_acquire(0, sizeof k + sizeof v);
    k.tma_load(maps.k, keys, keys_done);
    v.tma_load(maps.v, keys, keys_done);
    const int64_t work_row = s.work_row(p, d, task.sequence, task.head);
    for (int step = task.steps.first; step < task.steps.end; ++step) {
      const unsigned turn = step - task.steps.first, stage = turn % kStages;
      const Corner queries = corner(p, p.q, s.q_batch, s.q_start, s.queries, step * kQueries, task.head);
      Barrier& done = query_pipeline.producer_acquire(turn, 2 * (sizeof q[0] + sizeof lse[0]));
      q[stage].tma_load(maps.q, queries, done);
      d_out[stage].tma_load(maps.d_out, queries, done);
      start_bulk_copy(lse[stage], d.lse + work_row + step * kQueries, sizeof lse[0], done);
      start_bulk_copy(delta[stage], d.delta + work_row + step * kQueries, sizeof delta[0], done);
    }
  }

  DEVICE void consume(const Problem& p, const Backward& d, const Maps& maps, const Task& task, int group) {
    const Sequence& s = task.s;
    const int own_row = 64 * group + 16 * (wave() % 4), own_key = task.first_key + own_row;
    const int query_slab = Head == 64 ? group : 0, column_slab = Head == 64 ? 0 : group;
    const Span unmasked = s.queries_of(p, task.first_key + 64 * group + 63, task.first_key + 64 * group);
    const int64_t work_row = s.work_row(p, d, task.sequence, task.head) + 64 * query_slab + 16 * (wave() % 4);
    const float factor = p.scale * kLog2E;
    Accumulator d_k[kHeadTiles], d_v[kHeadTiles];
    key_pipeline.consumer_wait(0);

    NO_UNROLL for (int step = task.steps.first; step < task.steps.end; ++step) {
      const unsigned turn = step - task.steps.first, stage = turn % kStages;
      auto& d_score = d_scores[turn % 2];
      Accumulator scores[kQueryTiles], gradients[kQueryTiles], d_q[4];
      tile::Left<T> weights[kQueryTiles], own_d_score[kQueryTiles];
      query_pipeline.consumer_wait(turn);
      wgmma_batch<false, T, kHeadTiles>(
          scores, [&](int depth) { return k.rows_from(64 * group, depth); },
          [&](int depth) { return q[stage].rows_from(0, depth); });
      wgmma_batch<false, T, kHeadTiles>(
          gradients, [&](int depth) { return v.rows_from(64 * group, depth); },
          [&](int depth) { return d_out[stage].rows_from(0, depth); });
      wgmma_wait<1>(scores);
      if (!unmasked.holds(step * kQueries, kQueries)) {
        mask(scores, step * kQueries, [&](int row) { return s.queries_of(p, own_key + row, own_key + row); });
      }
      UNROLL for (int j = 0; j < kQueryTiles; ++j) {
        for_each_column(lse[stage] + 16 * j,
                        [&](int e, float lse) { scores[j][e] = quick_exp2(scores[j][e] * factor - lse); });
      }
      fence_registers(scores);
      wgmma_wait<0>(gradients);
      UNROLL for (int j = 0; j < kQueryTiles; ++j) {
        for_each_column(delta[stage] + 16 * j,
                        [&](int e, float delta) { gradients[j][e] = scores[j][e] * (gradients[j][e] - delta); });
        weights[j] = tile::rounded<T>(scores[j]);
        own_d_score[j] = tile::rounded<T>(gradients[j]);
      }
      wgmma_batch<true, T, kQueryTiles>(
          d_v, [&](int depth) { return weights[depth]; },
          [&](int depth) { return d_out[stage].columns_from(0, depth); });
      UNROLL for (int j = 0; j < kQueryTiles; ++j) d_score.put(own_row, j, own_d_score[j]);
      fence_async_proxy();
      barrier_sync(1, 2 * kWarpgroupThreads);
      wgmma_batch<false, T, kKeys / 16>(
          d_q, [&](int depth) { return d_score.columns_from(query_slab, depth); },
          [&](int depth) { return k.columns_from(column_slab, depth); });
      wgmma_batch<true, T, kQueryTiles>(
          d_k, [&](int depth) { return own_d_score[depth]; },
          [&](int depth) { return q[stage].columns_from(0, depth); });
      wgmma_wait<1>(d_v, d_q);
      UNROLL for (int j = 0; j < 4; ++j) {
        add_to_q_sums<Head>(d.q_sums, work_row + step * kQueries, 4 * column_slab + j, d_q[j]);
      }
      wgmma_wait<0>(d_k);
      query_pipeline.consumer_release(turn);
    }

    v.tma_store(own_row, d_v, maps.d_v, task.keys(p, own_row, task.head));
    scale(d_k, p.scale);
    barrier_sync(1, 2 * kWarpgroupThreads);
    k.tma_store(own_row, d_k, maps.d_k, task.keys(p, own_row, task.head));
    k.finish_stores();
  }
};

template <class Block>
__global__ void __launch_bounds__(3 * kWarpgroupThreads, 1)
    backward_kernel(const __grid_constant__ Maps maps, const Problem p, const Backward d, int across) {
  Block& block = shared<Block>();
  const typename Block::Task task(p, across);
  if (task.first_key >= task.s.keys) return;
  if (threadIdx.x == 0) {
    block.key_pipeline.init(8);
    block.query_pipeline.init(8);
    fence_async_proxy();
  }
  __syncthreads();
  if (const int group = warpgroup(); group == 0) {
    set_max_registers<24>();
    if (threadIdx.x == 0) block.produce(p, d, maps, task);
  } else {
    set_max_registers<240>();
    block.consume(p, d, maps, task, group - 1);
  }
}

}  // namespace

void hopper_backward(const Problem& p, const Backward& d) {
  with_head_type<128>(p, [&](auto type, auto size) {
    using Chosen = Block<decltype(type), decltype(size)::value>;
    const Maps maps{tensor_map(p, p.q, Chosen::kQueries),
                    tensor_map(p, p.k, Chosen::kKeys),
                    tensor_map(p, p.v, Chosen::kKeys),
                    tensor_map(p, d.out, Chosen::kQueries),
                    tensor_map(p, d.k, 16),
                    tensor_map(p, d.v, 16)};
    const int across = ceil_div(p.most_keys, Chosen::kKeys);
    hipext::launch("attention_backward", backward_kernel<Chosen>, p.device,
                   {blocks(int64_t{across} * p.q.heads * p.sequences), 3 * kWarpgroupThreads, sizeof(Chosen)}, maps, p,
                   d, across);
  });
}

}  // namespace kernels::attention
