// The portable forward pass. A block takes some rows of queries through all their keys, and never stores the scores.
//
// The query heads that share a key head are interleaved as rows, so that even one token fills a part of a tile and the
// keys are read once. For a few rows, the block is several teams of one wave that share out the keys.
#pragma once

#include "attention/rows.cuh"
#include "attention/scores.cuh"

namespace kernels::attention {

template <class T, int Head, int Waves, int RowTiles, int KeyTiles, int Teams = 1>
struct Forward {
  static_assert(Teams == 1 || Waves * RowTiles == 1);
  static constexpr int kTeams = Teams;
  static constexpr int kWaves = Waves * Teams, kRows = 16 * RowTiles * Waves, kKeys = 16 * KeyTiles,
                       kHeadTiles = Head / 16;

  tile::Matrix<T, kRows, Head> q;
  tile::Matrix<T, kKeys, Head> k, v;

  static __host__ __device__ int row_blocks(const Problem& p) {
    return ceil_div(int64_t{p.most_queries} * (p.q.heads / p.k.heads), kRows);
  }

  static DEVICE void await_team() {
    await_batches();
    Waves == 1 ? hipext::wave_sync() : __syncthreads();
  }

  // The first team gets all the teams' results.
  DEVICE void gather(Sum (&out)[kHeadTiles], RunningSoftmax& softmax, float factor) {
    struct alignas(16) Result {
      Sum out[kHeadTiles];
      RunningSoftmax softmax;
    };
    static_assert(sizeof(Result) * wave_size <= sizeof *this);
    hipext::wave_sync();
    Result& own = reinterpret_cast<Result*>(this)[lane()];
    UNROLL for (int j = 0; j < kHeadTiles; ++j) own.out[j] = out[j];
    own.softmax = softmax;
    __syncthreads();
    NO_UNROLL for (int team = 1; team < Teams && wave() == 0; ++team) {
      const Result& other = reinterpret_cast<const Result*>(this + team)[lane()];
      softmax.merge(out, other.softmax, other.out, factor);
    }
  }

  DEVICE void run(const Problem& p) {
    unsigned index = blockIdx.x;
    const auto take = [&](unsigned count) {
      const int digit = index % count;
      index /= count;
      return digit;
    };
    // Under a causal mask the last rows take longest, so they start first.
    const int top = (row_blocks(p) - 1 - take(row_blocks(p))) * kRows;
    const int k_head = take(p.k.heads), split = take(p.splits), sequence = index;
    const unsigned group = p.q.heads / p.k.heads;
    const Sequence s(p, sequence);
    const auto query_of = [&](int row) -> int { return (top + row) / group; };
    const auto head_of = [&](int row) -> int { return k_head * group + (top + row) % group; };
    const auto place_in = [&](const Heads& heads, int row) {
      return query_of(row) < s.queries ? head_at<T>(heads, s.q_batch, s.q_start + query_of(row), head_of(row))
                                       : nullptr;
    };
    if (query_of(0) >= s.queries) return;

    const int last_query = lesser(query_of(kRows - 1), s.queries - 1);
    const Span unmasked = s.keys_of(p, last_query, query_of(0));
    Span steps = s.keys_of(p, query_of(0), last_query).in_blocks_of(kKeys);
    if (const unsigned parts = p.splits * Teams; parts > 1) {
      const unsigned count = steps.end - steps.first, part = split * Teams + (Teams > 1 ? wave() : 0);
      const auto start_of = [&](unsigned part) -> int {
        return steps.first + count / parts * part + lesser(part, count % parts);
      };
      steps = {start_of(part), start_of(part + 1)};
    }

    const auto fetch = [&](tile::Matrix<T, kKeys, Head>& to, const Heads& from, int step) {
      const int first = step * kKeys;
      if (p.pages) {
        start_gather<Waves>(to, p.head_size, [&](int row) {
          return first + row < s.keys ? paged_head<T>(p, from, sequence, s.k_start + first + row, k_head) : nullptr;
        });
      } else {
        start_rows<Waves>(to, p.head_size, head_at<T>(from, s.k_batch, s.k_start + first, k_head), from.row_stride,
                          s.keys - first);
      }
      end_batch();
    };
    if (steps.first < steps.end) {
      start_gather<Waves>(q, p.head_size, [&](int row) { return place_in(p.q, row); });
      fetch(k, p.k, steps.first);
    }

    const int own_tile = Teams > 1 ? 0 : wave() * RowTiles;
    const float factor = exponent_factor(p);
    Sum out[RowTiles][kHeadTiles];
    RunningSoftmax softmax[RowTiles];
    for (int step = steps.first; step < steps.end; ++step) {
      await_team();
      fetch(v, p.v, step);
      Sum scores[RowTiles][KeyTiles];
      UNROLL for (int depth = 0; depth < kHeadTiles; ++depth) {
        tile::Left<T> queries[RowTiles];
        UNROLL for (int i = 0; i < RowTiles; ++i) queries[i] = q.at(own_tile + i, depth);
        UNROLL for (int j = 0; j < KeyTiles; ++j) {
          const tile::Right<T> keys = k.at(j, depth);
          UNROLL for (int i = 0; i < RowTiles; ++i) multiply(scores[i][j], queries[i], keys);
        }
      }
      await_team();
      if (step + 1 < steps.end) fetch(k, p.k, step + 1);

      if (!is_plain(p)) {
        UNROLL for (int i = 0; i < RowTiles; ++i) {
          UNROLL for (int e = 0; e < Sum::kSize; ++e) {
            const int row = 16 * (own_tile + i) + Sum::row(e);
            const float slope = slope_of(p, sequence, head_of(row));
            const int distance = step * kKeys + Sum::column(e) - s.place(query_of(row));
            UNROLL for (int j = 0; j < KeyTiles; ++j) {
              scores[i][j][e] = Finished(p, scores[i][j][e], slope, distance + 16 * j).score;
            }
          }
        }
      }
      if (!unmasked.holds(step * kKeys, kKeys)) {
        UNROLL for (int i = 0; i < RowTiles; ++i) {
          mask(scores[i], step * kKeys, [&](int row) {
            const int query = query_of(16 * (own_tile + i) + row);
            return s.keys_of(p, query, query);
          });
        }
      }
      UNROLL for (int i = 0; i < RowTiles; ++i) {
        RunningSoftmax::scale_rows(out[i], softmax[i].absorb(scores[i], factor));
      }
      UNROLL for (int depth = 0; depth < KeyTiles; ++depth) {
        tile::Left<T> weights[RowTiles];
        UNROLL for (int i = 0; i < RowTiles; ++i) weights[i] = tile::rounded<T>(scores[i][depth]);
        UNROLL for (int j = 0; j < kHeadTiles; ++j) {
          const tile::Right<T> values = v.transposed(j, depth);
          UNROLL for (int i = 0; i < RowTiles; ++i) multiply(out[i][j], weights[i], values);
        }
      }
    }

    if constexpr (Teams > 1) {
      gather(out[0], softmax[0], factor);
      if (wave()) return;
    }
    const int64_t split_start = int64_t{split} * p.q.batches * p.q.heads * p.q.rows;
    UNROLL for (int i = 0; i < RowTiles; ++i) {
      const int first_row = 16 * (own_tile + i);
      const RowValues lse = softmax[i].finish(out[i], factor);
      const auto lse_at = [&](int row) {
        return split_start + s.lse_at(p, head_of(first_row + row), query_of(first_row + row));
      };
      UNROLL for (int slot = 0; slot < Sum::kRows; ++slot) {
        const int row = Sum::row_of_slot(slot);
        if (Sum::column(0) == 0 && query_of(first_row + row) < s.queries)
          (p.split_out ? p.split_lse : p.lse)[lse_at(row)] = lse[slot];
      }
      if (!p.split_out) {
        write_rows(out[i], q, own_tile + i, p.head_size, [&](int row) { return place_in(p.out, first_row + row); });
        continue;
      }
      UNROLL for (int j = 0; j < kHeadTiles; ++j) {
        for_each_run(out[i][j], [&](int row, int column, auto run) {
          if (query_of(first_row + row) >= s.queries || 16 * j + column >= p.head_size) return;
          store(p.split_out + lse_at(row) * p.head_size + 16 * j + column, run);
        });
      }
    }
  }
};

template <class Block>
__global__ void __launch_bounds__(Block::kWaves* wave_size) forward_kernel(const Problem p) {
  (&shared<Block>())[Block::kTeams > 1 ? wave() : 0].run(p);
}

template <class Block>
void launch_forward(const Problem& p) {
  static_assert(sizeof(Block[Block::kTeams]) <= kSharedBytes);
  hipext::launch("attention", forward_kernel<Block>, p.device,
                 {blocks(int64_t{Block::row_blocks(p)} * p.k.heads * p.splits * p.sequences),
                  Block::kWaves * hipext::device_limits(p.device).wave_size, sizeof(Block[Block::kTeams])},
                 p);
}

}  // namespace kernels::attention
