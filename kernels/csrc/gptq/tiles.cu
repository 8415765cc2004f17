// x · weights on the matrix tile, straight from a checkpoint's layout.
//
// The weights are the left operand and 16 tokens the right one. A sum does not depend on the order of its terms, so a
// lane supplies the weights of its own words in the order that is cheapest to unpack, and x is put in the same order.
//
// AMD has no packed arithmetic on bf16, so a weight is neither centred nor scaled. Its four bits are only placed in a
// 16-bit float, which then reads `kOffset + q`. Once a group has been multiplied, `(kOffset + zero) · Σ x` is taken off
// the accumulators, and they are converted from units of that group's scale to units of the next one's.
//
// A wave owns a strip of 64 columns, and a block's waves share x. Where that makes too few blocks for the GPU, they
// split the depth as well, and a second kernel adds their results in a fixed order.
#include "gptq/quantized.cuh"
#include "gptq/unpack.cuh"
#include "tile.cuh"

namespace kernels::gptq {
namespace {

using tile::Accumulator;

constexpr int kWaves = 4, kStripTiles = 4, kStrip = 16 * kStripTiles, kBlockColumns = kWaves * kStrip;
// A step is as deep as the smallest group: two tiles. A round is one trip of the main loop, whose loads are all in
// flight together.
constexpr int kStep = 32, kSteps = 4, kRound = kStep * kSteps;

// A lane has parts of `kSlots` rows of an operand, and `kOwnWords` of the four words that each row has in a step.
constexpr int kSlots = Accumulator::kRows, kPairsInTile = tile::kFragmentSize / 2 / kSlots,
              kOwnWords = kPairsInTile / 2;

template <class T>
DEVICE int first_own_word() {
  return tile::LeftFragment<T>::depth(0) / tile::LeftFragment<T>::kRun * kOwnWords;
}

// The lowest bit of the bf16 number 128 is worth 1, as is the fifth bit of the fp16 number 64. So setting four bits
// from there on adds their value.
template <class T>
constexpr int kOffset = std::is_same_v<T, bfloat16> ? 128 : 64;

// `kOffset` and 1, in both halves of a word.
template <class T>
constexpr uint32_t kOffsetPair = std::is_same_v<T, bfloat16> ? 0x43004300 : 0x54005400;
template <class T>
constexpr uint32_t kOnePair = std::is_same_v<T, bfloat16> ? 0x3f803f80 : 0x3c003c00;

// Weights i and i + 4 of a word, plus `kOffset`. `exponents` is `kOffsetPair`.
template <class T>
DEVICE uint32_t weight_pair(uint32_t word, int i, uint32_t exponents) {
  if constexpr (std::is_same_v<T, bfloat16>) return (word >> 4 * i & 0x000f000f) | exponents;
  return ((i ? word >> 4 * (i - 1) : word << 4) & 0x00f000f0) | exponents;
}

// One of a step's two tiles. `pair_of(slot, word, i)` gives pair i of one of the lane's own words.
template <class T, tile::Side side, class PairOf>
DEVICE tile::Fragment<T, side> make_fragment(int half, PairOf pair_of) {
  tile::Fragment<T, side> result;
  UNROLL for (int word = 0; word < result.kWords; ++word) {
    const int slot = side == tile::Side::left ? word % kSlots : word / kPairsInTile;
    const int pair = half * kPairsInTile + (side == tile::Side::left ? word / kSlots : word % kPairsInTile);
    result.words[word] = pair_of(slot, pair / 4, pair % 4);
  }
  return result;
}

template <class T>
struct Problem : Quantized<T> {
  const T *x, *bias;
  T* y;
  float* partial;  // (splits, height, width), or null for one split.
  int height, split_depth;
};

// Carries a round of x to shared memory, by way of registers.
template <class T, int Tokens>
class InputLoader {
 public:
  // The padding avoids bank conflicts: eight of NVIDIA's lanes read 64 bytes of two rows, and AMD's 16 bytes of a row
  // each.
  using Shared = tile::SharedMatrix<T, Tokens, kRound, tile::kIsMma ? 64 : 16>;

  DEVICE InputLoader(const Problem<T>& p, int top) : p_(p), first_(p.x + int64_t{top} * p.depth) {
    UNROLL for (int i = 0; i < kPieces; ++i) rows_[i] = min(token(i), p.height - 1 - top) * p.depth;
  }

  DEVICE void fetch(int k) {
    const unsigned column = min(k + own_column(), p_.depth - 8);
    UNROLL for (int i = 0; i < kPieces; ++i) held_[i] = load<8>(first_ + (rows_[i] + column)).words;
  }

  // Past the depth, x is zero.
  DEVICE void store_shared(int k, Shared& to) const {
    UNROLL for (int i = 0; i < kPieces; ++i) {
      store(to[token(i)] + own_column(), Pack<T, 8>{k + own_column() < p_.depth ? paired(held_[i]) : Words{}});
    }
  }

 private:
  static constexpr int kAcross = kRound / 8, kDown = kWaves * wave_size / kAcross, kPieces = Tokens / kDown;
  static DEVICE int token(int i) { return threadIdx.x / kAcross + i * kDown; }
  static DEVICE int own_column() { return threadIdx.x % kAcross * 8; }

  const Problem<T>& p_;
  const T* const first_;
  unsigned rows_[kPieces];
  Words held_[kPieces];
};

// What ends a group, for each column of a strip: accumulator ← (accumulator + offset · Σ x) · ratio.
struct alignas(16) Conversion {
  float offsets[kStrip], ratios[kStrip];
};

// Makes a round's conversions. The lanes share the strip's columns among them, so that none is worked out twice.
template <class T, int Groups>
class Scales {
 public:
  DEVICE Scales(const Problem<T>& p, int left) : p_(p), column_(min(left + kOwn * lane(), p.width - kOwn)) {
    UNROLL for (int j = 0; j < kOwn; ++j) offsets_[j] = 0, scales_[j] = nonzero(0);
  }

  DEVICE void fetch(int k) {
    UNROLL for (int i = 0; i < Groups; ++i) {
      const unsigned group = min((k + i * kRound / Groups) >> p_.group_log2, p_.groups - 1);
      const uint64_t start = uint64_t{group} * p_.width;
      next_scales_[i] = load<kOwn>(p_.scales + start + column_);
      next_zeros_[i] = (p_.qzeros + start / 8)[column_ / 8];
    }
  }

  // Conversion i ends the group before the round's group i.
  DEVICE void store_shared(Conversion (&to)[Groups]) {
    UNROLL for (int i = 0; i < Groups; ++i) {
      Pack<float, kOwn> scales = widen(next_scales_[i]), ratios;
      UNROLL for (int j = 0; j < kOwn; ++j) ratios[j] = scales_[j] * fast_reciprocal(nonzero(scales[j]));
      put(to[i], ratios);
      UNROLL for (int j = 0; j < kOwn; ++j) {
        offsets_[j] = -float(kOffset<T> | (((next_zeros_[i] >> 4 * (column_ % 8 + j)) + p_.zero_offset) & 15));
        scales_[j] = nonzero(scales[j]);
      }
    }
  }

  // Ends the last group, and leaves plain numbers.
  DEVICE void finish(Conversion& to) const { put(to, scales_); }

 private:
  static constexpr int kOwn = kStrip / wave_size;

  DEVICE void put(Conversion& to, const Pack<float, kOwn>& ratios) const {
    store(to.offsets + kOwn * lane(), offsets_);
    store(to.ratios + kOwn * lane(), ratios);
  }

  const Problem<T>& p_;
  const unsigned column_;
  Pack<T, kOwn> next_scales_[Groups];
  uint32_t next_zeros_[Groups];
  Pack<float, kOwn> offsets_, scales_;
};

// A wave's columns. One load brings four of them, so row r of tile j is column 4r + j.
template <class T, int TokenTiles>
class Strip {
 public:
  DEVICE Strip(const Problem<T>& p, int left) : p_(p), left_(left) {
    UNROLL for (int slot = 0; slot < kSlots; ++slot) {
      own_bytes_[slot] = 4 * (first_own_word<T>() * p.width + min(left + own_column(slot), p.width - kStripTiles));
    }
  }

  // The step's place in the round says which registers it goes to.
  DEVICE void fetch(int k, int step) {
    // Otherwise LLVM keeps a 64-bit address in each lane, though the load can add these offsets to a scalar address.
    UNROLL for (int slot = 0; slot < kSlots; ++slot) own_bytes_[slot] = opaque(own_bytes_[slot]);
    UNROLL for (int word = 0; word < kOwnWords; ++word) {
      const auto* row = reinterpret_cast<const char*>(p_.qweight + uint64_t{k / 8u + word} * p_.width);
      UNROLL for (int slot = 0; slot < kSlots; ++slot) words_[step][word][slot] =
          load_streaming(row + own_bytes_[slot]);
    }
  }

  template <class SharedInputs>
  DEVICE void multiply_add(int step, const SharedInputs& x) {
    using tile::Side;
    // In a register, it lets one instruction both mask a word and set these bits.
    const uint32_t exponents = opaque(kOffsetPair<T>);
    const auto ones = make_fragment<T, Side::left>(0, [](int, int, int) { return kOnePair<T>; });
    UNROLL for (int half = 0; half < 2; ++half) {
      tile::RightFragment<T> tokens[TokenTiles];
      UNROLL for (int t = 0; t < TokenTiles; ++t) {
        tokens[t] = make_fragment<T, Side::right>(half, [&](int slot, int word, int i) {
          const T* row = x[16 * t + tile::RightFragment<T>::row(slot * kPairsInTile)];
          return load<8>(row + kStep * step + 8 * (first_own_word<T>() + word)).words[i];
        });
        tile::multiply_add(x_sums_[t], ones, tokens[t]);
      }
      UNROLL for (int j = 0; j < kStripTiles; ++j) {
        const auto weights = make_fragment<T, Side::left>(
            half, [&](int slot, int word, int i) { return weight_pair<T>(words_[step][word][slot][j], i, exponents); });
        UNROLL for (int t = 0; t < TokenTiles; ++t) tile::multiply_add(accumulators_[t][j], weights, tokens[t]);
        if (tile::kIsPlain) schedule_barrier();
      }
    }
  }

  DEVICE void convert(const Conversion& conversion) {
    UNROLL for (int slot = 0; slot < kSlots; ++slot) {
      const auto offsets = load<kStripTiles>(conversion.offsets + own_column(slot));
      const auto ratios = load<kStripTiles>(conversion.ratios + own_column(slot));
      for_each_token(slot, [&](int t, int i) {
        UNROLL for (int j = 0; j < kStripTiles; ++j) {
          accumulators_[t][j][i] = fmaf(offsets[j], x_sums_[t][i], accumulators_[t][j][i]) * ratios[j];
        }
      });
    }
    schedule_barrier();
    UNROLL for (int t = 0; t < TokenTiles; ++t) x_sums_[t] = {};
  }

  DEVICE void write(int top, int split) const {
    UNROLL for (int slot = 0; slot < kSlots; ++slot) {
      const int column = left_ + own_column(slot);
      if (column >= p_.width) continue;
      Pack<float, kStripTiles> bias{};
      if (p_.bias && split == 0) bias = widen(load<kStripTiles>(p_.bias + column));
      for_each_token(slot, [&](int t, int i) {
        const int token = top + 16 * t + Accumulator::column(i);
        if (token >= p_.height) return;
        Pack<float, kStripTiles> values;
        UNROLL for (int j = 0; j < kStripTiles; ++j) values[j] = accumulators_[t][j][i] + bias[j];
        const int64_t index = int64_t{split * p_.height + token} * p_.width + column;
        if (p_.partial) {
          store(p_.partial + index, values);
        } else {
          store(p_.y + index, narrow<T>(values));
        }
      });
    }
  }

 private:
  static DEVICE int own_column(int slot) { return kStripTiles * Accumulator::row_of_slot(slot); }

  // Calls `body(token tile, index in an accumulator)`.
  template <class Body>
  static DEVICE void for_each_token(int slot, Body body) {
    UNROLL for (int t = 0; t < TokenTiles; ++t) {
      UNROLL for (int i = 0; i < Accumulator::kSize; ++i) {
        if (Accumulator::slot(i) == slot) body(t, i);
      }
    }
  }

  const Problem<T>& p_;
  const int left_;
  unsigned own_bytes_[kSlots];  // From the start of a step's first row of words.
  Words words_[kSteps][kOwnWords][kSlots];
  Accumulator accumulators_[TokenTiles][kStripTiles], x_sums_[TokenTiles];
};

// `Groups` is how many a round has. Blocks that read the same weights are neighbours, and find them in the cache.
template <class T, int TokenTiles, int Groups>
__global__ void __launch_bounds__(kWaves* wave_size) tiles_kernel(const Problem<T> p) {
  constexpr int kTokens = 16 * TokenTiles;
  __shared__ typename InputLoader<T, kTokens>::Shared shared_x[2];
  __shared__ Conversion conversions[kWaves][Groups];
  const int top = blockIdx.x % ceil_div(p.height, kTokens) * kTokens;
  const int left = blockIdx.x / ceil_div(p.height, kTokens) * kBlockColumns + kStrip * wave();
  const int first = blockIdx.y * p.split_depth, end = min(first + p.split_depth, p.depth);
  InputLoader<T, kTokens> inputs(p, top);
  Scales<T, Groups> scales(p, left);
  Strip<T, TokenTiles> strip(p, left);
  // Loads keep their order and none is skipped, so that a wait for one need not wait for the later ones. Past the end,
  // they repeat the last step.
  const auto fetch_weights = [&](int k, int step) {
    schedule_barrier();
    strip.fetch(min(k + kStep * step, end - kStep), step);
    schedule_barrier();
  };
  const auto fetch_round = [&](int k) {
    inputs.fetch(k);
    scales.fetch(k);
  };
  // The plain tile has no registers to hold the next round while it multiplies.
  constexpr bool kFetchesEarly = !tile::kIsPlain || TokenTiles == 1;

  fetch_round(first);
  UNROLL for (int step = 0; step < kSteps; ++step) fetch_weights(first, step);
  NO_UNROLL for (int k = first, buffer = 0; k < end; k += kRound, buffer ^= 1) {
    hipext::wave_sync();
    inputs.store_shared(k, shared_x[buffer]);
    scales.store_shared(conversions[wave()]);
    sync_shared();
    if (kFetchesEarly) fetch_round(k + kRound);
    UNROLL for (int step = 0; step < kSteps; ++step) {
      if (step * Groups % kSteps == 0) strip.convert(conversions[wave()][step * Groups / kSteps]);
      strip.multiply_add(step, shared_x[buffer]);
      fetch_weights(k + kRound, step);
    }
    if (!kFetchesEarly) fetch_round(k + kRound);
  }
  trigger_dependent_launch();
  hipext::wave_sync();
  scales.finish(conversions[wave()][0]);
  hipext::wave_sync();
  strip.convert(conversions[wave()][0]);
  strip.write(top, blockIdx.y);
}

constexpr int kSumThreads = 128;

// A thread takes four of the `count` outputs.
template <class T>
__global__ void __launch_bounds__(kSumThreads)
    sum_splits_kernel(unsigned first_block, const float* partial, int splits, int count, T* y) {
  const int index = 4 * ((first_block + blockIdx.x) * kSumThreads + threadIdx.x);
  grid_dependency_wait();
  if (index >= count) return;
  Pack<float, 4> total{};
#pragma unroll 8
  for (int split = 0; split < splits; ++split) {
    const auto part = load<4>(partial + split * count + index);
    UNROLL for (int j = 0; j < 4; ++j) total[j] += part[j];
  }
  store(y + index, narrow<T>(total));
}

template <class T, int TokenTiles>
void launch(Problem<T> p, int32_t device) {
  constexpr int kBlocksPerMultiprocessor = TokenTiles == 1 ? 4 : 3;  // As many as the registers allow on Hopper.
  const hipext::DeviceLimits limits = hipext::device_limits(device);
  const int64_t count = int64_t{ceil_div(p.height, 16 * TokenTiles)} * ceil_div(p.width, kBlockColumns);
  // As many splits as fill the GPU once. But a split's results should take fewer bytes than its weights: a column has 4
  // bytes for each row of x, and half a byte for each input.
  const int wanted = max<int64_t>(1, kBlocksPerMultiprocessor * limits.multiprocessors / count);
  const int min_depth = 8 * p.height;
  p.split_depth = kRound * ceil_div(max(ceil_div(p.depth, wanted), min_depth), kRound);
  const int splits = ceil_div(p.depth, p.split_depth);
  const Workspace partial = splits > 1 ? Workspace(device, Dtype::float32, {splits, p.height, p.width}) : Workspace();
  p.partial = partial.as<float>();
  const auto kernel = p.group_log2 == 5   ? tiles_kernel<T, TokenTiles, 4>
                      : p.group_log2 == 6 ? tiles_kernel<T, TokenTiles, 2>
                                          : tiles_kernel<T, TokenTiles, 1>;
  hipext::launch("gptq_gemm", kernel, device, {{grid_size(count), grid_size(splits)}, kWaves * limits.wave_size}, p);
  if (splits == 1) return;
  const int outputs = p.height * p.width;
  launch_dependent("gptq_gemm", sum_splits_kernel<T>, device, ceil_div(outputs, 4 * kSumThreads), kSumThreads,
                   p.partial, splits, outputs, p.y);
}

}  // namespace
}  // namespace kernels::gptq

void kernels::gptq_gemm_on_tiles(Rows x, Dense qweight, Dense qzeros, Dense scales, Dense bias, int64_t zero_offset,
                                 Rows y) {
  if (!x.size[0]) return;
  with_half_type(x.dtype, [&](auto type) {
    using T = decltype(type);
    const gptq::Quantized<T> weights(qweight, qzeros, scales, Array(), zero_offset);
    const gptq::Problem<T> p{weights, x.as<T>(), bias.as<T>(), y.as<T>(), nullptr, int(x.size[0]), 0};
    if (p.height <= 16) return gptq::launch<T, 1>(p, x.device);
    gptq::launch<T, 2>(p, x.device);
  });
}
