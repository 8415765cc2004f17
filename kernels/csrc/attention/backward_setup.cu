// What comes before and after the main backward kernel of either path. A wave takes 16 queries of one head.
//
// Preprocessing computes δ = Σ out · its gradient, copies the log-sum-exp and zeroes dQ's accumulator. Postprocessing
// scales that accumulator, and rounds it into the queries' gradients.
#include "attention/backward.cuh"
#include "attention/rows.cuh"

namespace kernels::attention {
namespace {

constexpr int kWaves = 4, kRows = 16 * kWaves;

__host__ __device__ int padded_blocks(const Problem& p) {
  return ceil_div(p.max_seqlen_q, kRowPadding) * (kRowPadding / kRows);
}

struct QueryTile {
  int head, sequence, top;
  Sequence s;
  int64_t work_row;

  DEVICE QueryTile(const Problem& p, const BackwardProblem& d, unsigned block)
      : head(block % p.q.heads),
        sequence(block / p.q.heads / padded_blocks(p)),
        top(block / p.q.heads % padded_blocks(p) * kRows + 16 * wave()),
        s(p, sequence),
        work_row(s.work_row(p, d, sequence, head) + top) {}

  template <class T>
  DEVICE T* pointer(const Heads& heads, int row) const {
    return top + row < s.queries ? head_at<T>(heads, s.q_batch, s.q_start + top + row, head) : nullptr;
  }
};

template <class T, int Head>
__global__ void __launch_bounds__(kWaves* wave_size)
    preprocess_kernel(unsigned first_block, const Problem p, const BackwardProblem d) {
  const QueryTile queries(p, d, first_block + blockIdx.x);
  if (queries.top / kRowPadding * kRowPadding >= queries.s.queries) return;
  constexpr int kAcross = threads_across(Head), kDown = wave_size / kAcross;
  const int column = lane() % kAcross * 8;
  float deltas[16 / kDown] = {};
  UNROLL for (int trip = 0; trip < 16 / kDown; ++trip) {
    const int row = trip * kDown + lane() / kAcross;
    if (const T* out = queries.pointer<T>(p.out, row); out && column < p.head_size) {
      const auto a = widen(load<8>(out + column)), b = widen(load<8>(queries.pointer<T>(d.out, row) + column));
      UNROLL for (int i = 0; i < 8; ++i) deltas[trip] += a[i] * b[i];
    }
  }
  UNROLL for (int trip = 0; trip < 16 / kDown; ++trip) {
    UNROLL for (int step = 1; step < kAcross; step *= 2) deltas[trip] += hipext::shuffle_xor(deltas[trip], step);
    if (column == 0) d.delta[queries.work_row + trip * kDown + lane() / kAcross] = deltas[trip];
  }
  if (const int query = queries.top + lane(); lane() < 16) {
    d.lse[queries.work_row + lane()] =
        query < queries.s.queries ? kLog2E * p.lse[queries.s.lse_at(p, queries.head, query)] : INFINITY;
  }
  for (int copy = 0; copy < d.copies; ++copy) {
    float* accumulators = d.dq_accumulator + (copy * p.q.heads * d.padded_rows + queries.work_row) * padded_head(Head);
    UNROLL for (int i = 0; i < 16 * Head; i += 4 * wave_size) store(accumulators + i + 4 * lane(), Pack<float, 4>{});
  }
}

template <class T, int Head>
__global__ void __launch_bounds__(kWaves* wave_size)
    postprocess_kernel(unsigned first_block, const Problem p, const BackwardProblem d) {
  const QueryTile queries(p, d, first_block + blockIdx.x);
  if (queries.top >= queries.s.queries) return;
  Accumulator accumulators[Head / 16];
  for (int copy = 0; copy < d.copies; ++copy) {
    UNROLL for (int j = 0; j < Head / 16; ++j) {
      UNROLL for (int i = 0; i < Accumulator::kSize; i += kAtomicRun) {
        const int64_t row = copy * p.q.heads * d.padded_rows + queries.work_row;
        const auto part = load<kAtomicRun>(d.dq_accumulator + dq_index<Head>(row, j, i));
        UNROLL for (int e = 0; e < kAtomicRun; ++e) accumulators[j][i + e] += p.scale * part[e];
      }
    }
  }
  const auto head_of = [&](int row) { return queries.pointer<T>(d.q, row); };
  write_rows(accumulators, 0, p.head_size, head_of, block_shared<tile::SharedMatrix<T, kRows, Head>>(), wave());
}

void launch(void (*kernel)(unsigned, Problem, BackwardProblem), size_t shared_bytes, const Problem& p,
            const BackwardProblem& d) {
  launch_blocks("attention_backward", kernel, p.device, int64_t{p.sequences} * padded_blocks(p) * p.q.heads,
                kWaves * lanes_of(family_of(p.device)), shared_bytes, p, d);
}

// A deterministic pass has one block for each copy of `dq_accumulator`: as many as fill the GPU, if there are keys for
// them.
int copies_to_fill(const Problem& p) {
  const int64_t heads = max<int64_t>(1, int64_t{p.sequences} * p.q.heads);
  const int keys = backward_shape(family_of(p.device), p.head_size).keys();
  return max(1, min<int>(hipext::device_limits(p.device).multiprocessors / heads, p.max_seqlen_k / keys));
}

}  // namespace

void run_backward(const Problem& p, BackwardProblem d,
                  void (*launch_main_kernel)(const Problem&, const BackwardProblem&)) {
  // See `Sequence::work_row`.
  d.padded_rows = (int64_t{p.q.batches} * p.q.rows / kRowPadding + p.sequences) * kRowPadding;
  d.copies = d.deterministic ? copies_to_fill(p) : 1;
  const int64_t rows = p.q.heads * d.padded_rows;
  const Workspace work(p.device, Dtype::float32, {rows * (2 + d.copies * padded_head(p.head_size))});
  d.lse = work.as<float>();
  d.delta = d.lse + rows;
  d.dq_accumulator = d.delta + rows;

  with_head_type<64, 96, 128, 256>(p, [&](auto type, auto head) {
    using T = decltype(type);
    constexpr int kHead = decltype(head)::value;
    launch(preprocess_kernel<T, kHead>, 0, p, d);
    launch_main_kernel(p, d);
    launch(postprocess_kernel<T, kHead>, kDynamicBytes<tile::SharedMatrix<T, kRows, kHead>>, p, d);
  });
}

}  // namespace kernels::attention
