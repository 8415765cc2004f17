// The product for many tokens, which is bound by the tensor cores. A producer thread loads by TMA, and each of two
// consumer warpgroups takes four strips for 128 tokens.
//
// With so many tokens, it is cheaper to scale the weights than the accumulators. Nothing then touches those until the
// end, so the products never pause.
#include "tensor_core/arrange.cuh"

namespace kernels::gptq {
namespace {

using namespace hopper;

constexpr int kConsumerWarps = kPrefillColumns / 32, kThreads = kWarpgroupThreads + 32 * kConsumerWarps;
constexpr int kStages = 4;  // As many as fit shared memory.
constexpr int kProducerRegisters = 40, kConsumerRegisters = 232;

template <class T>
DEVICE uint32_t multiply_pairs(uint32_t a, uint32_t b) {
  const Pair<T> product = __hmul2(reinterpret_cast<const Pair<T>&>(a), reinterpret_cast<const Pair<T>&>(b));
  return reinterpret_cast<const uint32_t&>(product);
}

// A block's shared memory, and its work.
template <class T, int GroupSteps>
struct Block {
  static constexpr int kWordRows = kRound / 8, kGroups = kSteps / GroupSteps;

  struct Weights {
    Words words[kWordRows][kPrefillColumns / 4 + 2];  // The padding keeps four rows of one column in different banks.
    Pack<T, 4> scales[kGroups][kPrefillColumns / 4];
    uint16_t zeros[kGroups][kPrefillColumns / 4];
  };

  SwizzledMatrix<T, kPrefillTokens, kRound> x[kStages];
  Weights weights[kStages];
  Pipeline<kStages> pipeline;

  // Blocks that share their weights are neighbours, so that those come from memory once.
  static DEVICE int top() { return blockIdx.x * kPrefillTokens; }
  static DEVICE int left() { return blockIdx.y * kPrefillColumns; }

  // Columns past the matrix keep whatever shared memory held.
  DEVICE void produce(const Problem<T>& p) {
    const int columns = min(p.width - left(), kPrefillColumns);
    const int word_bytes = 4 * columns, scale_bytes = 2 * columns, zero_bytes = columns / 2;
    const int bytes = sizeof x[0] + kWordRows * word_bytes + kGroups * (scale_bytes + zero_bytes);
    for (int round = 0; round < p.depth / kRound; ++round) {
      const int stage = round % kStages, k = round * kRound;
      Mbarrier& done = pipeline.producer_acquire(round, bytes);
      tma_bulk_load(&x[stage], p.x + int64_t{top()} * p.depth + k * kPrefillTokens, sizeof x[0], done);
      Weights& to = weights[stage];
      UNROLL for (int row = 0; row < kWordRows; ++row) {
        tma_bulk_load(to.words[row], p.qweight + int64_t{k / 8 + row} * p.width + left(), word_bytes, done);
      }
      UNROLL for (int group = 0; group < kGroups; ++group) {
        const int64_t first = int64_t{(k + 32 * GroupSteps * group) >> p.group_log2} * p.width + left();
        tma_bulk_load(to.scales[group], p.scales + first, scale_bytes, done);
        tma_bulk_load(to.zeros[group], p.qzeros + first / 8, zero_bytes, done);
      }
    }
  }

  DEVICE void consume(const Problem<T>& p, int strip) {
    const int quad = 8 * strip + lane() / 4;  // Four lanes share four columns.
    Accumulator accumulators[2][kPrefillTokens / 16];
    NO_UNROLL for (int round = 0; round < p.depth / kRound; ++round) {
      const Weights& from = weights[round % kStages];
      Words zeros, scales;
      pipeline.consumer_wait(round);
      UNROLL for (int step = 0; step < kSteps; ++step) {
        if (step % GroupSteps == 0) {
          zeros = zero_points<T>(from.zeros[step / GroupSteps][quad], p.zero_offset);
          const auto pairs = from.scales[step / GroupSteps][quad].words;
          UNROLL for (int j = 0; j < 4; ++j) scales[j] = pack_halves(pairs[j / 2], pairs[j / 2], j % 2);
        }
        const Words words = from.words[4 * step + lane() % 4][quad];
        tile::LeftFragment<T> fragments[2][2];
        UNROLL for (int j = 0; j < 4; ++j) {
          UNROLL for (int i = 0; i < 4; ++i) {
            fragments[j / 2][i / 2].words[i % 2 * 2 + j % 2] =
                multiply_pairs<T>(subtract_zero_point<T, true>(words[j], i, zeros[j]), scales[j]);
          }
        }
        wgmma_fence();
        UNROLL for (int half = 0; half < 2; ++half) {
          UNROLL for (int pair = 0; pair < 2; ++pair) {
            wgmma<true, T>(accumulators[pair], fragments[pair][half], x[round % kStages].rows_from(0, 2 * step + half));
          }
        }
        wgmma_commit();
        wgmma_wait<1>();
        if (step == 0 && round > 0) pipeline.consumer_release_alone(round - 1);
      }
    }
    wgmma_wait<0>(accumulators[0], accumulators[1]);

    const int column = left() + 4 * quad;
    if (column >= p.width) return;
    const Pack<float, 4> bias = p.bias ? widen(load<4>(p.bias + column)) : Pack<float, 4>{};
    UNROLL for (int i = 0; i < kPrefillTokens / 4; ++i) {
      const int token = top() + token_of(i);
      Pack<float, 4> total;
      UNROLL for (int j = 0; j < 4; ++j) total[j] = value_at(accumulators, i, j) + bias[j];
      if (token < p.height) store(p.y + int64_t{token} * p.width + column, narrow<T>(total));
    }
  }
};

template <class T, int GroupSteps>
__global__ void __launch_bounds__(kThreads, 1) prefill_kernel(const Problem<T> p) {
  auto& block = dynamic_shared<Block<T, GroupSteps>>();
  if (threadIdx.x == 0) {
    block.pipeline.init(32 * kConsumerWarps);
    fence_async_proxy();
  }
  __syncthreads();
  if (warpgroup() == 0) {
    release_registers<kProducerRegisters>();
    if (threadIdx.x == 0) block.produce(p);
  } else {
    acquire_registers<kConsumerRegisters>();
    block.consume(p, wave() - kWarpgroupWarps);
  }
}

}  // namespace

template <class T>
void launch_prefill(const Problem<T>& p, int32_t device) {
  const auto [work, arranged] = arrange<kPrefillTokens>(p, device);
  const auto kernel = p.group_log2 == 5   ? prefill_kernel<T, 1>
                      : p.group_log2 == 6 ? prefill_kernel<T, 2>
                                          : prefill_kernel<T, 4>;
  const dim3 blocks(ceil_div(p.height, kPrefillTokens), ceil_div(p.width, kPrefillColumns));
  hipext::launch("gptq_gemm", kernel, device, {blocks, kThreads, sizeof(Block<T, 1>)}, arranged);
}

template void launch_prefill(const Problem<float16>&, int32_t);
template void launch_prefill(const Problem<bfloat16>&, int32_t);

}  // namespace kernels::gptq
