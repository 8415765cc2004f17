// What comes before and after the backward pass of either path. A wave takes 16 queries of one head.
#include "attention/rows.cuh"
#include "attention/scores.cuh"

namespace kernels::attention {
namespace {

constexpr int kWaves = 4, kRows = 16 * kWaves;

__host__ __device__ int padded_blocks(const Problem& p) {
  return ceil_div(p.most_queries, kRowPadding) * (kRowPadding / kRows);
}

struct Place {
  int head, sequence, top;
  Sequence s;
  int64_t work_row;

  DEVICE Place(const Problem& p, const Backward& d, unsigned block)
      : head(block % p.q.heads),
        sequence(block / p.q.heads / padded_blocks(p)),
        top(block / p.q.heads % padded_blocks(p) * kRows + 16 * wave()),
        s(p, sequence),
        work_row(s.work_row(p, d, sequence, head) + top) {}

  template <class T>
  DEVICE T* in(const Heads& heads, int row) const {
    return top + row < s.queries ? head_at<T>(heads, s.q_batch, s.q_start + top + row, head) : nullptr;
  }
};

template <class T, int Head>
__global__ void __launch_bounds__(kWaves* wave_size)
    begin_kernel(unsigned first_block, const Problem p, const Backward d) {
  const Place place(p, d, first_block + blockIdx.x);
  if (place.top / kRowPadding * kRowPadding >= place.s.queries) return;
  constexpr int kAcross = Head / 8, kDown = wave_size / kAcross;
  const int column = lane() % kAcross * 8;
  float deltas[16 / kDown] = {};
  UNROLL for (int pass = 0; pass < 16 / kDown; ++pass) {
    const int row = pass * kDown + lane() / kAcross;
    if (const T* out = place.in<T>(p.out, row); out && column < p.head_size) {
      const auto a = widen(load<8>(out + column)), b = widen(load<8>(place.in<T>(d.out, row) + column));
      UNROLL for (int i = 0; i < 8; ++i) deltas[pass] += a[i] * b[i];
    }
  }
  UNROLL for (int pass = 0; pass < 16 / kDown; ++pass) {
    UNROLL for (int step = 1; step < kAcross; step *= 2) deltas[pass] += hipext::shuffle_xor(deltas[pass], step);
    if (column == 0) d.delta[place.work_row + pass * kDown + lane() / kAcross] = deltas[pass];
  }
  if (const int query = place.top + lane(); lane() < 16) {
    d.lse[place.work_row + lane()] =
        query < place.s.queries ? kLog2E * p.lse[place.s.lse_at(p, place.head, query)] : INFINITY;
  }
  for (int copy = 0; copy < d.copies; ++copy) {
    float* sums = d.q_sums + (copy * p.q.heads * d.padded_rows + place.work_row) * Head;
    UNROLL for (int i = 0; i < 16 * Head; i += 4 * wave_size) store(sums + i + 4 * lane(), Pack<float, 4>{});
  }
}

template <class T, int Head>
__global__ void __launch_bounds__(kWaves* wave_size)
    end_kernel(unsigned first_block, const Problem p, const Backward d) {
  const Place place(p, d, first_block + blockIdx.x);
  if (place.top >= place.s.queries) return;
  Accumulator sums[Head / 16];
  for (int copy = 0; copy < d.copies; ++copy) {
    UNROLL for (int j = 0; j < Head / 16; ++j) {
      UNROLL for (int i = 0; i < Accumulator::kSize; i += kAtomicRun) {
        const int64_t row = copy * p.q.heads * d.padded_rows + place.work_row;
        const auto part = load<kAtomicRun>(d.q_sums + q_sum_at<Head>(row, j, i));
        UNROLL for (int e = 0; e < kAtomicRun; ++e) sums[j][i + e] += p.scale * part[e];
      }
    }
  }
  const auto head_of = [&](int row) { return place.in<T>(d.q, row); };
  write_rows(sums, 0, p.head_size, head_of, block_memory<tile::Matrix<T, kRows, Head>>(), wave());
}

void launch(void (*kernel)(unsigned, Problem, Backward), size_t shared_bytes, const Problem& p, const Backward& d) {
  launch_blocks("attention_backward", kernel, p.device, int64_t{p.sequences} * padded_blocks(p) * p.q.heads,
                kWaves * lanes_of(family_of(p.device)), shared_bytes, p, d);
}

// A deterministic pass has one block for each copy of `q_sums`: as many as fill the GPU, if there are keys for them.
int copies_to_fill(const Problem& p) {
  const int64_t heads = greater<int64_t>(1, int64_t{p.sequences} * p.q.heads);
  const int keys = backward_shape(family_of(p.device), padded_head(p.head_size)).keys();
  return greater(1, lesser<int>(hipext::device_limits(p.device).multiprocessors / heads, p.most_keys / keys));
}

}  // namespace

void run_backward(const Problem& p, Backward d, void (*pass)(const Problem&, const Backward&)) {
  // See `Sequence::work_row`.
  d.padded_rows = (int64_t{p.q.batches} * p.q.rows / kRowPadding + p.sequences) * kRowPadding;
  d.copies = d.deterministic ? copies_to_fill(p) : 1;
  const int64_t rows = p.q.heads * d.padded_rows;
  const Workspace work(p.device, Dtype::float32, {rows * (2 + d.copies * padded_head(p.head_size))});
  d.lse = work.as<float>();
  d.delta = d.lse + rows;
  d.q_sums = d.delta + rows;

  with_head_type(p, [&](auto type, auto head) {
    using T = decltype(type);
    constexpr int kHead = decltype(head)::value;
    launch(begin_kernel<T, kHead>, 0, p, d);
    pass(p, d);
    launch(end_kernel<T, kHead>, kDynamicBytes<tile::Matrix<T, kRows, kHead>>, p, d);
  });
}

}  // namespace kernels::attention
