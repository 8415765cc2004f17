// The product on wgmma, which reads x from shared memory by itself. Four strips make a warpgroup.
#include "tensor_core/arrange.cuh"

namespace kernels::gptq {
namespace {

template <class T, int NTiles>
class WarpgroupMma {
 public:
  static constexpr int kNTiles = NTiles, kMaxWarps = 16;
  static constexpr bool kArranges = true;
  using Inputs = hopper::SwizzledMatrix<T, 8 * NTiles, kRound>;

  DEVICE WarpgroupMma(const Problem<T>& p, Inputs* inputs, int strip, int slice)
      : inputs_(inputs),
        from_(p.x + (int64_t{blockIdx.y} * p.depth + kRound * slice) * 8 * NTiles),
        is_producer_(strip == 0 && threadIdx.x == 0) {
    __shared__ hopper::Mbarrier arrived[kMaxWarps / hopper::kWarpgroupWarps][2];
    arrived_ = arrived[slice];
    if (!is_producer_) return;
    arrived_[0].init(1);
    arrived_[1].init(1);
    hopper::fence_async_proxy();
  }

  DEVICE void fetch(int buffer) {
    if (is_producer_) {
      arrived_[buffer].arrive_expect_bytes(sizeof(Inputs));
      hopper::tma_bulk_load(inputs_ + buffer, from_, sizeof(Inputs), arrived_[buffer]);
    }
    from_ += blockDim.z * (kRound * 8 * NTiles);
  }

  DEVICE void before_barrier(int) {}
  DEVICE void after_barrier(int buffer) { arrived_[buffer].wait(round_++ / 2); }

  template <class Accumulators>
  DEVICE void multiply_add(Accumulators& accumulators, const Words (&weights)[2][2], int buffer, int step,
                           bool ends_group) const {
    hopper::wgmma_fence();
    UNROLL for (int half = 0; half < 2; ++half) {
      UNROLL for (int pair = 0; pair < 2; ++pair) {
        hopper::wgmma<true, T>(accumulators[pair], tile::LeftFragment<T>{weights[pair][half]},
                               inputs_[buffer].rows_from(0, 2 * step + half));
      }
    }
    hopper::wgmma_commit();
    if (ends_group) {
      hopper::wgmma_wait<0>(accumulators[0], accumulators[1]);
    } else {
      hopper::wgmma_wait<1>();
    }
  }

 private:
  Inputs* const inputs_;
  const T* from_;
  const bool is_producer_;
  hopper::Mbarrier* arrived_;
  unsigned round_ = 0;
};

}  // namespace

template <class T>
void launch_with_warpgroups(const Problem<T>& p, int32_t device, int tokens, int strips) {
  with_n_tiles<4>(tokens, [&](auto n_tiles) {
    constexpr int kNTiles = decltype(n_tiles)::value;
    const auto [work, arranged] = arrange<8 * kNTiles>(p, device);
    launch_gemm<WarpgroupMma<T, kNTiles>>(arranged, device, strips);
  });
}

template void launch_with_warpgroups(const Problem<float16>&, int32_t, int, int);
template void launch_with_warpgroups(const Problem<bfloat16>&, int32_t, int, int);

}  // namespace kernels::gptq
