// The product on wgmma, which reads x from shared memory by itself. Four strips make a group of warps.
#include "hopper.cuh"
#include "tensor_core/gemm.cuh"

namespace kernels::gptq {
namespace {

template <class T, int Octets, int Strips>
struct GroupProduct {
  static constexpr int kOctets = Octets, kTokenBytes = sizeof(T[64]), kStrips = Strips, kMostWarps = 16;
  // `publish` waits for every copy in flight, so weights can only be fetched after it.
  static constexpr bool kArranges = true, kTwoRoundsAhead = false;
  using Inputs = hopper::Swizzled<T, 8 * Octets, kRound>;

  static DEVICE char* piece_at(Inputs& inputs, unsigned token, unsigned piece) {
    return reinterpret_cast<char*>(&inputs.slabs[piece / 8][token][8 * ((piece ^ token) % 8)]);
  }

  static DEVICE char* fetched_at(Inputs& inputs, int token) {
    return piece_at(inputs, token + threadIdx.x / 16, threadIdx.x % 16);
  }

  // A lane's weights lie in a row, where wgmma expects two of every eight. So four lanes transpose their pairs of x.
  static DEVICE char* arranged_at(Inputs& inputs, int token) {
    return piece_at(inputs, token + threadIdx.x / 4 % 2, threadIdx.x % 4 * 4 + threadIdx.x / 8);
  }

  static DEVICE void arrange(char* to, const Words& x) {
    __syncwarp();
    hopper::store_matrices(hopper::shared_address(to), x);
  }

  static DEVICE void publish() { hopper::publish(); }

  template <class Sums>
  static DEVICE void multiply(Sums& sums, const Words (&weights)[2][2], const Inputs& inputs, int step, bool finish) {
    hopper::begin_products();
    UNROLL for (int half = 0; half < 2; ++half) {
      UNROLL for (int pair = 0; pair < 2; ++pair) {
        hopper::start_product<true, T>(sums[pair], tile::Left<T>{weights[pair][half]},
                                       inputs.rows_from(0, 2 * step + half));
      }
    }
    hopper::end_products();
    finish ? hopper::settle<0>(sums[0], sums[1]) : hopper::settle<1>();
  }
};

}  // namespace

template <class T>
void launch_with_warp_groups(const Problem<T>& p, int32_t device, int strips) {
  with_octets<4>(p.height, [&](auto octets) {
    constexpr int kOctets = decltype(octets)::value;
    (strips == 4 ? launch_gemm<GroupProduct<T, kOctets, 4>, T> : launch_gemm<GroupProduct<T, kOctets, 8>, T>)(p, device,
                                                                                                              strips);
  });
}

template void launch_with_warp_groups(const Problem<float16>&, int32_t, int);
template void launch_with_warp_groups(const Problem<bfloat16>&, int32_t, int);

}  // namespace kernels::gptq
