// A few queries against a cache: appending to it, the forward pass in teams of one wave, and merging their splits.
#include "attention/forward.cuh"

namespace kernels::attention {
namespace {

constexpr int kThreads = 256;

// Any 16-bit type will do.
__global__ void append_kernel(const Problem p, const Heads new_k, const Heads new_v) {
  const int sequence = blockIdx.x / p.appended, token = blockIdx.x % p.appended, across = p.head_size / 8;
  const int batch = Sequence(p, sequence).k_batch, row = p.cache_lengths[sequence] + token;
  if (row < 0 || row >= p.most_keys) return;
  for (int piece = threadIdx.x; piece < p.k.heads * across; piece += kThreads) {
    const int head = piece / across, column = piece % across * 8;
    const auto copy = [&](const Heads& cache, const Heads& fresh) {
      auto* to =
          p.pages ? paged_head<uint16_t>(p, cache, sequence, row, head) : head_at<uint16_t>(cache, batch, row, head);
      if (to) store(to + column, load<8>(head_at<uint16_t>(fresh, sequence, token, head) + column));
    };
    copy(p.k, new_k);
    copy(p.v, new_v);
  }
}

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

constexpr int kMergeAcross = 8, kMergeColumns = 4 * kMergeAcross;
constexpr float kLowest = -3e38f;

template <class T>
__global__ void __launch_bounds__(kThreads) merge_kernel(const Problem p) {
  const int64_t row = blockIdx.x, rows = gridDim.x;
  const int column = blockIdx.y * kMergeColumns + threadIdx.x % kMergeAcross * 4;
  Share share{{}, kLowest, 0};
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
  UNROLL for (int i = 0; i < 4; ++i) share.values[i] *= share.total == 0 ? 0 : 1 / share.total;
  const int query = row % p.q.rows, head = row / p.q.rows % p.q.heads, batch = row / p.q.rows / p.q.heads;
  store(head_at<T>(p.out, batch, query, head) + column, narrow<T>(share.values));
  if (column == 0) p.lse[row] = share.total == 0 ? INFINITY : share.peak + logf(share.total);
}

}  // namespace

void append(const Problem& p, const Heads& new_k, const Heads& new_v) {
  hipext::launch("attention", append_kernel, p.device, {blocks(int64_t{p.sequences} * p.appended), kThreads}, p, new_k,
                 new_v);
}

void decode(const Problem& p) {
  with_head_type<256>(p, [&](auto type, auto size) {
    constexpr int kHead = decltype(size)::value;
    launch_forward<Forward<decltype(type), kHead, 1, 1, 256 / kHead, kRoomy && kHead <= 128 ? 4 : 2>>(p);
  });
}

void merge_splits(const Problem& p) {
  with_half_type(p.dtype, [&](auto type) {
    int threads = 4 * kMergeAcross;
    while (threads < lesser(kThreads, kMergeAcross * p.splits / 2)) threads *= 2;
    hipext::launch(
        "attention", merge_kernel<decltype(type)>, p.device,
        {{blocks(int64_t{p.q.batches} * p.q.heads * p.q.rows), blocks(ceil_div(p.head_size, kMergeColumns))}, threads},
        p);
  });
}

}  // namespace kernels::attention
