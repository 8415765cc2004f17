// The product on mma, and the choice of a block's shape.
#include "tensor_core/gptq.h"

#include "tensor_core/gemm.cuh"

namespace kernels {
namespace {

using namespace gptq;

template <class T, int Octets>
struct WarpProduct {
  static constexpr int kOctets = Octets, kTokenBytes = sizeof(T[kRound]);
  static constexpr int kMostWarps = Octets == 1 ? 32 : Octets == 2 ? 28 : 16;  // That the registers allow.
  static constexpr int kStrips = 0;                                            // Any number.
  static constexpr bool kArranges = Octets <= 2, kTwoRoundsAhead = true;
  using Inputs = Words[8 * Octets][4 * kSteps];

  // Odd tokens swap their steps in pairs, to lie in other banks.
  static DEVICE char* fetched_at(Inputs& inputs, int token) {
    return reinterpret_cast<char*>(inputs[token] + (threadIdx.x ^ threadIdx.x / 16 * 4));
  }

  static DEVICE char* arranged_at(Inputs& inputs, int token) { return fetched_at(inputs, token); }
  static DEVICE void arrange(char* to, const Words& x) { *reinterpret_cast<Words*>(to) = x; }
  static DEVICE void publish() {}

  template <class Sums>
  static DEVICE void multiply(Sums& sums, const Words (&weights)[2][2], const Inputs& inputs, int step, bool) {
    UNROLL for (int octet = 0; octet < Octets; ++octet) {
      const Words x = inputs[8 * octet + threadIdx.x / 4][step / 2 * 8 + (step % 2 * 4 ^ threadIdx.x % 8)];
      UNROLL for (int half = 0; half < 2; ++half) {
        UNROLL for (int pair = 0; pair < 2; ++pair) {
          tile::forms::mma<T>(&sums[pair][octet / 2][octet % 2 * 4], weights[pair][half], x[2 * half], x[2 * half + 1]);
        }
      }
    }
  }
};

}  // namespace

void gptq_tensor_core(In x, In qweight, In qzeros, In scales, In bias, int64_t group_size, int64_t zero_offset,
                      bool hopper, Out y) {
  const int height = x.size[0], width = y.size[1], group_log2 = scales.size[0] == 1 ? 31 : __builtin_ctz(group_size);
  if (!height) return;
  const int multiprocessors = hipext::device_limits(x.device).multiprocessors;
  const int64_t tasks = int64_t{width / 32} * ceil_div(height, 64),
                turns = ceil_div(tasks, multiprocessors * kMostStrips);
  const int strips = lesser<int64_t>(width / 32, ceil_div(tasks, multiprocessors * turns));
  with_half_type(x.dtype, [&](auto type) {
    using T = decltype(type);
    const Problem<T> p{x.as<T>(),       scales.as<T>(), bias.as<T>(), qweight.as<uint32_t>(), qzeros.as<uint32_t>(),
                       y.as<T>(),       height,         width,        int(x.size[1]),         group_log2,
                       int(zero_offset)};
#if defined(HIPEXT_BUILT_HOPPER_GPTQ_CU)
    if (hopper) return launch_with_warp_groups(p, x.device, 4 * ceil_div(strips, 4));
#endif
    with_octets<1>(height,
                   [&](auto octets) { launch_gemm<WarpProduct<T, decltype(octets)::value>>(p, x.device, strips); });
  });
}

}  // namespace kernels
