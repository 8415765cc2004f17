// Hopper's warps are bound by their instructions, and not by memory. So a first kernel lays x out exactly as shared
// memory wants it, and a round of it is then one TMA copy.
#pragma once

#include <utility>

#include "hopper.cuh"
#include "tensor_core/gemm.cuh"

namespace kernels::gptq {

constexpr int kArrangedTokens = 32;  // By one block, for one round.

// A lane's weights lie in a row, where wgmma expects two of every eight, so the pairs of each step are transposed.
template <class T, int Tokens>
__global__ void arrange_kernel(const Problem<T> p, uint32_t* work) {
  const unsigned row = blockIdx.y * kArrangedTokens + threadIdx.x / 16, token = row % Tokens, piece = threadIdx.x % 16;
  const Words x =
      row < p.height ? paired(load<8>(p.x + int64_t{row} * p.depth + blockIdx.x * kRound + 8 * piece).words) : Words{};
  uint32_t* const line =
      work + (((int64_t{row / Tokens} * gridDim.x + blockIdx.x) * 2 + piece / 8) * Tokens + token) * 32;
  UNROLL for (int i = 0; i < 4; ++i) line[((piece & 4 | i) ^ token % 8) * 4 + piece % 4] = x[i];
}

// A workspace, and the same problem with its x in there: as (blocks of so many tokens, rounds), where each entry is a
// `SwizzledMatrix`.
template <int Tokens, class T>
std::pair<Workspace, Problem<T>> arrange(Problem<T> p, int32_t device) {
  const int rows = ceil_div(p.height, Tokens) * Tokens;
  const Workspace work(device, Dtype::float16, {rows, p.depth});
  hipext::launch("gptq_gemm", arrange_kernel<T, Tokens>, device,
                 {{grid_size(p.depth / kRound), grid_size(rows / kArrangedTokens)}, 16 * kArrangedTokens}, p,
                 work.as<uint32_t>());
  p.x = work.as<T>();
  return {work, p};
}

}  // namespace kernels::gptq
