// What comes before and after the backward pass of either path. A wave takes 16 queries of one head.
#include "attention/rows.cuh"
#include "attention/scores.cuh"

namespace kernels::attention {
namespace {

constexpr int kWaves = 4, kRows = 16 * kWaves;

__host__ __device__ int row_blocks(const Problem& p) {
  return ceil_div(p.most_queries, kRowPadding) * (kRowPadding / kRows);
}

struct Place {
  int head, sequence, top;
  Sequence s;
  int64_t work_row;

  DEVICE Place(const Problem& p, const Backward& d)
      : head(blockIdx.x % p.q.heads),
        sequence(blockIdx.x / p.q.heads / row_blocks(p)),
        top(blockIdx.x / p.q.heads % row_blocks(p) * kRows + 16 * wave()),
        s(p, sequence),
        work_row(s.work_row(p, d, sequence, head) + top) {}

  template <class T>
  DEVICE T* in(const Heads& heads, int row) const {
    return top + row < s.queries ? head_at<T>(heads, s.q_batch, s.q_start + top + row, head) : nullptr;
  }
};

template <class T, int Head>
__global__ void __launch_bounds__(kWaves* wave_size) begin_kernel(const Problem p, const Backward d) {
  const Place place(p, d);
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
__global__ void __launch_bounds__(kWaves* wave_size) end_kernel(const Problem p, const Backward d) {
  const Place place(p, d);
  if (place.top >= place.s.queries) return;
  Sum sums[Head / 16];
  for (int copy = 0; copy < d.copies; ++copy) {
    UNROLL for (int j = 0; j < Head / 16; ++j) {
      UNROLL for (int i = 0; i < Sum::kSize; i += 4) {
        const auto part =
            load<4>(d.q_sums + q_sum_at<Head>(copy * p.q.heads * d.padded_rows + place.work_row, j, i / 4));
        UNROLL for (int e = 0; e < 4; ++e) sums[j][i + e] += p.scale * part[e];
      }
    }
  }
  write_rows(sums, shared<tile::Matrix<T, kRows, Head>>(), wave(), p.head_size,
             [&](int row) { return place.in<T>(d.q, row); });
}

hipext::LaunchShape shape(const Problem& p, size_t shared_bytes) {
  return {blocks(int64_t{p.sequences} * row_blocks(p) * p.q.heads), kWaves * hipext::device_limits(p.device).wave_size,
          shared_bytes};
}

}  // namespace

void begin_backward(const Problem& p, const Backward& d) {
  with_head_type<128>(p, [&](auto type, auto size) {
    hipext::launch("attention_backward", begin_kernel<decltype(type), decltype(size)::value>, p.device, shape(p, 0), p,
                   d);
  });
}

void end_backward(const Problem& p, const Backward& d) {
  with_head_type<128>(p, [&](auto type, auto size) {
    using T = decltype(type);
    constexpr int kHead = decltype(size)::value;
    hipext::launch("attention_backward", end_kernel<T, kHead>, p.device,
                   shape(p, sizeof(tile::Matrix<T, kRows, kHead>)), p, d);
  });
}

}  // namespace kernels::attention
