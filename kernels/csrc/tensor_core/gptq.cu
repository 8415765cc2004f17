// The product on mma, and the choice of a block's shape.
#include "tensor_core/gptq.h"

#include "gptq/groups.h"
#include "tensor_core/gemm.cuh"

namespace kernels {
namespace {

using namespace gptq;

template <class T, int Octets>
class WarpProduct {
 public:
  static constexpr int kOctets = Octets;
  static constexpr int kMostWarps = Octets == 1 ? 32 : Octets == 2 ? 28 : 16;  // That the registers allow.
  static constexpr bool kArranges = Octets <= 2;
  using Inputs = Words[8 * Octets][4 * kSteps];

  // A warp takes two tokens at a time. Odd tokens swap their steps in pairs, to lie in other banks.
  DEVICE WarpProduct(const Problem<T>& p, Inputs* inputs, int strip, int slice)
      : inputs_(inputs),
        own_(inputs[0][2 * strip] + (threadIdx.x ^ threadIdx.x / 16 * 4)),
        from_(p.x + int64_t{blockIdx.y * 8 * Octets + 2 * strip + threadIdx.x / 16} * p.depth +
              (kRound * slice + threadIdx.x % 16 * 8)),
        depth_(p.depth),
        tokens_(lesser<int>(p.height - blockIdx.y * 8 * Octets, 8 * Octets) - 2 * strip) {}

  DEVICE void fetch(int buffer) {
    for_own_pieces(buffer, [&](int token, Words* piece) {
      start_copy(piece, from_ + unsigned(token * depth_), token + threadIdx.x / 16 < tokens_);
    });
    from_ += kRound * blockDim.z;
  }

  DEVICE void before_barrier(int buffer) {
    if constexpr (kArranges) for_own_pieces(buffer, [](int, Words* piece) { *piece = paired(*piece); });
  }

  DEVICE void after_barrier(int) {}

  template <class Sums>
  DEVICE void multiply(Sums& sums, const Words (&weights)[2][2], int buffer, int step, bool) const {
    UNROLL for (int octet = 0; octet < Octets; ++octet) {
      const Words x = inputs_[buffer][8 * octet + threadIdx.x / 4][step / 2 * 8 + (step % 2 * 4 ^ threadIdx.x % 8)];
      UNROLL for (int half = 0; half < 2; ++half) {
        UNROLL for (int pair = 0; pair < 2; ++pair) {
          tile::forms::mma<T>(&sums[pair][octet / 2][octet % 2 * 4], weights[pair][half], x[2 * half], x[2 * half + 1]);
        }
      }
    }
  }

 private:
  template <class Body>
  DEVICE void for_own_pieces(int buffer, Body body) const {
    NO_UNROLL for (int token = 0; token < tokens_; token += 2 * blockDim.y)
        body(token, own_ + (8 * Octets * buffer + token) * 4 * kSteps);
  }

  Inputs* const inputs_;
  Words* const own_;
  const T* from_;
  const int depth_, tokens_;
};

}  // namespace

void gptq_tensor_core(Rows x, Dense qweight, Dense qzeros, Dense scales, Dense bias, int64_t zero_offset, bool hopper,
                      Rows y) {
  const int height = x.size[0], width = y.size[1], depth = x.size[1];
  if (!height) return;
  const int multiprocessors = hipext::device_limits(x.device).multiprocessors;
  const auto tasks = [&](int tokens) { return int64_t{width / 32} * ceil_div(height, tokens); };
  // With fewer tokens in a block the weights are read more often. That pays where 64 would have too few strips to
  // share them, and where part of the GPU would idle.
  int tokens = tasks(32) > 4 * multiprocessors ? 64 : 32;
  while (tokens > 8 && tasks(tokens / 2) <= multiprocessors) tokens /= 2;
  tokens = lesser(tokens, height);
  const int64_t turns = ceil_div(tasks(tokens), multiprocessors * kMostStrips);
  const int strips = lesser<int64_t>(width / 32, ceil_div(tasks(tokens), multiprocessors * turns));
  with_half_type(x.dtype, [&](auto type) {
    using T = decltype(type);
    const Problem<T> p{x.as<T>(),
                       scales.as<T>(),
                       bias.as<T>(),
                       qweight.as<uint32_t>(),
                       qzeros.as<uint32_t>(),
                       y.as<T>(),
                       height,
                       width,
                       depth,
                       group_log2(depth, scales.size[0]),
                       int(zero_offset)};
#if defined(HIPEXT_BUILT_HOPPER_GPTQ_CU)
    if (hopper) return launch_with_warpgroups(p, x.device, tokens, 4 * ceil_div(strips, 4));
#endif
    with_octets<1>(tokens,
                   [&](auto octets) { launch_gemm<WarpProduct<T, decltype(octets)::value>>(p, x.device, strips); });
  });
}

}  // namespace kernels
