// Appends new keys and values to a cache, and gives the keys and the queries their rotary embedding.
#include "attention/sequence.cuh"

namespace kernels::attention {
namespace {

constexpr int kThreads = 256;

// Eight values of a head, from `column` on, as they are at `position`. Each pair (x, y) becomes
// (x·cos − y·sin, y·cos + x·sin).
template <class T>
DEVICE Pack<T, 8> rotated(const T* head, int column, int position, const Rotary& rotary) {
  Pack<T, 8> piece = load<8>(head + column);
  if (column >= 2 * rotary.pairs) return piece;
  const int64_t first_angle = int64_t{min(position, rotary.positions - 1)} * rotary.pairs;
  const int distance = rotary.interleaved ? 1 : rotary.pairs;
  UNROLL for (int i = 0; i < 8; ++i) {
    const int own = column + i;
    if (own >= 2 * rotary.pairs) break;
    const bool is_y = rotary.interleaved ? own % 2 : own >= rotary.pairs;
    const int64_t angle = first_angle + (rotary.interleaved ? own / 2 : is_y ? own - rotary.pairs : own);
    const float cos = to_float(static_cast<const T*>(rotary.cos)[angle]);
    const float sin = to_float(static_cast<const T*>(rotary.sin)[angle]);
    const float other = is_y ? to_float(head[own - distance]) : -to_float(head[own + distance]);
    piece.set(i, from_float<T>(to_float(head[own]) * cos + other * sin));
  }
  return piece;
}

// A block takes one of a sequence's `tokens`. What does not fit the cache is not written, and the forward pass
// gives that sequence NaN.
template <class T>
__global__ void __launch_bounds__(kThreads) append_kernel(unsigned first_block, const Problem p, const Heads new_k,
                                                          const Heads new_v, const Rotary rotary, int tokens) {
  const unsigned block = first_block + blockIdx.x;
  const int sequence = block / tokens, token = block % tokens, length = p.cache_seqlens[sequence];
  const auto for_each_piece = [&](int heads, auto body) {
    const int across = p.head_size / 8;
    for (int piece = threadIdx.x; piece < heads * across; piece += kThreads) body(piece / across, piece % across * 8);
  };

  if (rotary.cos && token < p.q.rows) {
    const int position = max(0, rotary.queries_advance ? length + token : length);
    for_each_piece(p.q.heads, [&](int head, int column) {
      store(head_at<T>(rotary.q, sequence, token, head) + column,
            rotated(head_at<T>(p.q, sequence, token, head), column, position, rotary));
    });
  }

  if (token >= p.appended || !fits_cache(p, sequence)) return;
  const int position = length + token;
  const int batch = p.block_table ? page_of(p, sequence, position) : Sequence(p, sequence).k_batch;
  const int row = p.block_table ? position % p.page_size : position;
  if (batch < 0 || batch >= p.k.batches) return;
  for_each_piece(p.k.heads, [&](int head, int column) {
    store(head_at<T>(p.k, batch, row, head) + column,
          rotated(head_at<T>(new_k, sequence, token, head), column, position, rotary));
    store(head_at<T>(p.v, batch, row, head) + column, load<8>(head_at<T>(new_v, sequence, token, head) + column));
  });
}

}  // namespace

void append(const Problem& p, const Heads& new_k, const Heads& new_v, const Rotary& rotary) {
  const int tokens = rotary.cos ? max(p.appended, p.q.rows) : p.appended;
  with_half_type(p.dtype, [&](auto type) {
    launch_blocks("attention", append_kernel<decltype(type)>, p.device, int64_t{p.sequences} * tokens, kThreads, 0, p,
                  new_k, new_v, rotary, tokens);
  });
}

}  // namespace kernels::attention
