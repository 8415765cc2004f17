// The portable forward pass. A block takes some rows of queries through all their keys, and never stores the scores.
//
// The query heads that share a key head are interleaved as rows, so that even one token fills a part of a tile and the
// keys are read once. With two heads in a group:
//
//   row 0: query 0, head 0     row 1: query 0, head 1     row 2: query 1, head 0     row 3: query 1, head 1 …
//
// In prefill, a block is one team whose waves take different rows. In decoding there is only one tile of rows, so a
// block is several teams of one wave that take different keys.
#pragma once

#include <numeric>

#include "attention/dropout.cuh"
#include "attention/online_softmax.cuh"
#include "attention/tile_loader.cuh"

namespace kernels::attention {

// The tasks are (sequences, splits, heads of k, blocks of rows), flattened into one dimension.
struct ForwardGrid {
  Divisor row_blocks, k_heads, splits, bundled_heads;
  Divisor teams;  // Of all splits together.
  Reuse reuse;    // Of keys and values, in decoding.

  // Neighbouring blocks take the same rows of a bundle's heads.
  DEVICE unsigned task_of(unsigned block) const {
    const unsigned head = block % bundled_heads, rest = block / bundled_heads;
    return (rest / row_blocks * bundled_heads.value + head) * row_blocks.value + rest % row_blocks;
  }
};

// The rows that one block computes.
struct ForwardTask {
  const ForwardGrid& grid;
  const Divisor& group;
  int top, k_head, split, sequence;
  Sequence s;

  // Under a causal mask the last rows take longest, so they start first.
  DEVICE ForwardTask(const Problem& p, const ForwardGrid& grid, int rows, unsigned block)
      : grid(grid),
        group(p.group),
        top((grid.row_blocks.value - 1 - next_coordinate(block, grid.row_blocks)) * rows),
        k_head(next_coordinate(block, grid.k_heads)),
        split(next_coordinate(block, grid.splits)),
        sequence(block),
        s(p, sequence) {}

  DEVICE int query(int row) const { return (top + row) / group; }
  DEVICE int head(int row) const { return k_head * group.value + (top + row) % group; }
  DEVICE bool has(int row) const { return query(row) < s.queries; }

  // Where that row lies in q or in the output. Null past the last query.
  template <class T>
  DEVICE T* pointer(const Heads& heads, int row) const {
    return has(row) ? head_at<T>(heads, s.q_batch, s.q_start + query(row), head(row)) : nullptr;
  }

 private:
  // Takes the innermost coordinate off a flat index.
  static DEVICE int next_coordinate(unsigned& index, const Divisor& extent) {
    const int coordinate = index % extent;
    index = index / extent;
    return coordinate;
  }
};

// One team's shared memory, and its work.
template <class T, int Head, Phase phase>
struct Forward {
  static constexpr ForwardShape kShape = forward_shape(phase, kFamily, Head);
  static constexpr int kWaves = kShape.waves, kTeams = kShape.teams, kThreads = kWaves * kTeams * wave_size;
  static constexpr int kRowTiles = kShape.row_tiles, kKeyTiles = kShape.key_tiles, kHeadTiles = Head / 16;
  static constexpr int kRows = kShape.rows(), kKeys = kShape.keys();
  static constexpr bool kQueriesInRegisters = kShape.queries_in_registers;
  // mma's runs are too short for global memory, so even queries that stay in registers come through shared memory.
  static constexpr bool kQueriesInShared = !kQueriesInRegisters || kIsAmpereOrLater;
  static_assert(kTeams == 1 || kWaves * kRowTiles == 1);

  using KeyLoader = TileLoader<T, kKeys, Head, kWaves>;
  using ValueLoader = TileLoader<T, kKeys, Head, kWaves, /*Transposing=*/true>;
  // A lone wave needs no barrier to start a load early, so it keeps keys and values in flight together. Where loads go
  // through registers, heads of 256 leave too few for that in a wave of 32.
  static constexpr bool kBothInFlight = kWaves == 1 && (kIsAmpereOrLater || Head <= 128 || wave_size == 64);

  tile::SharedMatrix<T, kQueriesInShared ? kRows : 1, Head> q;
  typename KeyLoader::Destination k;
  typename ValueLoader::Destination v;

  static DEVICE void run_block(const Problem& p, const ForwardGrid& grid, unsigned block) {
    const ForwardTask task(p, grid, kRows, phase == Phase::prefill ? grid.task_of(block) : block);
    if (task.has(0)) block_shared<Forward[kTeams]>()[team()].run(p, task);
  }

 private:
  static DEVICE int team() { return kTeams > 1 ? wave() : 0; }
  static DEVICE int first_tile() { return kTeams > 1 ? 0 : uniform(wave()) * kRowTiles; }
  static DEVICE void sync_team() {
    if constexpr (kWaves == 1) {
      hipext::wave_sync();
    } else {
      sync_shared();
    }
  }

  // This team's part of the steps. Those that do not divide evenly go to the first teams.
  static DEVICE Span share_of(Span steps, const ForwardTask& task) {
    const unsigned count = steps.end - steps.first, part = task.split * kTeams + team();
    const unsigned each = count / task.grid.teams, spare = count % task.grid.teams;
    const int first = steps.first + each * part + min(part, spare);
    return {first, first + int(each) + (part < spare ? 1 : 0)};
  }

  // Starts to load a step. Past the last one, a load through registers reads one row again, which is cheaper than a
  // branch.
  template <class Loader>
  static DEVICE void fetch(Loader& loader, typename Loader::Destination& to, const Heads& from, const Problem& p,
                           const ForwardTask& task, int step, int end) {
    if (kIsAmpereOrLater && step >= end) return commit_async_copies();
    const Sequence& s = task.s;
    const int first = min(step, end - 1) * kKeys, row = s.k_start + first;
    const T* first_row = UNLIKELY(p.block_table) ? paged_head<T>(p, from, task.sequence, row, task.k_head)
                                                 : head_at<T>(from, s.k_batch, row, task.k_head);
    const Reuse reuse = phase == Phase::decoding ? task.grid.reuse : Reuse::likely;
    // A step stays inside one page if both the page size and the first key are multiples of a step.
    const bool crosses_pages = p.block_table && (from.rows | s.k_start) % kKeys;
    loader.start(to, p.head_size, {first_row, from.row_stride, step < end ? s.keys - first : 1, reuse}, crosses_pages,
                 [&](int i) { return paged_head<T>(p, from, task.sequence, row + i, task.k_head); });
  }

  // Whether a length or an index that these keys depend on lies outside the cache. Pages that no query sees may be
  // missing, as they are behind a sliding window.
  static DEVICE bool leaves_cache(const Problem& p, const ForwardTask& task, Span visible, Span steps) {
    if (!fits_cache(p, task.sequence)) return true;
    if (!p.block_table) return false;
    const int start = task.s.k_start, end = start + task.s.keys;
    const Span read{start + max(visible.first, steps.first * kKeys), start + min(visible.end, steps.end * kKeys)};
    return lacks_page(p, task.sequence, read) || lacks_page(p, task.sequence, {end - p.appended, end});
  }

  // Softcap, ALiBi and a scale that is not positive.
  static DEVICE void finish_scores(Accumulator (&scores)[kKeyTiles], const Problem& p, const ForwardTask& task, int top,
                                   int first_key) {
    scale(scores, p.scale);
    if (p.softcap) {
      UNROLL for (int j = 0; j < kKeyTiles; ++j) {
        UNROLL for (int e = 0; e < Accumulator::kSize; ++e) scores[j][e] = Softcapped(scores[j][e], p.softcap).score;
      }
    }
    if (!p.slopes) return;
    UNROLL for (int e = 0; e < Accumulator::kSize; ++e) {
      const int row = top + Accumulator::row(e);
      const float slope = slope_of(p, task.sequence, task.head(row));
      const int distance = first_key + Accumulator::column(e) - task.s.place(task.query(row));
      UNROLL for (int j = 0; j < kKeyTiles; ++j) scores[j][e] += alibi_bias(slope, distance + 16 * j);
    }
  }

  static DEVICE void drop_weights(Accumulator (&scores)[kKeyTiles], OnlineSoftmax& softmax, const Problem& p,
                                  const ForwardTask& task, int top, int first_key) {
    UNROLL for (int e = 0; e < Accumulator::kSize; ++e) {
      const int row = top + Accumulator::row(e);
      const Dropout dropout(p, task.sequence, task.head(row));
      UNROLL for (int j = 0; j < kKeyTiles; ++j) {
        const bool kept = dropout.keeps(task.query(row), first_key + 16 * j + Accumulator::column(e));
        softmax.drop(!kept, scores[j][e], e, exponent_factor(p));
      }
    }
  }

  DEVICE void run(const Problem& p, const ForwardTask& task) {
    const Sequence& s = task.s;
    const int last_query = min(task.query(kRows - 1), s.queries - 1);
    const Span unmasked = s.keys_of(p, last_query, task.query(0));
    const Span visible = s.keys_of(p, task.query(0), last_query);
    const Span steps = share_of(visible.in_blocks_of(kKeys), task);
    const auto top_of = [&](int i) { return 16 * (first_tile() + i); };

    KeyLoader keys;
    ValueLoader values;
    const auto fetch_keys = [&](int step) { fetch(keys, k, p.k, p, task, step, steps.end); };
    const auto fetch_values = [&](int step) { fetch(values, v, p.v, p, task, step, steps.end); };
    // Waits for the keys and starts to load the values, or the reverse.
    const auto finish_and_start = [&](auto& arriving, auto& to, auto start_other) {
      if constexpr (kBothInFlight) {
        sync_team();
        start_other();
      }
      arriving.template finish<kBothInFlight ? 1 : 0>(to);
      sync_team();
      if constexpr (!kBothInFlight) start_other();
    };

    tile::LeftFragment<T> queries[kRowTiles][kHeadTiles];
    if (steps.first < steps.end) {
      // The keys come from furthest away, so they start first.
      fetch_keys(steps.first);
      if constexpr (kQueriesInShared) {
        gather_async<kWaves>(q, p.head_size, [&](int row) { return task.pointer<T>(p.q, row); });
        commit_async_copies();
      }
    }
    if constexpr (kQueriesInRegisters && kQueriesInShared) {
      wait_async_copies();
      sync_team();
      UNROLL for (int i = 0; i < kRowTiles; ++i) {
        UNROLL for (int depth = 0; depth < kHeadTiles; ++depth) queries[i][depth] = q.at(first_tile() + i, depth);
      }
    } else if constexpr (kQueriesInRegisters) {
      UNROLL for (int i = 0; i < kRowTiles; ++i) {
        load_fragments(queries[i], p.head_size, [&](int row) { return task.pointer<T>(p.q, top_of(i) + row); });
      }
    }

    const float factor = exponent_factor(p);
    Accumulator out[kRowTiles][kHeadTiles];
    OnlineSoftmax softmax[kRowTiles];
    if (UNLIKELY(leaves_cache(p, task, visible, steps))) {
      UNROLL for (int i = 0; i < kRowTiles; ++i) softmax[i].poison();
    }
    NO_UNROLL for (int step = steps.first; step < steps.end; ++step) {
      finish_and_start(keys, k, [&] { fetch_values(step); });
      Accumulator scores[kRowTiles][kKeyTiles];
      UNROLL for (int depth = 0; depth < kHeadTiles; ++depth) {
        if constexpr (!kQueriesInRegisters) {
          UNROLL for (int i = 0; i < kRowTiles; ++i) queries[i][depth] = q.at(first_tile() + i, depth);
        }
        UNROLL for (int j = 0; j < kKeyTiles; ++j) {
          const tile::RightFragment<T> right = k.at(j, depth);
          UNROLL for (int i = 0; i < kRowTiles; ++i) multiply_add(scores[i][j], queries[i][depth], right);
        }
      }
      finish_and_start(values, v, [&] { fetch_keys(step + 1); });

      const int first_key = step * kKeys;
      if (UNLIKELY(!is_plain(p))) {
        UNROLL for (int i = 0; i < kRowTiles; ++i) finish_scores(scores[i], p, task, opaque(top_of(i)), first_key);
      }
      if (UNLIKELY(!unmasked.holds(first_key, kKeys))) {
        UNROLL for (int i = 0; i < kRowTiles; ++i) {
          mask(scores[i], first_key, [&](int row) {
            const int query = task.query(top_of(i) + row);
            return s.keys_of(p, query, query);
          });
        }
      }
      RowValues maxima[kRowTiles];
      bool must_rescale = false;
      UNROLL for (int i = 0; i < kRowTiles; ++i) {
        maxima[i] = OnlineSoftmax::lane_maxima(scores[i]);
        must_rescale |= softmax[i].must_rescale(maxima[i], factor);
      }
      if (in_any_lane(must_rescale)) {
        UNROLL for (int i = 0; i < kRowTiles; ++i) softmax[i].rescale(maxima[i], factor, out[i]);
      }
      if (phase == Phase::prefill && UNLIKELY(p.seed)) {
        UNROLL for (int i = 0; i < kRowTiles; ++i) {
          drop_weights(scores[i], softmax[i], p, task, opaque(top_of(i)), first_key);
        }
      }

      // No branch lies between the exponentials and the products, so that the compiler can interleave them.
      UNROLL for (int i = 0; i < kRowTiles; ++i) softmax[i].exponentiate(scores[i], factor);
      UNROLL for (int depth = 0; depth < kKeyTiles; ++depth) {
        tile::LeftFragment<T> weights[kRowTiles];
        UNROLL for (int i = 0; i < kRowTiles; ++i) weights[i] = tile::to_fragment<T>(scores[i][depth]);
        UNROLL for (int j = 0; j < kHeadTiles; j += 2) {
          const tile::RightFragmentPair<T> right = v.transposed_pair(j / 2, depth);
          UNROLL for (int half = 0; half < 2; ++half) {
            UNROLL for (int i = 0; i < kRowTiles; ++i) multiply_add(out[i][j + half], weights[i], right[half]);
          }
        }
      }
    }

    if constexpr (kTeams > 1) {
      merge_teams(out[0], softmax[0], p, task);
    } else {
      UNROLL for (int i = 0; i < kRowTiles; ++i) write(out[i], softmax[i], p, task, first_tile() + i, 0);
    }
  }

  // Each team leaves its result in its shared memory. Then each merges, and writes, a part of the columns.
  DEVICE void merge_teams(const Accumulator (&out)[kHeadTiles], const OnlineSoftmax& softmax, const Problem& p,
                          const ForwardTask& task) {
    struct alignas(16) Result {
      Accumulator out[kHeadTiles];
      OnlineSoftmax softmax;
    };
    static_assert(sizeof(Result) * wave_size <= sizeof *this);
    hipext::wave_sync();
    Result& own = reinterpret_cast<Result*>(this)[lane()];
    UNROLL for (int j = 0; j < kHeadTiles; ++j) own.out[j] = out[j];
    own.softmax = softmax;
    __syncthreads();

    constexpr int kOwnTiles = max(2, kHeadTiles / kTeams);
    const int first_column_tile = team() * kOwnTiles;
    if (first_column_tile >= kHeadTiles) return;
    Accumulator merged[kOwnTiles];
    OnlineSoftmax merged_softmax;
    NO_UNROLL for (int other = 0; other < kTeams; ++other) {
      const Result& theirs = reinterpret_cast<const Result*>(this - team() + other)[lane()];
      merged_softmax.merge(merged, theirs.softmax, theirs.out + first_column_tile);
    }
    write(merged, merged_softmax, p, task, 0, 16 * first_column_tile);
  }

  // Writes one tile of rows from `first_column` on, to the output or to this split's workspace.
  template <int Tiles>
  DEVICE void write(Accumulator (&out)[Tiles], const OnlineSoftmax& softmax, const Problem& p, const ForwardTask& task,
                    int tile, int first_column) {
    const int top = 16 * tile;
    const int64_t split_start = int64_t{task.split} * p.q.batches * p.q.heads * p.q.rows;
    const auto lse_at = [&](int row) {
      return split_start + task.s.lse_at(p, task.head(top + row), task.query(top + row));
    };
    const RowValues lse = softmax.finish(out);
    if (phase == Phase::prefill && UNLIKELY(p.seed)) scale(out, p.kept_scale);
    UNROLL for (int slot = 0; slot < Accumulator::kRows; ++slot) {
      const int row = Accumulator::row_of_slot(slot);
      if (first_column + Accumulator::column(0) == 0 && task.has(top + row) && (p.split_out || p.lse)) {
        (p.split_out ? p.split_lse : p.lse)[lse_at(row)] = lse[slot];
      }
    }
    const auto head_of = [&](int row) { return task.pointer<T>(p.out, top + row); };
    if (p.split_out) {
      write_rows(out, first_column, p.head_size,
                 [&](int row) { return task.has(top + row) ? p.split_out + lse_at(row) * p.head_size : nullptr; });
    } else if constexpr (!kQueriesInShared || kTeams > 1) {
      write_rows(out, first_column, p.head_size, head_of);
    } else {
      write_rows(out, first_column, p.head_size, head_of, q, tile);
    }
  }
};

template <class T, int Head, Phase phase>
void launch_forward(void (*kernel)(unsigned, Problem, ForwardGrid), const Problem& p) {
  using Team = Forward<T, Head, phase>;
  const Family family = family_of(p.device);
  const ForwardShape shape = forward_shape(phase, family, Head);
  const int blocks_of_rows = row_blocks(p, shape.rows());
  const double cache_bytes = 2.0 * sizeof(T) * p.sequences * p.max_seqlen_k * p.k.heads * p.head_size;
  const Reuse reuse = cache_bytes <= kMaxEvictFirstBytes ? Reuse::never : Reuse::likely;
  const bool is_masked = phase == Phase::prefill && p.after < p.max_seqlen_k;
  const int bundled_heads = is_masked ? std::gcd(p.k.heads, kMaxBundledHeads) : 1;
  const ForwardGrid grid{Divisor(blocks_of_rows),
                         Divisor(p.k.heads),
                         Divisor(p.splits),
                         Divisor(bundled_heads),
                         Divisor(p.splits * shape.teams),
                         reuse};
  launch_blocks("attention", kernel, p.device, int64_t{blocks_of_rows} * p.k.heads * p.splits * p.sequences,
                shape.waves * shape.teams * lanes_of(family), dynamic_bytes<Team[Team::kTeams]>(family), p, grid);
}

}  // namespace kernels::attention
