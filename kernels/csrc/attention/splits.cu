// Split-KV: where the queries are too few to fill the GPU, several blocks share out each one's keys, and a second
// kernel merges their results.
#include "attention/sequence.cuh"

namespace kernels::attention {
namespace {

constexpr int kThreads = 256;

// Four columns of a row over some splits, not yet divided by `row_sum`. Both are relative to e^row_max.
struct PartialOutput {
  Pack<float, 4> values;
  float row_max, row_sum;

  DEVICE void add(const PartialOutput& other) {
    const float higher = fmaxf(row_max, other.row_max);
    const float own = fast_exp2((row_max - higher) * kLog2E), theirs = fast_exp2((other.row_max - higher) * kLog2E);
    UNROLL for (int i = 0; i < 4; ++i) values[i] = values[i] * own + other.values[i] * theirs;
    row_sum = row_sum * own + other.row_sum * theirs;
    row_max = higher;
  }
};

// A block merges 32 columns of one row. Eight threads lie across them, and the others share out the splits.
constexpr int kMergeAcross = 8, kMergeColumns = 4 * kMergeAcross;

template <class T>
__global__ void __launch_bounds__(kThreads) merge_kernel(unsigned first_block, const Problem p) {
  const unsigned block = first_block + blockIdx.x, parts = ceil_div(p.head_size, kMergeColumns), row = block / parts;
  const int64_t rows = int64_t{p.q.batches} * p.q.heads * p.q.rows;
  const int column = block % parts * kMergeColumns + threadIdx.x % kMergeAcross * 4;
  const int query = row % p.q.rows, head = row / p.q.rows % p.q.heads, batch = row / p.q.rows / p.q.heads;
  T* const to = head_at<T>(p.out, batch, query, head) + column;
  PartialOutput partial{{}, kLowestScore, 0};
  grid_dependency_wait();
#pragma unroll 4
  for (int split = threadIdx.x / kMergeAcross; split < p.splits; split += blockDim.x / kMergeAcross) {
    const float lse = p.split_lse[split * rows + row];
    const auto values = load<4>(p.split_out + (split * rows + row) * p.head_size + min(column, p.head_size - 4));
    // A split's output is normalised, so its log-sum-exp is its weight. One that saw no key has +∞, and no weight.
    partial.add({values, lse == INFINITY ? kLowestScore : lse, lse == INFINITY ? 0.f : 1.f});
  }
  __shared__ PartialOutput partials[kThreads];
  for (int half = blockDim.x / 2; half >= kMergeAcross; half /= 2) {
    if (threadIdx.x >= half && threadIdx.x < 2 * half) partials[threadIdx.x] = partial;
    __syncthreads();
    if (threadIdx.x < half) partial.add(partials[threadIdx.x + half]);
  }
  if (threadIdx.x >= kMergeAcross || column >= p.head_size) return;
  UNROLL for (int i = 0; i < 4; ++i) partial.values[i] *= partial.row_sum == 0 ? 0 : fast_reciprocal(partial.row_sum);
  store(to, narrow<T>(partial.values));
  if (column == 0 && p.lse)
    p.lse[row] = partial.row_sum == 0 ? INFINITY : partial.row_max + fast_log2(partial.row_sum) * (1 / kLog2E);
}

void merge_splits(const Problem& p) {
  int threads = 4 * kMergeAcross;
  while (threads < min(kThreads, kMergeAcross * p.splits)) threads *= 2;
  const int64_t count = int64_t{p.q.batches} * p.q.heads * p.q.rows * ceil_div(p.head_size, kMergeColumns);
  with_half_type(p.dtype, [&](auto type) {
    launch_dependent("attention", merge_kernel<decltype(type)>, p.device, count, threads, p);
  });
}

// As many as fill the GPU once, if there are keys enough.
int splits_to_fill(const Problem& p, Phase phase) {
  const Family family = family_of(p.device);
  const ForwardShape shape = forward_shape(phase, family, p.head_size);
  // Packed rows that no sequence covers count too, since each split's workspace has room for them.
  const int64_t unsplit =
      max(int64_t{row_blocks(p, shape.rows())} * p.k.heads * p.sequences, int64_t{p.q.rows} * p.q.heads / shape.rows());
  const int room = resident_blocks(family) * hipext::device_limits(p.device).multiprocessors;
  const int visible_keys = min(p.max_seqlen_k, p.before + p.max_seqlen_q);
  const int by_keys = min(visible_keys / min_keys_per_split(phase, shape), kMaxChosenSplits);
  if (phase == Phase::decoding && by_keys < kMinDecodingSplits) return 1;
  const int by_blocks = room / max<int64_t>(unsplit, 1);
  return max(1, min(by_keys, by_blocks));
}

}  // namespace

void forward(Problem p, int splits) {
  const bool few_rows = row_blocks(p, kMaxDecodingRows) <= 1;
  const Phase phase = few_rows && !p.seed ? Phase::decoding : Phase::prefill;
  const auto launch = phase == Phase::decoding ? decode : prefill;
  p.splits = splits ? splits : splits_to_fill(p, phase);
  if (p.splits == 1) return launch(p);

  const int64_t rows = int64_t{p.splits} * p.q.batches * p.q.heads * p.q.rows;
  const Workspace work(p.device, Dtype::float32, {rows * (p.head_size + 1)});
  p.split_out = work.as<float>();
  p.split_lse = p.split_out + rows * p.head_size;
  launch(p);
  merge_splits(p);
}

}  // namespace kernels::attention
