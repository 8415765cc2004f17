// torch's helpers for warps and blocks take a warp for a whole wave. These versions have warps of 32 lanes, and hipext
// gives their names to the calls of the `cuda` dialect.
#pragma once

#include <hipext/compat/warp.h>

#include <limits>

#if defined(HIPEXT_PROFILE)

// As with torch's, a value keeps its type.
#define HIPEXT_TORCH_SHUFFLE(name, Operand, source)                                                        \
  template <class T, HIPEXT_RANKS_LAST>                                                                    \
  HIPEXT_DEVICE T __hipext_torch_##name(T value, Operand operand, int width = 32, unsigned = 0, None...) { \
    return hipext::compat::from_lane(value, hipext::compat::source(operand, width));                       \
  }
HIPEXT_TORCH_SHUFFLE(WARP_SHFL, int, lane_at)
HIPEXT_TORCH_SHUFFLE(WARP_SHFL_UP, unsigned, lane_up)
HIPEXT_TORCH_SHUFFLE(WARP_SHFL_DOWN, unsigned, lane_down)
HIPEXT_TORCH_SHUFFLE(WARP_SHFL_XOR, int, lane_xor)
#undef HIPEXT_TORCH_SHUFFLE

template <class = void>
HIPEXT_DEVICE unsigned __hipext_torch_WARP_BALLOT(int predicate, unsigned mask = ~0u) {
  return hipext::compat::ballot(predicate) & mask;
}

template <class = void>
HIPEXT_DEVICE unsigned __hipext_torch_ACTIVE_MASK() {
  return hipext::compat::ballot(true);
}

template <class = void>
HIPEXT_DEVICE void __hipext_torch_WARP_SYNC(unsigned = 0) {
  hipext::compat::sync_warp();
}

namespace at::cuda {

#define HIPEXT_TORCH_LANE_FACT(name, Result, fact) \
  template <class = void>                          \
  HIPEXT_DEVICE Result __hipext_torch_##name() {   \
    return __hipext_##fact();                      \
  }
HIPEXT_TORCH_LANE_FACT(getLaneId, int, lane_id)
HIPEXT_TORCH_LANE_FACT(getLaneMaskLt, unsigned, lanemask_lt)
HIPEXT_TORCH_LANE_FACT(getLaneMaskLe, unsigned, lanemask_le)
HIPEXT_TORCH_LANE_FACT(getLaneMaskGt, unsigned, lanemask_gt)
HIPEXT_TORCH_LANE_FACT(getLaneMaskGe, unsigned, lanemask_ge)
#undef HIPEXT_TORCH_LANE_FACT

}  // namespace at::cuda

namespace hipext::compat {

struct Sum {
  template <class T>
  HIPEXT_DEVICE T combine(T a, T b) const {
    return a += b;
  }
};

struct LargestOrNan {
  template <class T>
  HIPEXT_DEVICE T combine(T a, T b) const {
    return a != a || a > b ? a : b;
  }
};

// torch's operations bring their own shuffle, which is the whole wave's. So only their `combine` is used.
template <class T, class Operation>
HIPEXT_DEVICE T reduce_to_first_lane(T value, const Operation& operation) {
  for (int step = 16; step; step /= 2) value = operation.combine(value, from_lane(value, lane_down(step, 32)));
  return value;
}

template <class Block, class T, class Operation>
HIPEXT_DEVICE T reduce_to_first_thread(T value, const Operation& operation, const T& identity, T* for_each_warp) {
  const int thread = Block::Tid();
  value = reduce_to_first_lane(value, operation);
  __syncthreads();  // An earlier reduction may still be reading.
  if (thread % 32 == 0) for_each_warp[thread / 32] = value;
  __syncthreads();
  if (thread >= 32) return identity;
  return reduce_to_first_lane(thread < Block::Warps() ? for_each_warp[thread] : identity, operation);
}

template <int dimensions>
struct BlockShape {
  static HIPEXT_DEVICE int Tid() { return threadIdx.x + (dimensions == 2 ? threadIdx.y * blockDim.x : 0); }
  static HIPEXT_DEVICE int Warps() { return blockDim.x * (dimensions == 2 ? blockDim.y : 1) / 32; }
};

}  // namespace hipext::compat

namespace at::native::cuda_utils {

using __hipext_torch_Block1D = hipext::compat::BlockShape<1>;
using __hipext_torch_Block2D = hipext::compat::BlockShape<2>;

template <class = void>
constexpr int __hipext_torch_kCUDABlockReduceMaxThreads() {
  return 32 * 32;
}

template <class T, HIPEXT_RANKS_LAST>
HIPEXT_DEVICE T __hipext_torch_WarpReduceSum(T value, None...) {
  return hipext::compat::reduce_to_first_lane(value, hipext::compat::Sum());
}

template <class T, HIPEXT_RANKS_LAST>
HIPEXT_DEVICE T __hipext_torch_WarpReduceMax(T value, None...) {
  return hipext::compat::reduce_to_first_lane(value, hipext::compat::LargestOrNan());
}

template <class T, class Operation, HIPEXT_RANKS_LAST>
HIPEXT_DEVICE T __hipext_torch_WarpReduce(T value, const Operation& operation, None...) {
  return hipext::compat::reduce_to_first_lane(value, operation);
}

template <class T, class Block = __hipext_torch_Block1D, HIPEXT_RANKS_LAST>
HIPEXT_DEVICE T __hipext_torch_BlockReduceSum(T value, T* shared, None...) {
  return hipext::compat::reduce_to_first_thread<Block>(value, hipext::compat::Sum(), T(0), shared);
}

template <class T, class Block = __hipext_torch_Block1D, HIPEXT_RANKS_LAST>
HIPEXT_DEVICE T __hipext_torch_BlockReduceMax(T value, T* shared, None...) {
  const T lowest = std::numeric_limits<T>::lowest();
  return hipext::compat::reduce_to_first_thread<Block>(value, hipext::compat::LargestOrNan(), lowest, shared);
}

template <class T, class Operation, class Block = __hipext_torch_Block1D, HIPEXT_RANKS_LAST>
HIPEXT_DEVICE T __hipext_torch_BlockReduce(T value, const Operation& operation, const T& identity, T* shared, None...) {
  return hipext::compat::reduce_to_first_thread<Block>(value, operation, identity, shared);
}

}  // namespace at::native::cuda_utils

#else
#define __hipext_torch_WARP_SHFL WARP_SHFL
#define __hipext_torch_WARP_SHFL_UP WARP_SHFL_UP
#define __hipext_torch_WARP_SHFL_DOWN WARP_SHFL_DOWN
#define __hipext_torch_WARP_SHFL_XOR WARP_SHFL_XOR
#define __hipext_torch_WARP_BALLOT WARP_BALLOT
#define __hipext_torch_WARP_SYNC WARP_SYNC
#define __hipext_torch_ACTIVE_MASK ACTIVE_MASK
#define __hipext_torch_getLaneId getLaneId
#define __hipext_torch_getLaneMaskLt getLaneMaskLt
#define __hipext_torch_getLaneMaskLe getLaneMaskLe
#define __hipext_torch_getLaneMaskGt getLaneMaskGt
#define __hipext_torch_getLaneMaskGe getLaneMaskGe
#define __hipext_torch_Block1D Block1D
#define __hipext_torch_Block2D Block2D
#define __hipext_torch_kCUDABlockReduceMaxThreads kCUDABlockReduceMaxThreads
#define __hipext_torch_WarpReduce WarpReduce
#define __hipext_torch_WarpReduceSum WarpReduceSum
#define __hipext_torch_WarpReduceMax WarpReduceMax
#define __hipext_torch_BlockReduce BlockReduce
#define __hipext_torch_BlockReduceSum BlockReduceSum
#define __hipext_torch_BlockReduceMax BlockReduceMax
#endif
