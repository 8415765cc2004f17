// The product on mma, and the choice of a block's shape.
#include "tensor_core/gptq.h"

#include "gptq/groups.h"
#include "tensor_core/gemm.cuh"

namespace kernels {
namespace {

using namespace gptq;

template <class T, int NTiles>
class WarpMma {
 public:
  static constexpr int kNTiles = NTiles;
  static constexpr int kMaxWarps = NTiles == 1 ? 32 : NTiles == 2 ? 28 : 16;  // That the registers allow.
  // Reordering x makes the weights cheaper to unpack, which pays while x has few tokens.
  static constexpr bool kArranges = NTiles <= 2;
  using Inputs = Words[8 * NTiles][4 * kSteps];

  // A warp takes two tokens at a time. Odd tokens swap their steps in pairs, to lie in other banks.
  DEVICE WarpMma(const Problem<T>& p, Inputs* inputs, int strip, int slice)
      : inputs_(inputs),
        own_(inputs[0][2 * strip] + (threadIdx.x ^ threadIdx.x / 16 * 4)),
        from_(p.x + int64_t{blockIdx.y * 8 * NTiles + 2 * strip + threadIdx.x / 16} * p.depth +
              (kRound * slice + threadIdx.x % 16 * 8)),
        depth_(p.depth),
        tokens_(min<int>(p.height - blockIdx.y * 8 * NTiles, 8 * NTiles) - 2 * strip) {}

  DEVICE void fetch(int buffer) {
    for_own_pieces(buffer, [&](int token, Words* piece) {
      copy_async(piece, from_ + unsigned(token * depth_), token + threadIdx.x / 16 < tokens_);
    });
    from_ += kRound * blockDim.z;
  }

  DEVICE void before_barrier(int buffer) {
    if constexpr (kArranges) for_own_pieces(buffer, [](int, Words* piece) { *piece = paired(*piece); });
  }

  DEVICE void after_barrier(int) {}

  template <class Accumulators>
  DEVICE void multiply_add(Accumulators& accumulators, const Words (&weights)[2][2], int buffer, int step, bool) const {
    UNROLL for (int n_tile = 0; n_tile < NTiles; ++n_tile) {
      const Words x = inputs_[buffer][8 * n_tile + threadIdx.x / 4][step / 2 * 8 + (step % 2 * 4 ^ threadIdx.x % 8)];
      UNROLL for (int half = 0; half < 2; ++half) {
        UNROLL for (int pair = 0; pair < 2; ++pair) {
          tile::forms::mma_m16n8k16<T>(&accumulators[pair][n_tile / 2][n_tile % 2 * 4], weights[pair][half],
                                       x[2 * half], x[2 * half + 1]);
        }
      }
    }
  }

 private:
  template <class Body>
  DEVICE void for_own_pieces(int buffer, Body body) const {
    NO_UNROLL for (int token = 0; token < tokens_; token += 2 * blockDim.y) {
      body(token, own_ + (8 * NTiles * buffer + token) * 4 * kSteps);
    }
  }

  Inputs* const inputs_;
  Words* const own_;
  const T* from_;
  const int depth_, tokens_;
};

template <class T>
Problem<T> problem_of(Rows x, Dense qweight, Dense qzeros, Dense scales, Dense bias, int zero_offset, Rows y) {
  const int height = x.size[0], width = y.size[1], depth = x.size[1], group = group_log2(depth, scales.size[0]);
  const uint32_t *words = qweight.as<uint32_t>(), *zeros = qzeros.as<uint32_t>();
  return {x.as<T>(), scales.as<T>(), bias.as<T>(), words, zeros, y.as<T>(), height, width, depth, group, zero_offset};
}

}  // namespace

void gptq_tensor_core(Rows x, Dense qweight, Dense qzeros, Dense scales, Dense bias, int64_t zero_offset, bool hopper,
                      Rows y) {
  const int height = x.size[0], width = y.size[1];
  if (!height) return;
  const int multiprocessors = hipext::device_limits(x.device).multiprocessors;
  // A task is one strip for one block's tokens.
  const auto tasks = [&](int tokens) { return int64_t{width / 32} * ceil_div(height, tokens); };
  // A block takes 64, 32, 16 or 8 tokens. With fewer, the weights are read more often. That pays where blocks of 64
  // would have too few strips to share their x, and where part of the GPU would idle.
  int tokens = tasks(32) > 4 * multiprocessors ? 64 : 32;
  while (tokens > 8 && tasks(tokens / 2) <= multiprocessors) tokens /= 2;
  tokens = min(tokens, height);
  // The strips are spread evenly over as few waves of blocks as can hold them.
  const int64_t waves_of_blocks = ceil_div(tasks(tokens), multiprocessors * kMaxStrips);
  const int strips = min<int64_t>(width / 32, ceil_div(tasks(tokens), multiprocessors * waves_of_blocks));
  with_half_type(x.dtype, [&](auto type) {
    using T = decltype(type);
    const Problem<T> p = problem_of<T>(x, qweight, qzeros, scales, bias, zero_offset, y);
#if defined(HIPEXT_BUILT_HOPPER_GPTQ_CU)
    if (hopper) return launch_with_warpgroups(p, x.device, tokens, 4 * ceil_div(strips, 4));
#endif
    with_n_tiles<1>(tokens,
                    [&](auto n_tiles) { launch_gemm<WarpMma<T, decltype(n_tiles)::value>>(p, x.device, strips); });
  });
}

void gptq_prefill(Rows x, Dense qweight, Dense qzeros, Dense scales, Dense bias, int64_t zero_offset, Rows y) {
#if defined(HIPEXT_BUILT_HOPPER_PREFILL_CU)
  if (!x.size[0]) return;
  with_half_type(x.dtype, [&](auto type) {
    launch_prefill(problem_of<decltype(type)>(x, qweight, qzeros, scales, bias, zero_offset, y), x.device);
  });
#else
  throw std::runtime_error("the Hopper path was not built");
#endif
}

}  // namespace kernels
