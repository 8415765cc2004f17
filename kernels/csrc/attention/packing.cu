// What the kernels for packed sequences leave to do. Rows that no sequence covers become zeros. The host cannot check
// `cu_seqlens` without a stall, so results that wrong ones have spoilt become NaN.
#include "attention/problem.h"
#include "device.cuh"

namespace kernels::attention {
namespace {

constexpr int kThreads = 256;
constexpr uint32_t kNan = 0xffffffff;  // In every float type.

// `cu_seqlens`, and what they must keep to.
struct Packing {
  const int32_t* starts;
  int sequences, rows, longest;

  // Every lane of the wave must take part.
  DEVICE bool is_valid() const {
    bool wrong = starts[0] < 0 || starts[sequences] > rows;
    for (int i = lane(); i < sequences; i += wave_size) {
      const int64_t length = int64_t{starts[i + 1]} - starts[i];
      wrong |= length < 0 || length > longest;
    }
    return !in_any_lane(wrong);
  }
};

// A dense result of (count, rows, words). The whole grid fills it together.
struct Result {
  uint32_t* data;
  int count, rows;
  int64_t words;

  DEVICE void fill(int first, int end, uint32_t word) const {
    if (first >= end) return;
    for (int64_t i = 0; i < count; ++i) {
      uint32_t* const to = data + i * rows * words;
      const int64_t own = first * words + blockIdx.x * kThreads + threadIdx.x;
      for (int64_t index = own; index < end * words; index += gridDim.x * kThreads) to[index] = word;
    }
  }

  DEVICE void finish(const Packing& packing, bool valid) const {
    if (!valid) return fill(0, rows, kNan);
    fill(0, packing.starts[0], 0);
    fill(packing.starts[packing.sequences], rows, 0);
  }
};

// Forwards, a sequence that is longer than `max_seqlen_q` loses only its last rows.
__global__ void __launch_bounds__(kThreads)
    outputs_kernel(const Packing queries, const Packing keys, int max_seqlen_q, const Result out, const Result lse) {
  const bool valid = queries.is_valid() && keys.is_valid();
  out.finish(queries, valid);
  lse.finish(queries, valid);
  if (!valid || Packing{queries.starts, queries.sequences, queries.rows, max_seqlen_q}.is_valid()) return;
  for (int i = 0; i < queries.sequences; ++i) {
    out.fill(queries.starts[i] + max_seqlen_q, queries.starts[i + 1], kNan);
    lse.fill(queries.starts[i] + max_seqlen_q, queries.starts[i + 1], kNan);
  }
}

__global__ void __launch_bounds__(kThreads)
    gradients_kernel(const Packing queries, const Packing keys, const Result d_q, const Result d_k, const Result d_v) {
  const bool valid = queries.is_valid() && keys.is_valid();
  d_q.finish(queries, valid);
  d_k.finish(keys, valid);
  d_v.finish(keys, valid);
}

hipext::LaunchShape shape_of(const Problem& p) {
  return {unsigned(hipext::device_limits(p.device).multiprocessors), kThreads};
}

Result result_of(const Problem& p, const Heads& heads) {
  return {static_cast<uint32_t*>(heads.data), 1, heads.rows, int64_t{heads.heads} * p.head_size / 2};
}

}  // namespace

void finish_packed_outputs(const Problem& p) {
  if (!p.cu_seqlens_q) return;
  const Packing queries{p.cu_seqlens_q, p.sequences, p.q.rows, p.q.rows};
  const Packing keys = p.block_table ? Packing{p.cu_seqlens_k, p.sequences, INT32_MAX, p.pages_per_sequence * p.k.rows}
                                     : Packing{p.cu_seqlens_k, p.sequences, p.k.rows, p.k.rows};
  const Result lse{reinterpret_cast<uint32_t*>(p.lse), p.lse ? p.q.heads : 0, p.q.rows, 1};
  hipext::launch("attention", outputs_kernel, p.device, shape_of(p), queries, keys, p.max_seqlen_q, result_of(p, p.out),
                 lse);
}

void finish_packed_gradients(const Problem& p, const BackwardProblem& d) {
  if (!p.cu_seqlens_q) return;
  const Packing queries{p.cu_seqlens_q, p.sequences, p.q.rows, p.max_seqlen_q};
  const Packing keys{p.cu_seqlens_k, p.sequences, p.k.rows, p.max_seqlen_k};
  hipext::launch("attention_backward", gradients_kernel, p.device, shape_of(p), queries, keys, result_of(p, d.q),
                 result_of(p, d.k), result_of(p, d.v));
}

}  // namespace kernels::attention
