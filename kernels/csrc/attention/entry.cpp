#include "launchers.h"

#include <stdexcept>

#include "attention/problem.h"

namespace kernels {

using attention::Problem;

#if defined(HIPEXT_BUILT_HOPPER_FORWARD_CU)
bool has_hopper_code() { return true; }
#else
bool has_hopper_code() { return false; }
void attention::hopper_forward(const Problem&) { throw std::runtime_error("the Hopper path was not built"); }
void attention::hopper_backward(const Problem& p, const Backward&) { hopper_forward(p); }
#endif

namespace {

Problem describe(ATTENTION_PARAMETERS) {
  Problem p{};
  p.q = q, p.k = k, p.v = v, p.out = out, p.lse = lse.as<float>();
  p.dtype = q.dtype, p.device = q.device;
  p.sequences = query_starts.data ? query_starts.size[0] - 1 : q.size[0];
  p.head_size = q.size[3], p.most_queries = most_queries, p.most_keys = most_keys;
  p.before = before, p.after = after, p.scale = scale, p.softcap = softcap, p.slopes = slopes.as<float>();
  p.query_starts = query_starts.as<int32_t>(), p.key_starts = key_starts.as<int32_t>();
  p.splits = 1;
  return p;
}

}  // namespace

#define DESCRIBE \
  describe(q, k, v, out, lse, query_starts, key_starts, slopes, most_queries, most_keys, before, after, scale, softcap)

void attention_forward(ATTENTION_PARAMETERS, bool hopper) {
  (hopper ? attention::hopper_forward : attention::forward)(DESCRIBE);
}

void attention_with_cache(ATTENTION_PARAMETERS, In new_k, In new_v, In cache_lengths, In cache_batches, In left_pads,
                          In pages, bool few_queries, Out split_out, Out split_lse) {
  Problem p = DESCRIBE;
  p.cache_lengths = cache_lengths.as<int32_t>(), p.cache_batches = cache_batches.as<int32_t>();
  p.left_pads = left_pads.as<int32_t>(), p.pages = pages.as<int32_t>(), p.pages_each = pages.size[1];
  p.appended = new_k.size[1];
  if (split_out.data)
    p.splits = split_out.size[0], p.split_out = split_out.as<float>(), p.split_lse = split_lse.as<float>();
  if (p.appended) attention::append(p, new_k, new_v);
  (few_queries ? attention::decode : attention::forward)(p);
  if (p.split_out) attention::merge_splits(p);
}

void attention_backward(ATTENTION_PARAMETERS, bool hopper, bool deterministic, In grad_out, Out row_work, Out q_sums,
                        Out grad_q, Out grad_k, Out grad_v) {
  const Problem p = DESCRIBE;
  float* const lse_work = row_work.as<float>();
  const attention::Backward d{grad_out,
                              grad_q,
                              grad_k,
                              grad_v,
                              q_sums.size[2],
                              lse_work,
                              lse_work + row_work.stride[0],
                              q_sums.as<float>(),
                              int(q_sums.size[0]),
                              deterministic};
  attention::begin_backward(p, d);
  (hopper ? attention::hopper_backward : attention::backward)(p, d);
  attention::end_backward(p, d);
}

}  // namespace kernels
