// torch's helpers have warps of 32 lanes.
#include <c10/util/BFloat16.h>

#include <ATen/cuda/AsmUtils.cuh>
#include <ATen/native/cuda/block_reduce.cuh>

#include "program.cuh"

struct Smallest {
  __device__ int combine(int a, int b) const { return min(a, b); }
  __device__ int warp_shfl_down(int value, int step) const { return WARP_SHFL_DOWN(value, step); }
};

PROGRAM(torch_warps) {
  const int value = noise(thread, 2) % 1000;
  int moved[4] = {}, sum = 0, least = 0;
  float most = 0, halved = 0;
  unsigned odd = 0;
  if (thread < 224) {
    moved[0] = WARP_SHFL(value, 3), moved[1] = WARP_SHFL_UP(value, 5);
    moved[2] = WARP_SHFL_DOWN(value, 20), moved[3] = WARP_SHFL_XOR(value, 3, 8);
    halved = WARP_SHFL_DOWN(c10::Half(value), 1);
    odd = WARP_BALLOT(value % 2);
    sum = at::native::cuda_utils::WarpReduceSum(value);
    most = at::native::cuda_utils::WarpReduceMax(float(value));
    least = at::native::cuda_utils::WarpReduce(value, Smallest());
  }
  for (int one : moved) PUT(one);
  PUT(halved), PUT(odd), PUT(sum), PUT(most), PUT(least);
  PUT(C10_WARP_SIZE), PUT(at::cuda::getLaneId()), PUT(unsigned(at::cuda::getLaneMaskLt()));
}

struct ThreeWarps {
  static __device__ int Tid() { return threadIdx.y * kColumns + threadIdx.x; }
  static __device__ int Warps() { return 3; }
};

PROGRAM(torch_blocks) {
  using namespace at::native::cuda_utils;
  __shared__ int for_each_warp[3];
  const int value = noise(thread, 3) % 1000;
  PUT(0), PUT(0);
  if (thread >= 96) return;
  const int sum = BlockReduceSum<int, ThreeWarps>(value, for_each_warp);
  const int most = BlockReduceMax<int, ThreeWarps>(value, for_each_warp);
  if (thread == 0) report.values[0] = sum, report.values[kThreads] = most;
}
