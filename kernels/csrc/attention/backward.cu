// The portable backward pass. A block keeps the gradients of some keys and values in registers, goes through their
// queries, and adds to those queries' gradients in global memory.
//
// Scores are computed transposed, with keys for rows. The weights and their gradients are then left operands as they
// are, and only the product for the queries goes through shared memory.
//
//   Sᵀ  = K · Qᵀ               scores                       dV += Pᵀ · dO     in registers
//   Pᵀ  = exp(Sᵀ − lse)        weights                      dK += dSᵀ · Q     in registers
//   dSᵀ = Pᵀ ∘ (V · dOᵀ − δ)   the scores' gradients        dQ += dS · K      atomically, in `dq_accumulator`
//
// With large heads, one wave's registers may not hold both dV and dK. Then two waves pair up on the same keys. The
// first takes Sᵀ, Pᵀ and dV. The second takes V · dOᵀ, dSᵀ and dK, and gets Pᵀ through shared memory.
#include "attention/backward.cuh"

#include "attention/dropout.cuh"
#include "attention/tile_loader.cuh"

namespace kernels::attention {
namespace {

using tile::multiply_add_subnormals;
using tile::Side;

// Takes tiles with keys for rows, and gives them with queries for rows. NVIDIA transposes as it reads. Elsewhere each
// value is written once, by itself, so that the many reads can be wide.
template <class T, int Keys, int Queries>
struct ScoreGradients {
  std::conditional_t<tile::kIsMma, tile::SharedMatrix<T, Keys, Queries>,
                     tile::SharedMatrix<T, Queries, Keys, tile::kFragmentPadding>>
      matrix;

  DEVICE void put(const Accumulator& accumulator, int key_tile, int query_tile) {
    if constexpr (tile::kIsMma) return matrix.put(accumulator, key_tile, query_tile);
    const auto values = narrow_results<T>(bit_cast<Pack<float, Accumulator::kSize>>(accumulator));
    UNROLL for (int i = 0; i < Accumulator::kSize; ++i) {
      matrix[16 * query_tile + Accumulator::column(i)][16 * key_tile + Accumulator::row(i)] = values[i];
    }
  }

  DEVICE tile::LeftFragment<T> get(int query_tile, int key_tile) const {
    if constexpr (tile::kIsMma) return matrix.transposed(query_tile, key_tile);
    return matrix.at(query_tile, key_tile);
  }
};

// The keys of one head that a block is working on.
struct KeyTask {
  int sequence, head, first_key;
  Sequence s;
  float* dq_accumulator;
};

// Where the first query of a task lies, and all else that belongs to it.
template <class T>
struct alignas(16) Addresses {
  const T *q, *d_out;
  int64_t work_row;
  float* dq_accumulator;
};

// A block's shared memory, and its work.
template <class T, int Head, bool MayDrop>
struct KeyBlock {
  static constexpr BackwardShape kShape = backward_shape(kFamily, Head);
  static constexpr bool kPaired = kShape.paired;
  static constexpr int kWaves = kShape.waves, kThreads = kWaves * wave_size, kKeyWaves = kShape.key_waves();
  static constexpr int kKeyTiles = kShape.key_tiles, kQueryTiles = kShape.query_tiles, kHeadTiles = Head / 16;
  static constexpr int kKeys = kShape.keys(), kQueries = 16 * kQueryTiles;
  static constexpr bool kValuesInRegisters = kShape.values_in_registers;
  // Asynchronous copies are double-buffered. The product for dQ then comes a step late, to save a barrier.
  static constexpr int kStages = kIsAmpereOrLater ? 2 : 1;
  // If the first step multiplies zeros in its place, that product needs no branch, and overlaps the one for the scores.
  // Only small heads leave the registers for that.
  static constexpr bool kStartsWithZeros = kStages == 2 && Head == 64;
  // These sizes would spill the addresses, so shared memory keeps them. AMD has scalar registers for that.
  static constexpr bool kSharesAddresses = kStages == 2 && (Head == 96 || Head == 256);
  // A long sequence's weights are subnormal in fp16. Where those would be flushed, they are scaled up, which is exact.
  static constexpr float kWeightScale = tile::kFlushesSubnormals<T> ? 0x1p14f : 1;
  static_assert(kRowPadding % kQueries == 0);
  static_assert(kKeyTiles * kQueryTiles * Accumulator::kSize <= 32, "one word holds a lane's dropout mask");
  static_assert(!kPaired || (kKeyTiles == 1 && !tile::kFlushesSubnormals<T>));

  using QueryLoader = TileLoader<T, kQueries, Head, kWaves>;
  using Scores = Accumulator[kKeyTiles][kQueryTiles];
  using Gradients = Accumulator[kKeyTiles][kHeadTiles];
  using HeldValues = tile::LeftFragment<T>[kKeyTiles][kHeadTiles];

  struct Stage {
    typename QueryLoader::Destination q, d_out;
    float lse[kQueries], delta[kQueries];
  };

  tile::SharedMatrix<T, kKeys, Head> k;
  tile::SharedMatrix<T, kValuesInRegisters ? 1 : kKeys, Head> v;
  Stage stages[kStages];
  ScoreGradients<T, kKeys, kQueries> d_scores[kStages];
  std::conditional_t<kPaired, Pack<float, 4>[kKeyWaves][kQueryTiles][Accumulator::kSize / 4][wave_size], char> handover;
  Addresses<T> addresses;

  static DEVICE int stage_of(int step) { return step & (kStages - 1); }
  static DEVICE int first_key_tile() { return (kPaired ? wave() % kKeyWaves : wave()) * kKeyTiles; }
  static DEVICE bool is_first_of_pair() { return kPaired && wave() < kKeyWaves; }

  // Loads all that a stage holds.
  struct StageLoader {
    QueryLoader q, d_out;
    FloatLoader<kQueries> lse, delta;

    // Past the last step, it reads one row again. A condition would keep the compiler from overlapping other work.
    DEVICE void start(Stage& to, const Problem& p, const BackwardProblem& d, const KeyTask& task, int step, int end,
                      const Addresses<T>& known) {
      const Sequence& s = task.s;
      const int first = min(step, end - 1) * kQueries, count = step < end ? s.queries - first : 1;
      const auto rows_of = [&](const Heads& heads, const T* known_head) {
        const T* head = kSharesAddresses ? known_head + first * heads.row_stride
                                         : head_at<T>(heads, s.q_batch, s.q_start + first, task.head);
        return Rows<T>{head, heads.row_stride, count};
      };
      const int64_t work_row = (kSharesAddresses ? known.work_row : s.work_row(p, d, task.sequence, task.head)) + first;
      q.start(to.q, p.head_size, rows_of(p.q, known.q));
      d_out.start(to.d_out, p.head_size, rows_of(d.out, known.d_out));
      lse.start(to.lse, d.lse + work_row);
      delta.start(to.delta, d.delta + work_row);
    }

    DEVICE void finish(Stage& to) {
      q.finish(to.q);
      d_out.finish(to.d_out);
      lse.finish(to.lse);
      delta.finish(to.delta);
    }
  };

  // scores = K · Qᵀ, and gradients = V · dOᵀ − δ.
  DEVICE void compute_scores(Scores& scores, Scores& gradients, const Stage& stage, const HeldValues& held) const {
    UNROLL for (int j = 0; j < kQueryTiles; ++j) {
      for_each_column(stage.delta + 16 * j, [&](int e, float delta) {
        UNROLL for (int i = 0; i < kKeyTiles; ++i) gradients[i][j][e] = -delta;
      });
    }
    UNROLL for (int depth = 0; depth < kHeadTiles; ++depth) {
      tile::LeftFragment<T> keys[kKeyTiles], values[kKeyTiles];
      UNROLL for (int i = 0; i < kKeyTiles; ++i) {
        keys[i] = k.at(first_key_tile() + i, depth);
        values[i] = kValuesInRegisters ? held[i][depth] : tile::LeftFragment<T>(v.at(first_key_tile() + i, depth));
      }
      UNROLL for (int j = 0; j < kQueryTiles; ++j) {
        const tile::RightFragment<T> queries = stage.q.at(j, depth), d_out = stage.d_out.at(j, depth);
        UNROLL for (int i = 0; i < kKeyTiles; ++i) {
          multiply_add(scores[i][j], keys[i], queries);
          multiply_add_subnormals<Side::right>(gradients[i][j], values[i], d_out);
        }
      }
    }
  }

  // Calls `body(i, j, e, query, key)` for this lane's scores.
  template <class Body>
  static DEVICE void for_each_score(int first_query, int own_key, Body body) {
    UNROLL for (int i = 0; i < kKeyTiles; ++i) {
      UNROLL for (int j = 0; j < kQueryTiles; ++j) {
        UNROLL for (int e = 0; e < Accumulator::kSize; ++e) {
          body(i, j, e, first_query + 16 * j + Accumulator::column(e), own_key + 16 * i + Accumulator::row(e));
        }
      }
    }
  }

  static DEVICE uint32_t bit_of(int i, int j, int e) { return 1u << ((i * kQueryTiles + j) * Accumulator::kSize + e); }

  // Applies dropout to V · dOᵀ − δ, and sets a bit in `dropped` for each weight that it removes.
  static DEVICE void drop(Scores& gradients, uint32_t& dropped, const Stage& stage, const Problem& p,
                          const KeyTask& task, int first_query, int own_key) {
    if (MayDrop && UNLIKELY(p.seed)) {
      const Dropout dropout(p, task.sequence, task.head);
      for_each_score(first_query, opaque(own_key), [&](int i, int j, int e, int query, int key) {
        const float delta = stage.delta[16 * j + Accumulator::column(e)];
        const bool kept = dropout.keeps(query, key);
        gradients[i][j][e] = (kept ? (gradients[i][j][e] + delta) * p.kept_scale : 0) - delta;
        dropped |= kept ? 0 : bit_of(i, j, e);
      });
    }
  }

  // Turns `scores` into Pᵀ, and `gradients` into dSᵀ. The first wave of a pair has no gradients, and gets the factors
  // that would make dSᵀ of them.
  static DEVICE void differentiate_softmax(Scores& scores, Scores& gradients, const Stage& stage, const Problem& p,
                                           const KeyTask& task, int first_query) {
    const Sequence& s = task.s;
    const int own_key = task.first_key + 16 * first_key_tile();
    uint32_t dropped = 0;
    drop(gradients, dropped, stage, p, task, first_query, own_key);
    if constexpr (kPaired) for_each_score(0, 0, [&](int i, int j, int e, int, int) { gradients[i][j][e] = 1; });
    if (UNLIKELY(!is_plain(p))) {
      UNROLL for (int i = 0; i < kKeyTiles; ++i) scale(scores[i], p.scale);
      if (p.softcap) {
        for_each_score(0, 0, [&](int i, int j, int e, int, int) {
          const Softcapped capped(scores[i][j][e], p.softcap);
          scores[i][j][e] = capped.score;
          gradients[i][j][e] *= capped.derivative;
        });
      }
      const float slope = slope_of(p, task.sequence, task.head);
      for_each_score(first_query, opaque(own_key), [&](int i, int j, int e, int query, int key) {
        scores[i][j][e] += alibi_bias(slope, key - s.place(query));
      });
    }
    if (UNLIKELY(!s.queries_of(p, task.first_key + kKeys - 1, task.first_key).holds(first_query, kQueries))) {
      UNROLL for (int i = 0; i < kKeyTiles; ++i) {
        const int top = opaque(own_key) + 16 * i;
        mask(scores[i], first_query, [&](int row) { return s.queries_of(p, top + row, top + row); });
      }
    }
    const float factor = exponent_factor(p);
    UNROLL for (int j = 0; j < kQueryTiles; ++j) {
      for_each_column(stage.lse + 16 * j, [&](int e, float lse) {
        UNROLL for (int i = 0; i < kKeyTiles; ++i) {
          scores[i][j][e] = fast_exp2(scores[i][j][e] * factor - lse);
          gradients[i][j][e] *= scores[i][j][e];
          scores[i][j][e] *= kWeightScale;
        }
      });
    }
    // On NVIDIA a branch would cost more: it keeps the exponentials from overlapping the next products.
    if (MayDrop && (tile::kIsMma || UNLIKELY(p.seed))) {
      for_each_score(0, 0, [&](int i, int j, int e, int, int) {
        if (dropped & bit_of(i, j, e)) scores[i][j][e] = 0;
      });
    }
  }

  // dV += Pᵀ · dO, and dK += dSᵀ · Q. It also leaves dS in shared memory.
  DEVICE void add_key_gradients(Gradients& d_k, Gradients& d_v, const Scores& weights, const Scores& gradients,
                                const Stage& stage, int step) {
    UNROLL for (int depth = 0; depth < kQueryTiles; ++depth) {
      tile::LeftFragment<T> weight[kKeyTiles], d_score[kKeyTiles];
      UNROLL for (int i = 0; i < kKeyTiles; ++i) {
        weight[i] = tile::to_fragment<T>(weights[i][depth]);
        d_score[i] = tile::to_fragment<T>(gradients[i][depth]);
        d_scores[stage_of(step)].put(gradients[i][depth], first_key_tile() + i, depth);
      }
      UNROLL for (int j = 0; j < kHeadTiles; j += 2) {
        const int pair = j / 2;
        const tile::RightFragmentPair<T> d_out = stage.d_out.transposed_pair(pair, depth);
        UNROLL for (int half = 0; half < 2; ++half) {
          UNROLL for (int i = 0; i < kKeyTiles; ++i) {
            multiply_add_subnormals<Side::right>(d_v[i][j + half], weight[i], d_out[half]);
          }
        }
        const tile::RightFragmentPair<T> queries = stage.q.transposed_pair(pair, depth);
        UNROLL for (int half = 0; half < 2; ++half) {
          UNROLL for (int i = 0; i < kKeyTiles; ++i) {
            multiply_add_subnormals<Side::left>(d_k[i][j + half], d_score[i], queries[half]);
          }
        }
      }
    }
  }

  // dQ += dS · K. The waves take turns at parts of 16 queries and 32 columns.
  DEVICE void add_query_gradients(float* dq_accumulator, int64_t work_row, int step) const {
    constexpr int kParts = kQueryTiles * kHeadTiles / 2;
    UNROLL for (int first = 0; first < kParts; first += kWaves) {
      const unsigned part = first + wave(), query_tile = part % kQueryTiles, pair = part / kQueryTiles;
      if (kParts % kWaves && part >= kParts) break;
      Accumulator accumulators[2];
      UNROLL for (int depth = 0; depth < kKeys / 16; ++depth) {
        const tile::LeftFragment<T> gradients = d_scores[stage_of(step)].get(query_tile, depth);
        const tile::RightFragmentPair<T> keys = k.transposed_pair(pair, depth);
        UNROLL for (int half = 0; half < 2; ++half) {
          multiply_add_subnormals<Side::left>(accumulators[half], gradients, keys[half]);
        }
      }
      UNROLL for (int half = 0; half < 2; ++half) {
        add_to_dq<Head>(dq_accumulator, work_row + step * kQueries + 16 * query_tile, 2 * pair + half,
                        accumulators[half]);
      }
    }
  }

  // For a wave of a pair: K · Qᵀ, or V · dOᵀ.
  DEVICE void compute_own_product(Scores& product, const Stage& stage, const HeldValues& held) const {
    const auto& right = is_first_of_pair() ? stage.q : stage.d_out;
    UNROLL for (int depth = 0; depth < kHeadTiles; ++depth) {
      tile::LeftFragment<T> left;
      if constexpr (kValuesInRegisters) {
        left = held[0][depth];
      } else {
        left = (is_first_of_pair() ? k : v).at(first_key_tile(), depth);
      }
      UNROLL for (int j = 0; j < kQueryTiles; ++j) {
        multiply_add(product[0][j], left, tile::RightFragment<T>(right.at(j, depth)));
      }
    }
  }

  // The first wave turns its scores into Pᵀ, and hands over what the second must multiply by.
  DEVICE void hand_over_weights(Scores& scores, const Stage& stage, const Problem& p, const KeyTask& task, int step) {
    Scores factors;
    differentiate_softmax(scores, factors, stage, p, task, step * kQueries);
    UNROLL for (int j = 0; j < kQueryTiles; ++j) {
      const Accumulator& own = factors[0][j];
      UNROLL for (int e = 0; e < Accumulator::kSize; e += 4) {
        handover[first_key_tile()][j][e / 4][lane()] = {own[e], own[e + 1], own[e + 2], own[e + 3]};
      }
    }
  }

  // The second wave turns V · dOᵀ into dSᵀ, and leaves that in shared memory too.
  DEVICE void take_over_weights(Scores& gradients, const Stage& stage, const Problem& p, const KeyTask& task,
                                int step) {
    UNROLL for (int j = 0; j < kQueryTiles; ++j) {
      for_each_column(stage.delta + 16 * j, [&](int e, float delta) { gradients[0][j][e] -= delta; });
    }
    uint32_t dropped = 0;
    drop(gradients, dropped, stage, p, task, step * kQueries, task.first_key + 16 * first_key_tile());
    UNROLL for (int j = 0; j < kQueryTiles; ++j) {
      UNROLL for (int e = 0; e < Accumulator::kSize; e += 4) {
        const Pack<float, 4> factors = handover[first_key_tile()][j][e / 4][lane()];
        UNROLL for (int i = 0; i < 4; ++i) gradients[0][j][e + i] *= factors[i];
      }
      d_scores[stage_of(step)].put(gradients[0][j], first_key_tile(), j);
    }
  }

  // dV += Pᵀ · dO, or dK += dSᵀ · Q.
  static DEVICE void add_own_gradient(Gradients& sum, const Scores& product, const Stage& stage) {
    const auto& right = is_first_of_pair() ? stage.d_out : stage.q;
    UNROLL for (int depth = 0; depth < kQueryTiles; ++depth) {
      const tile::LeftFragment<T> left = tile::to_fragment<T>(product[0][depth]);
      UNROLL for (int j = 0; j < kHeadTiles; j += 2) {
        const tile::RightFragmentPair<T> pair = right.transposed_pair(j / 2, depth);
        UNROLL for (int half = 0; half < 2; ++half) multiply_add(sum[0][j + half], left, pair[half]);
      }
    }
  }

  DEVICE void run(const Problem& p, const BackwardProblem& d, const KeyTask& task) {
    const Sequence& s = task.s;
    const int64_t work_row = s.work_row(p, d, task.sequence, task.head);
    Span steps = s.queries_of(p, task.first_key, min(task.first_key + kKeys, s.keys) - 1);
    steps = Span{steps.first, min(steps.end, s.queries)}.in_blocks_of(kQueries);
    const int k_head = task.head / p.group;
    const auto key_in = [&](const Heads& heads, int head, int row) {
      const int key = task.first_key + row;
      return key < s.keys ? head_at<T>(heads, s.k_batch, s.k_start + key, head) : nullptr;
    };
    const auto top_of = [&](int i) { return 16 * (first_key_tile() + i); };

    Gradients d_k, d_v;  // The first wave of a pair uses `d_k` for dV.
    sync_shared();
    if (steps.first < steps.end) {
      HeldValues held_values;
      StageLoader loader;
      const Addresses<T> own{head_at<T>(p.q, s.q_batch, s.q_start, task.head),
                             head_at<T>(d.out, s.q_batch, s.q_start, task.head), work_row, task.dq_accumulator};
      if (kSharesAddresses && threadIdx.x == 0) addresses = own;
      const Addresses<T>& known = kSharesAddresses ? addresses : own;
      gather_async<kWaves>(k, p.head_size, [&](int row) { return key_in(p.k, k_head, opaque(row)); });
      if constexpr (!kValuesInRegisters) {
        gather_async<kWaves>(v, p.head_size, [&](int row) { return key_in(p.v, k_head, opaque(row)); });
      }
      loader.start(stages[stage_of(steps.first)], p, d, task, steps.first, steps.end, own);
      if constexpr (kValuesInRegisters) {
        UNROLL for (int i = 0; i < kKeyTiles; ++i) {
          load_fragments(held_values[i], p.head_size, [&](int row) {
            return is_first_of_pair() ? key_in(p.k, k_head, top_of(i) + row) : key_in(p.v, k_head, top_of(i) + row);
          });
        }
      }

      if constexpr (kStartsWithZeros) {
        UNROLL for (int i = 0; i < kKeyTiles; ++i) {
          UNROLL for (int j = 0; j < kQueryTiles; ++j) {
            d_scores[stage_of(steps.first - 1)].put({}, first_key_tile() + i, j);
          }
        }
      }

      NO_UNROLL for (int step = steps.first; step < steps.end; ++step) {
        Stage& stage = stages[stage_of(step)];
        loader.finish(stage);
        sync_shared();
        const auto fetch_next = [&] {
          loader.start(stages[stage_of(step + 1)], p, d, task, step + 1, steps.end, known);
        };
        if constexpr (kStages == 1) fetch_next();
        const auto finish_earlier_step = [&] {
          if constexpr (kStartsWithZeros) {
            // The first step has no step before it, and adds the zeros to its own rows.
            const int steps_ahead = step == steps.first;
            add_query_gradients(task.dq_accumulator, work_row + steps_ahead * kQueries, step - 1);
          } else if (kStages == 2 && step > steps.first) {
            add_query_gradients(known.dq_accumulator, known.work_row, step - 1);
          }
        };
        if constexpr (kPaired) {
          // The two take their parts of dQ at opposite ends, so that one multiplies while the other cannot.
          Scores product;
          if (!is_first_of_pair()) finish_earlier_step();
          compute_own_product(product, stage, held_values);
          if constexpr (kStages == 2) fetch_next();
          if (is_first_of_pair()) hand_over_weights(product, stage, p, task, step);
          sync_pair(first_key_tile());
          if (!is_first_of_pair()) take_over_weights(product, stage, p, task, step);
          add_own_gradient(d_k, product, stage);
          if (is_first_of_pair()) finish_earlier_step();
        } else {
          finish_earlier_step();
          Scores scores, gradients;
          compute_scores(scores, gradients, stage, held_values);
          if constexpr (kStages == 2) fetch_next();  // Here, finding the addresses overlaps the products.
          differentiate_softmax(scores, gradients, stage, p, task, step * kQueries);
          add_key_gradients(d_k, d_v, scores, gradients, stage, step);
        }
        if constexpr (kStages == 1) {
          sync_shared();
          add_query_gradients(task.dq_accumulator, work_row, step);
        }
      }
      if constexpr (kStages == 2) {
        loader.finish(stages[stage_of(steps.end)]);
        sync_shared();
        add_query_gradients(known.dq_accumulator, known.work_row, steps.end - 1);
      }
      sync_shared();
    }

    UNROLL for (int i = 0; i < kKeyTiles; ++i) {
      const auto write = [&](Accumulator(&accumulators)[kHeadTiles], float factor, const Heads& to) {
        const auto head_of = [&, top = opaque(top_of(i))](int row) { return key_in(to, task.head, top + row); };
        scale(accumulators, factor);
        write_rows(accumulators, 0, p.head_size, head_of, k, first_key_tile() + i);
      };
      if constexpr (kPaired) {
        if (is_first_of_pair()) write(d_k[i], p.kept_scale, d.v);
        sync_shared();  // Both write by way of the same rows of `k`.
        if (!is_first_of_pair()) write(d_k[i], p.scale, d.k);
      } else {
        write(d_k[i], p.scale, d.k);
        write(d_v[i], p.kept_scale / kWeightScale, d.v);
      }
    }
  }
};

// Each head has `across` blocks, which take turns at its keys.
template <class T, int Head, bool MayDrop>
__global__ void __launch_bounds__((KeyBlock<T, Head, MayDrop>::kThreads))
    backward_kernel(unsigned first_block, const Problem p, const BackwardProblem d, unsigned across) {
  using Block = KeyBlock<T, Head, MayDrop>;
  const unsigned block = first_block + blockIdx.x;
  const int own = block % across, head = block / across % p.q.heads, sequence = block / across / p.q.heads;
  KeyTask task{sequence, head, own * Block::kKeys, Sequence(p, sequence),
               d.dq_accumulator + (d.deterministic ? own * p.q.heads * d.padded_rows * padded_head(Head) : 0)};
  for (; task.first_key < task.s.keys; task.first_key += across * Block::kKeys) block_shared<Block>().run(p, d, task);
}

}  // namespace

void backward(const Problem& p, const BackwardProblem& d) {
  with_head_type<64, 96, 128, 256>(p, [&](auto type, auto head) {
    using T = decltype(type);
    constexpr int kHead = decltype(head)::value;
    const Family family = family_of(p.device);
    const BackwardShape shape = backward_shape(family, kHead);
    const unsigned across = d.deterministic ? d.copies : ceil_div(p.max_seqlen_k, shape.keys());
    // With small heads on NVIDIA, dropout's code costs 3% even where it does not run, so a second kernel has none.
    constexpr bool kHasKernelWithoutDropout = tile::kIsMma && kHead == 64;
    const auto with_dropout = backward_kernel<T, kHead, /*MayDrop=*/true>;
    const auto without_dropout = backward_kernel<T, kHead, /*MayDrop=*/!kHasKernelWithoutDropout>;
    const auto kernel = p.seed ? with_dropout : without_dropout;
    launch_blocks("attention_backward", kernel, p.device, int64_t{across} * p.q.heads * p.sequences,
                  shape.waves * lanes_of(family), dynamic_bytes<KeyBlock<T, kHead, true>>(family), p, d, across);
  });
}

}  // namespace kernels::attention
