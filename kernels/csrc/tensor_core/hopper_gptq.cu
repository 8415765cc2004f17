// The product on wgmma, which reads x from shared memory by itself. Four strips make a warpgroup.
//
// The warps are short of instructions, not of memory. So a first kernel lays x out exactly as shared memory wants it,
// and a round of it is then one bulk copy.
#include "hopper.cuh"
#include "tensor_core/gemm.cuh"

namespace kernels::gptq {
namespace {

// A block takes one round of its tokens. A lane's weights lie in a row, where wgmma expects two of every eight, so the
// pairs of each step are transposed.
template <class T, int Tokens>
__global__ void arrange_kernel(const Problem<T> p, uint32_t* work) {
  const unsigned token = threadIdx.x / 16, piece = threadIdx.x % 16, row = blockIdx.y * Tokens + token;
  const Words x =
      row < p.height ? paired(load<8>(p.x + int64_t{row} * p.depth + blockIdx.x * kRound + 8 * piece).words) : Words{};
  uint32_t* const line =
      work + (((int64_t{blockIdx.y} * gridDim.x + blockIdx.x) * 2 + piece / 8) * Tokens + token) * 32;
  UNROLL for (int i = 0; i < 4; ++i) line[((piece & 4 | i) ^ token % 8) * 4 + piece % 4] = x[i];
}

template <class T, int Octets>
class WarpgroupProduct {
 public:
  static constexpr int kOctets = Octets, kMostWarps = 16;
  static constexpr bool kArranges = true;
  using Inputs = hopper::Swizzled<T, 8 * Octets, kRound>;

  DEVICE WarpgroupProduct(const Problem<T>& p, Inputs* inputs, int strip, int slice)
      : inputs_(inputs),
        from_(p.x + (int64_t{blockIdx.y} * p.depth + kRound * slice) * 8 * Octets),
        leads_(strip == 0 && threadIdx.x == 0) {
    __shared__ hopper::Barrier arrived[kMostWarps / 4][2];
    arrived_ = arrived[slice];
    if (!leads_) return;
    arrived_[0].init(1);
    arrived_[1].init(1);
    hopper::fence_async_proxy();
  }

  DEVICE void fetch(int buffer) {
    if (leads_) {
      arrived_[buffer].arrive_expecting(sizeof(Inputs));
      hopper::start_bulk_copy(inputs_ + buffer, from_, sizeof(Inputs), arrived_[buffer]);
    }
    from_ += blockDim.z * (kRound * 8 * Octets);
  }

  DEVICE void before_barrier(int) {}
  DEVICE void after_barrier(int buffer) { arrived_[buffer].wait(round_++ / 2); }

  template <class Sums>
  DEVICE void multiply(Sums& sums, const Words (&weights)[2][2], int buffer, int step, bool finish) const {
    hopper::wgmma_fence();
    UNROLL for (int half = 0; half < 2; ++half) {
      UNROLL for (int pair = 0; pair < 2; ++pair) {
        hopper::wgmma<true, T>(sums[pair], tile::Left<T>{weights[pair][half]},
                               inputs_[buffer].rows_from(0, 2 * step + half));
      }
    }
    hopper::wgmma_commit();
    finish ? hopper::wgmma_wait<0>(sums[0], sums[1]) : hopper::wgmma_wait<1>();
  }

 private:
  Inputs* const inputs_;
  const T* from_;
  const bool leads_;
  hopper::Barrier* arrived_;
  unsigned round_ = 0;
};

}  // namespace

template <class T>
void launch_with_warpgroups(const Problem<T>& p, int32_t device, int tokens, int strips) {
  with_octets<4>(tokens, [&](auto octets) {
    constexpr int kOctets = decltype(octets)::value, kTokens = 8 * kOctets;
    const Workspace work(device, Dtype::float16, {ceil_div(p.height, kTokens), kTokens, p.depth});
    hipext::launch("gptq_gemm", arrange_kernel<T, kTokens>, device,
                   {{blocks(p.depth / kRound), blocks(ceil_div(p.height, kTokens))}, 16 * kTokens}, p,
                   work.as<uint32_t>());
    Problem<T> arranged = p;
    arranged.x = work.as<T>();
    launch_gemm<WarpgroupProduct<T, kOctets>>(arranged, device, strips);
  });
}

template void launch_with_warpgroups(const Problem<float16>&, int32_t, int, int);
template void launch_with_warpgroups(const Problem<bfloat16>&, int32_t, int, int);

}  // namespace kernels::gptq
