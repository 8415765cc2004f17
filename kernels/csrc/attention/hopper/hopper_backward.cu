// The backward pass on Hopper, by the method of attention/backward.cu. A producer thread loads by TMA, and each of two
// consumer warpgroups keeps the gradients of 64 keys and values in registers.
#include "attention/backward.cuh"
#include "attention/hopper/shapes.cuh"
#include "attention/hopper/tensor_map.cuh"

namespace kernels::attention {
namespace {

struct TensorMaps {
  CUtensorMap q, k, v, d_out, d_k, d_v;
};

// A block's shared memory, and its work.
template <class T, int Head>
struct Block {
  using Shape = HopperBackwardShape<Head>;
  static constexpr int kConsumers = Shape::kConsumers, kThreads = (1 + kConsumers) * kWarpgroupThreads;
  static constexpr int kKeys = kWgmmaRows * kConsumers, kQueries = Shape::kQueries, kStages = Shape::kStages;
  static constexpr int kHeadTiles = Head / 16, kQueryTiles = kQueries / 16;
  static_assert(kRowPadding % kQueries == 0);

  SwizzledMatrix<T, kKeys, Head> k, v;
  SwizzledMatrix<T, kQueries, Head> q[kStages], d_out[kStages];
  SwizzledMatrix<T, kKeys, kQueries> d_scores[2];  // Double-buffered, so that a step needs only one barrier.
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
      const Span queries = s.queries_of(p, first_key, min(first_key + kKeys, s.keys) - 1);
      steps = Span{queries.first, min(queries.end, s.queries)}.in_blocks_of(kQueries);
    }

    DEVICE TmaCoordinates keys(const Problem& p, int row, int of_head) const {
      return tma_coordinates(p, p.k, s.k_batch, s.k_start, s.keys, first_key + row, of_head);
    }
  };

  static DEVICE void sync_consumers() { barrier_sync(kFirstNamedBarrier, kConsumers * kWarpgroupThreads); }

  DEVICE void produce(const Problem& p, const BackwardProblem& d, const TensorMaps& maps, const Task& task) {
    const Sequence& s = task.s;
    const TmaCoordinates keys = task.keys(p, 0, task.head / (p.q.heads / p.k.heads));
    Mbarrier& keys_done = key_pipeline.producer_acquire(0, sizeof k + sizeof v);
    k.tma_load(maps.k, keys, keys_done);
    v.tma_load(maps.v, keys, keys_done);
    const int64_t work_row = s.work_row(p, d, task.sequence, task.head);
    for (int step = task.steps.first; step < task.steps.end; ++step) {
      const unsigned load = step - task.steps.first, stage = load % kStages;
      const TmaCoordinates queries =
          tma_coordinates(p, p.q, s.q_batch, s.q_start, s.queries, step * kQueries, task.head);
      Mbarrier& done = query_pipeline.producer_acquire(load, 2 * (sizeof q[0] + sizeof lse[0]));
      q[stage].tma_load(maps.q, queries, done);
      d_out[stage].tma_load(maps.d_out, queries, done);
      tma_bulk_load(lse[stage], d.lse + work_row + step * kQueries, sizeof lse[0], done);
      tma_bulk_load(delta[stage], d.delta + work_row + step * kQueries, sizeof delta[0], done);
    }
  }

  DEVICE void consume(const Problem& p, const BackwardProblem& d, const TensorMaps& maps, const Task& task,
                      int consumer) {
    const Sequence& s = task.s;
    const int own_row = kWgmmaRows * consumer + 16 * (wave() % kWarpgroupWarps), own_key = task.first_key + own_row;
    // For dQ, the consumers split the queries of small heads, and the columns of large ones.
    const int query_slab = Head == 64 ? consumer : 0, column_slab = Head == 64 ? 0 : consumer;
    const int first_key = task.first_key + kWgmmaRows * consumer, last_key = first_key + (kWgmmaRows - 1);
    const Span unmasked = s.queries_of(p, last_key, first_key);
    const int64_t work_row =
        s.work_row(p, d, task.sequence, task.head) + kWgmmaRows * query_slab + 16 * (wave() % kWarpgroupWarps);
    const float factor = p.scale * kLog2E;
    Accumulator d_k[kHeadTiles], d_v[kHeadTiles];
    key_pipeline.consumer_wait(0);

    NO_UNROLL for (int step = task.steps.first; step < task.steps.end; ++step) {
      const unsigned load = step - task.steps.first, stage = load % kStages;
      auto& d_score = d_scores[load % 2];
      Accumulator scores[kQueryTiles], gradients[kQueryTiles], d_q[4];
      tile::LeftFragment<T> weights[kQueryTiles], own_d_score[kQueryTiles];
      query_pipeline.consumer_wait(load);
      // Sᵀ = K · Qᵀ and dPᵀ = V · dOᵀ. The exponentials overlap the second.
      wgmma_batch<false, T, kHeadTiles>(
          scores, [&](int depth) { return k.rows_from(kWgmmaRows * consumer, depth); },
          [&](int depth) { return q[stage].rows_from(0, depth); });
      wgmma_batch<false, T, kHeadTiles>(
          gradients, [&](int depth) { return v.rows_from(kWgmmaRows * consumer, depth); },
          [&](int depth) { return d_out[stage].rows_from(0, depth); });
      wgmma_wait<1>(scores);
      if (!unmasked.holds(step * kQueries, kQueries)) {
        mask(scores, step * kQueries, [&](int row) { return s.queries_of(p, own_key + row, own_key + row); });
      }
      UNROLL for (int j = 0; j < kQueryTiles; ++j) {
        for_each_column(lse[stage] + 16 * j,
                        [&](int e, float lse) { scores[j][e] = fast_exp2(scores[j][e] * factor - lse); });
      }
      fence_registers(scores);
      wgmma_wait<0>(gradients);
      UNROLL for (int j = 0; j < kQueryTiles; ++j) {
        for_each_column(delta[stage] + 16 * j,
                        [&](int e, float delta) { gradients[j][e] = scores[j][e] * (gradients[j][e] - delta); });
        weights[j] = tile::to_fragment<T>(scores[j]);
        own_d_score[j] = tile::to_fragment<T>(gradients[j]);
      }
      // dV += Pᵀ · dO, while dS goes to shared memory.
      wgmma_batch<true, T, kQueryTiles>(
          d_v, [&](int depth) { return weights[depth]; },
          [&](int depth) { return d_out[stage].columns_from(0, depth); });
      UNROLL for (int j = 0; j < kQueryTiles; ++j) d_score.put(own_row, j, own_d_score[j]);
      fence_async_proxy();
      sync_consumers();
      // dQ = dS · K, and dK += dSᵀ · Q. The atomic additions overlap the second.
      wgmma_batch<false, T, kKeys / 16>(
          d_q, [&](int depth) { return d_score.columns_from(query_slab, depth); },
          [&](int depth) { return k.columns_from(column_slab, depth); });
      wgmma_batch<true, T, kQueryTiles>(
          d_k, [&](int depth) { return own_d_score[depth]; },
          [&](int depth) { return q[stage].columns_from(0, depth); });
      wgmma_wait<1>(d_v, d_q);
      UNROLL for (int j = 0; j < 4; ++j) {
        add_to_dq<Head>(d.dq_accumulator, work_row + step * kQueries, 4 * column_slab + j, d_q[j]);
      }
      wgmma_wait<0>(d_k);
      query_pipeline.consumer_release(load);
    }

    v.tma_store(own_row, d_v, maps.d_v, task.keys(p, own_row, task.head));
    scale(d_k, p.scale);
    sync_consumers();  // The other consumer's last product for dQ reads these keys.
    k.tma_store(own_row, d_k, maps.d_k, task.keys(p, own_row, task.head));
    k.wait_tma_stores();
  }
};

template <class Block>
__global__ void __launch_bounds__(Block::kThreads, 1)
    backward_kernel(const __grid_constant__ TensorMaps maps, const Problem p, const BackwardProblem d, int across) {
  Block& block = dynamic_shared<Block>();
  const typename Block::Task task(p, across);
  if (task.first_key >= task.s.keys) return;
  if (threadIdx.x == 0) {
    block.key_pipeline.init(kWarpgroupWarps * Block::kConsumers);
    block.query_pipeline.init(kWarpgroupWarps * Block::kConsumers);
    fence_async_proxy();
  }
  __syncthreads();
  if (const int index = warpgroup(); index == 0) {
    release_registers<Block::Shape::kRegisters.producer>();
    if (threadIdx.x == 0) block.produce(p, d, maps, task);
  } else {
    acquire_registers<Block::Shape::kRegisters.consumer>();
    block.consume(p, d, maps, task, index - 1);
  }
}

}  // namespace

void hopper_backward(const Problem& p, const BackwardProblem& d) {
  with_head_type<64, kMaxHopperHead>(p, [&](auto type, auto size) {
    using Chosen = Block<decltype(type), decltype(size)::value>;
    const TensorMaps maps{tensor_map(p, p.q, Chosen::kQueries),
                          tensor_map(p, p.k, Chosen::kKeys),
                          tensor_map(p, p.v, Chosen::kKeys),
                          tensor_map(p, d.out, Chosen::kQueries),
                          tensor_map(p, d.k, 16),
                          tensor_map(p, d.v, 16)};
    const int across = ceil_div(p.max_seqlen_k, Chosen::kKeys);
    hipext::launch("attention_backward", backward_kernel<Chosen>, p.device,
                   {grid_size(int64_t{across} * p.q.heads * p.sequences), Chosen::kThreads, sizeof(Chosen)}, maps, p, d,
                   across);
  });
}

}  // namespace kernels::attention
