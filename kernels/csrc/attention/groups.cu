// The backward kernels write the gradients of k and v once for each head of q. This adds up those of a group.
#include "attention/problem.h"
#include "device.cuh"

namespace kernels::attention {
namespace {

constexpr int kThreads = 256;

// A thread takes eight columns of one head of k, and the same of v. All four tensors are dense.
template <class T>
__global__ void __launch_bounds__(kThreads) sum_groups_kernel(unsigned first_block, const T* k_parts, const T* v_parts,
                                                              T* k, T* v, int64_t heads, int group, int head_size) {
  const unsigned across = head_size / 8, down = kThreads / across;
  const int64_t head = int64_t{first_block + blockIdx.x} * down + threadIdx.x / across;
  if (threadIdx.x / across >= down || head >= heads) return;
  const int column = threadIdx.x % across * 8;
  Pack<float, 8> k_sum{}, v_sum{};
  for (int part = 0; part < group; ++part) {
    const int64_t from = (head * group + part) * head_size + column;
    const auto of_k = widen(load<8>(k_parts + from)), of_v = widen(load<8>(v_parts + from));
    UNROLL for (int i = 0; i < 8; ++i) k_sum[i] += of_k[i], v_sum[i] += of_v[i];
  }
  store(k + head * head_size + column, narrow<T>(k_sum));
  store(v + head * head_size + column, narrow<T>(v_sum));
}

}  // namespace

void sum_groups(const Problem& p, const BackwardProblem& parts, const BackwardProblem& sums) {
  const int64_t heads = int64_t{p.k.batches} * p.k.rows * p.k.heads;
  with_half_type(p.dtype, [&](auto type) {
    using T = decltype(type);
    const auto data = [](const Heads& tensor) { return static_cast<T*>(tensor.data); };
    launch_blocks("attention_backward", sum_groups_kernel<T>, p.device, ceil_div(heads, kThreads / (p.head_size / 8)),
                  kThreads, 0, data(parts.k), data(parts.v), data(sums.k), data(sums.v), heads, int(p.group.value),
                  p.head_size);
  });
}

}  // namespace kernels::attention
