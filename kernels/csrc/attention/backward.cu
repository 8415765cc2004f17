// The portable backward pass. A block keeps the gradients of some keys and values in registers, goes through their
// queries, and adds to those queries' gradients in global memory.
//
// Scores are computed transposed, with keys for rows. The weights and their gradients are then left operands as they
// are, and only the product for the queries goes through shared memory, one step later.
#include "attention/rows.cuh"
#include "attention/scores.cuh"

namespace kernels::attention {
namespace {

template <class T, int Head, int Waves, int KeyTiles, int QueryTiles, bool ValuesInRegisters>
struct Block {
  static constexpr int kWaves = Waves, kKeys = 16 * KeyTiles * Waves, kQueries = 16 * QueryTiles,
                       kHeadTiles = Head / 16;
  static constexpr int kOwnColumnTiles = kHeadTiles / Waves;
  static_assert(kHeadTiles % Waves == 0 && kRowPadding % kQueries == 0);

  tile::Matrix<T, kKeys, Head> keys_and_values[ValuesInRegisters ? 1 : 2];
  struct {
    tile::Matrix<T, kQueries, Head> q, d_out;
    float lse[kQueries], delta[kQueries];
  } stages[2];
  tile::Matrix<T, kKeys, kQueries> d_scores[2];

  DEVICE void run(const Problem& p, const Backward& d, int sequence, int head, int first_key, float* q_sums) {
    const Sequence s(p, sequence);
    auto &k = keys_and_values[0], &v = keys_and_values[!ValuesInRegisters];
    const int own_tile = wave() * KeyTiles;
    const int64_t work_row = s.work_row(p, d, sequence, head);
    Span steps = s.queries_of(p, first_key, lesser(first_key + kKeys, s.keys) - 1);
    steps = Span{steps.first, lesser(steps.end, s.queries)}.in_blocks_of(kQueries);
    const Span unmasked = s.queries_of(p, first_key + kKeys - 1, first_key);

    const auto fetch_keys = [&](auto& to, const Heads& from) {
      const T* first = head_at<T>(from, s.k_batch, s.k_start + first_key, head / (p.q.heads / p.k.heads));
      start_rows<Waves>(to, p.head_size, first, from.row_stride, s.keys - first_key);
    };
    const auto fetch_queries = [&](int step) {
      auto& stage = stages[step & 1];
      const int first = step * kQueries;
      const auto fetch = [&](auto& to, const Heads& from) {
        start_rows<Waves>(to, p.head_size, head_at<T>(from, s.q_batch, s.q_start + first, head), from.row_stride,
                          s.queries - first);
      };
      fetch(stage.q, p.q);
      fetch(stage.d_out, d.out);
      if (const int i = 4 * threadIdx.x; i < kQueries) {
        start_copy(stage.lse + i, d.lse + work_row + first + i);
        start_copy(stage.delta + i, d.delta + work_row + first + i);
      }
      end_batch();
    };
    const auto add_query_gradients = [&](int step) {
      Sum sums[QueryTiles][kOwnColumnTiles];
      UNROLL for (int depth = 0; depth < kKeys / 16; ++depth) {
        tile::Left<T> gradients[QueryTiles];
        UNROLL for (int i = 0; i < QueryTiles; ++i) gradients[i] = d_scores[step & 1].transposed(i, depth);
        UNROLL for (int j = 0; j < kOwnColumnTiles; ++j) {
          const tile::Right<T> keys = k.transposed(wave() * kOwnColumnTiles + j, depth);
          UNROLL for (int i = 0; i < QueryTiles; ++i) multiply(sums[i][j], gradients[i], keys);
        }
      }
      UNROLL for (int i = 0; i < QueryTiles; ++i) {
        UNROLL for (int j = 0; j < kOwnColumnTiles; ++j) {
          add_to_q_sums<Head>(q_sums, work_row + step * kQueries + 16 * i, wave() * kOwnColumnTiles + j, sums[i][j]);
        }
      }
    };

    tile::Left<T> held_values[KeyTiles][kHeadTiles];
    __syncthreads();
    fetch_keys(v, p.v);
    if constexpr (ValuesInRegisters) {
      end_batch();
      await_batches();
      __syncthreads();
      UNROLL for (int i = 0; i < KeyTiles; ++i) {
        UNROLL for (int j = 0; j < kHeadTiles; ++j) held_values[i][j] = v.at(own_tile + i, j);
      }
      __syncthreads();
    }
    fetch_keys(k, p.k);
    end_batch();
    if (steps.first < steps.end) fetch_queries(steps.first);

    const float factor = exponent_factor(p);
    Sum d_k[KeyTiles][kHeadTiles], d_v[KeyTiles][kHeadTiles];
    for (int step = steps.first;; ++step) {
      await_batches();
      __syncthreads();
      if (step + 1 < steps.end) fetch_queries(step + 1);
      if (step > steps.first) add_query_gradients(step - 1);
      if (step >= steps.end) break;
      const auto& stage = stages[step & 1];

      // The gradients start at −delta.
      Sum scores[KeyTiles][QueryTiles], gradients[KeyTiles][QueryTiles];
      UNROLL for (int j = 0; j < QueryTiles; ++j) {
        for_each_column(stage.delta + 16 * j, [&](int e, float delta) {
          UNROLL for (int i = 0; i < KeyTiles; ++i) gradients[i][j][e] = -delta;
        });
      }
      UNROLL for (int depth = 0; depth < kHeadTiles; ++depth) {
        tile::Left<T> keys[KeyTiles], values[KeyTiles];
        UNROLL for (int i = 0; i < KeyTiles; ++i) {
          keys[i] = k.at(own_tile + i, depth);
          if constexpr (ValuesInRegisters) {
            values[i] = held_values[i][depth];
          } else {
            values[i] = v.at(own_tile + i, depth);
          }
        }
        UNROLL for (int j = 0; j < QueryTiles; ++j) {
          const tile::Right<T> queries = stage.q.at(j, depth), d_out = stage.d_out.at(j, depth);
          UNROLL for (int i = 0; i < KeyTiles; ++i) {
            multiply(scores[i][j], keys[i], queries);
            multiply(gradients[i][j], values[i], d_out);
          }
        }
      }

      const int own_key = first_key + 16 * own_tile, first_query = step * kQueries;
      if (!is_plain(p)) {
        const float slope = slope_of(p, sequence, head);
        UNROLL for (int i = 0; i < KeyTiles; ++i) {
          UNROLL for (int j = 0; j < QueryTiles; ++j) {
            UNROLL for (int e = 0; e < Sum::kSize; ++e) {
              const int distance = own_key + 16 * i + Sum::row(e) - s.place(first_query + 16 * j + Sum::column(e));
              const Finished finished(p, scores[i][j][e], slope, distance);
              scores[i][j][e] = finished.score;
              gradients[i][j][e] *= finished.derivative;
            }
          }
        }
      }
      if (!unmasked.holds(first_query, kQueries)) {
        UNROLL for (int i = 0; i < KeyTiles; ++i) {
          mask(scores[i], first_query,
               [&](int row) { return s.queries_of(p, own_key + 16 * i + row, own_key + 16 * i + row); });
        }
      }
      UNROLL for (int depth = 0; depth < QueryTiles; ++depth) {
        for_each_column(stage.lse + 16 * depth, [&](int e, float lse) {
          UNROLL for (int i = 0; i < KeyTiles; ++i) {
            scores[i][depth][e] = quick_exp2(scores[i][depth][e] * factor - lse);
            gradients[i][depth][e] *= scores[i][depth][e];
          }
        });
        tile::Left<T> weights[KeyTiles], d_score[KeyTiles];
        UNROLL for (int i = 0; i < KeyTiles; ++i) {
          weights[i] = tile::rounded<T>(scores[i][depth]);
          d_score[i] = tile::rounded<T>(gradients[i][depth]);
          d_scores[step & 1].put(gradients[i][depth], own_tile + i, depth);
        }
        UNROLL for (int j = 0; j < kHeadTiles; ++j) {
          const tile::Right<T> d_out = stage.d_out.transposed(j, depth), queries = stage.q.transposed(j, depth);
          UNROLL for (int i = 0; i < KeyTiles; ++i) {
            multiply(d_v[i][j], weights[i], d_out);
            multiply(d_k[i][j], d_score[i], queries);
          }
        }
      }
    }

    __syncthreads();
    UNROLL for (int i = 0; i < KeyTiles; ++i) {
      const auto write = [&](const Sum(&sums)[kHeadTiles], const Heads& to) {
        write_rows(sums, k, own_tile + i, p.head_size, [&](int row) {
          const int key = first_key + 16 * (own_tile + i) + row;
          return key < s.keys ? head_at<T>(to, s.k_batch, s.k_start + key, head) : nullptr;
        });
      };
      scale(d_k[i], p.scale);
      write(d_k[i], d.k);
      write(d_v[i], d.v);
    }
  }
};

template <class Block>
__global__ void __launch_bounds__(Block::kWaves* wave_size)
    backward_kernel(const Problem p, const Backward d, int across) {
  const int own = blockIdx.x % across, head = blockIdx.x / across % p.q.heads,
            sequence = blockIdx.x / across / p.q.heads;
  float* q_sums = d.q_sums + (d.deterministic ? own * p.q.heads * d.padded_rows * (16 * Block::kHeadTiles) : 0);
  for (int key = own * Block::kKeys; key < Sequence(p, sequence).keys; key += across * Block::kKeys) {
    shared<Block>().run(p, d, sequence, head, key, q_sums);
  }
}

}  // namespace

void backward(const Problem& p, const Backward& d) {
  with_head_type<128>(p, [&](auto type, auto size) {
    using T = decltype(type);
    constexpr int kHead = decltype(size)::value;
    using Roomy = std::conditional_t<kHead == 64, Block<T, kHead, 4, 2, 2, false>, Block<T, kHead, 8, 1, 2, true>>;
    using Chosen = std::conditional_t<kRoomy, Roomy, Block<T, kHead, 4, 1, 128 / kHead, false>>;
    static_assert(sizeof(Chosen) <= kSharedBytes);
    const int across = d.deterministic ? d.copies : ceil_div(p.most_keys, Chosen::kKeys);
    hipext::launch("attention_backward", backward_kernel<Chosen>, p.device,
                   {blocks(int64_t{across} * p.q.heads * p.sequences),
                    Chosen::kWaves * hipext::device_limits(p.device).wave_size, sizeof(Chosen)},
                   p, d, across);
  });
}

}  // namespace kernels::attention
