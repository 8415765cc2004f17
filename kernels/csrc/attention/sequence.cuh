// Where one sequence's queries and keys lie, and which of them see each other.
#pragma once

#include "attention/shapes.cuh"

namespace kernels::attention {

DEVICE uint32_t operator/(uint32_t numerator, const Divisor& divisor) {
  return uint64_t{numerator} * divisor.multiplier >> divisor.shift;
}

DEVICE uint32_t operator%(uint32_t numerator, const Divisor& divisor) {
  return numerator - numerator / divisor * divisor.value;
}

template <class T>
DEVICE T* head_at(const Heads& heads, int batch, int row, int head) {
  return static_cast<T*>(heads.data) + batch * heads.batch_stride + row * heads.row_stride + head * heads.head_stride;
}

// From `first` up to, but without, `end`.
struct Span {
  int first, end;

  // `&` and not `&&`, so that a mask needs no branch.
  DEVICE bool holds(int index) const { return (index >= first) & (index < end); }
  DEVICE bool holds(int start, int count) const { return start >= first && start + count <= end; }
  DEVICE Span in_blocks_of(int size) const {
    return first < end ? Span{first / size, ceil_div(end, size)} : Span{0, 0};
  }
};

// The kernels call it s. The host cannot check lengths that lie on the device, so they are clamped to the tensors here.
// `fits_cache` and packing.cu turn the results of such a sequence into NaN.
struct Sequence {
  int q_batch, q_start, queries;
  int k_batch, k_start, keys;

  DEVICE Sequence(const Problem& p, int index)
      : q_batch(index), q_start(0), queries(p.max_seqlen_q), k_batch(index), k_start(0), keys(p.max_seqlen_k) {
    if (p.cu_seqlens_q) {
      q_batch = 0;
      k_batch = 0;
      q_start = clamp(p.cu_seqlens_q[index], p.q.rows);
      queries = clamp(p.cu_seqlens_q[index + 1] - q_start, p.q.rows - q_start);
      if (p.block_table) {
        keys = clamp(p.cu_seqlens_k[index + 1] - p.cu_seqlens_k[index], p.pages_per_sequence * p.k.rows);
      } else {
        k_start = clamp(p.cu_seqlens_k[index], p.k.rows);
        keys = clamp(p.cu_seqlens_k[index + 1] - k_start, p.k.rows - k_start);
      }
    }
    if (p.cache_batch_idx) k_batch = clamp(p.cache_batch_idx[index], p.k.batches - 1);
    if (p.cache_seqlens) keys = clamp(p.cache_seqlens[index] + p.appended, keys);
    if (p.cache_leftpad) {
      k_start = clamp(p.cache_leftpad[index], keys);
      keys -= k_start;
    }
  }

  // A query's place among the keys.
  DEVICE int place(int query) const { return query + keys - queries; }

  // The keys that any query from `first` to `last` sees. Swap the two for those that all of them see.
  DEVICE Span keys_of(const Problem& p, int first, int last) const {
    return {max(place(first) - p.before, 0), min(place(last) + p.after + 1, keys)};
  }

  // The same for the queries that see keys. Queries past the end count too: their weights are zero.
  DEVICE Span queries_of(const Problem& p, int first, int last) const {
    return {max(first - place(0) - p.after, 0), first < keys ? last - place(0) + p.before + 1 : 0};
  }

  DEVICE int64_t lse_at(const Problem& p, int head, int query) const {
    return (int64_t{q_batch} * p.q.heads + head) * p.q.rows + q_start + query;
  }

  // The row of the first query in the backward pass's workspace. Each sequence gets one more `kRowPadding`, which
  // leaves it room to round its length up.
  DEVICE int64_t work_row(const Problem& p, const BackwardProblem& d, int index, int head) const {
    return head * d.padded_rows + ((int64_t{q_batch} * p.q.rows + q_start) / kRowPadding + index) * kRowPadding;
  }

 private:
  static DEVICE int clamp(int value, int limit) { return max(0, min(value, limit)); }
};

DEVICE bool fits_cache(const Problem& p, int sequence) {
  const auto is_within = [&](const int32_t* values, int most) {
    return !values || Span{0, most + 1}.holds(values[sequence]);
  };
  return is_within(p.cache_seqlens, p.max_cache_seqlen) & is_within(p.cache_batch_idx, p.k.batches - 1) &
         is_within(p.cache_leftpad, p.max_seqlen_k);
}

// The batch of k that holds a row of a paged sequence. It may not exist.
DEVICE int page_of(const Problem& p, int sequence, unsigned row) {
  return p.block_table[int64_t{sequence} * p.pages_per_sequence + row / p.page_size];
}

// Whether a page of these rows does not exist. Every lane of the wave must take part.
DEVICE bool lacks_page(const Problem& p, int sequence, Span rows) {
  if (rows.first >= rows.end) return false;
  const int32_t* table = p.block_table + int64_t{sequence} * p.pages_per_sequence;
  bool lacks = false;
  for (int page = rows.first / p.page_size + lane(); page <= (rows.end - 1) / p.page_size; page += wave_size) {
    lacks |= !Span{0, p.k.batches}.holds(table[page]);
  }
  return in_any_lane(lacks);
}

// For reading: a page that does not exist is taken for the last one, and `lacks_page` reports it.
template <class T>
DEVICE const T* paged_head(const Problem& p, const Heads& cache, int sequence, unsigned row, int head) {
  return head_at<T>(cache, min<unsigned>(page_of(p, sequence, row), cache.batches - 1), row % p.page_size, head);
}

}  // namespace kernels::attention
