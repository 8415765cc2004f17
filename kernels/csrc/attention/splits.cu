// Split-KV: where the queries are too few to fill the GPU, several blocks share out each one's keys, and a second
// kernel merges their results.
#include "attention/sequence.cuh"

namespace kernels::attention {
namespace {

constexpr int kThreads = 256;

// Four columns of a row over some splits, times e^(−peak).
struct Share {
  Pack<float, 4> values;
  float peak, total;

  DEVICE void add(const Share& other) {
    const float higher = fmaxf(peak, other.peak);
    const float own = quick_exp2((peak - higher) * kLog2E), theirs = quick_exp2((other.peak - higher) * kLog2E);
    UNROLL for (int i = 0; i < 4; ++i) values[i] = values[i] * own + other.values[i] * theirs;
    total = total * own + other.total * theirs;
    peak = higher;
  }
};

// A block merges 32 columns of one row. Eight threads lie across them, and the others share out the splits.
constexpr int kMergeAcross = 8, kMergeColumns = 4 * kMergeAcross;
constexpr float kLowest = -3e38f;

template <class T>
__global__ void __launch_bounds__(kThreads) merge_kernel(unsigned first_block, const Problem p) {
  const unsigned block = first_block + blockIdx.x, parts = ceil_div(p.head_size, kMergeColumns), row = block / parts;
  const int64_t rows = int64_t{p.q.batches} * p.q.heads * p.q.rows;
  const int column = block % parts * kMergeColumns + threadIdx.x % kMergeAcross * 4;
  const int query = row % p.q.rows, head = row / p.q.rows % p.q.heads, batch = row / p.q.rows / p.q.heads;
  T* const to = head_at<T>(p.out, batch, query, head) + column;
  Share share{{}, kLowest, 0};
  await_earlier_kernel();
#pragma unroll 4
  for (int split = threadIdx.x / kMergeAcross; split < p.splits; split += blockDim.x / kMergeAcross) {
    const float lse = p.split_lse[split * rows + row];
    const auto values = load<4>(p.split_out + (split * rows + row) * p.head_size + lesser(column, p.head_size - 4));
    share.add({values, lse == INFINITY ? kLowest : lse, lse == INFINITY ? 0.f : 1.f});
  }
  __shared__ Share shares[kThreads];
  for (int half = blockDim.x / 2; half >= kMergeAcross; half /= 2) {
    if (threadIdx.x >= half && threadIdx.x < 2 * half) shares[threadIdx.x] = share;
    __syncthreads();
    if (threadIdx.x < half) share.add(shares[threadIdx.x + half]);
  }
  if (threadIdx.x >= kMergeAcross || column >= p.head_size) return;
  UNROLL for (int i = 0; i < 4; ++i) share.values[i] *= share.total == 0 ? 0 : quick_reciprocal(share.total);
  store(to, narrow<T>(share.values));
  if (column == 0) p.lse[row] = share.total == 0 ? INFINITY : share.peak + quick_log2(share.total) * (1 / kLog2E);
}

void merge_splits(const Problem& p) {
  int threads = 4 * kMergeAcross;
  while (threads < lesser(kThreads, kMergeAcross * p.splits)) threads *= 2;
  const int64_t count = int64_t{p.q.batches} * p.q.heads * p.q.rows * ceil_div(p.head_size, kMergeColumns);
  with_half_type(p.dtype, [&](auto type) {
    launch_dependent("attention", merge_kernel<decltype(type)>, p.device, count, threads, p);
  });
}

// As many as fill the GPU once.
int splits_to_fill(const Problem& p, Phase phase) {
  const Family family = family_of(p.device);
  const ForwardShape shape = forward_shape(phase, family, padded_head(p.head_size));
  // Packed rows that no sequence covers count too, since each split's workspace has room for them.
  const int64_t unsplit = greater(int64_t{row_blocks(p, shape.rows())} * p.k.heads * p.sequences,
                                  int64_t{p.q.rows} * p.q.heads / shape.rows());
  const int room = resident_blocks(family) * hipext::device_limits(p.device).multiprocessors;
  const int visible_keys = lesser(p.most_keys, p.before + p.most_queries);
  const int worth_while = visible_keys / fewest_keys_of_split(phase, shape);
  return greater<int>(1, lesser<int64_t>(room / greater<int64_t>(unsplit, 1), lesser(worth_while, kMostSplits)));
}

}  // namespace

void forward(Problem p, int splits) {
  const bool few_rows = row_blocks(p, kMostDecodingRows) <= 1;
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
