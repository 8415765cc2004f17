// Attention's launchers. Each takes the arguments of the operator that Python declares, and then its outputs.
#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "attention/problem.h"
#include "bind.h"
#include "launchers.h"

namespace kernels {

using attention::Problem;

#if defined(HIPEXT_BUILT_HOPPER_FORWARD_CU)
bool has_hopper_code() { return true; }
#else
bool has_hopper_code() { return false; }
void attention::hopper_forward(const Problem&) { throw std::runtime_error("the Hopper path was not built"); }
void attention::hopper_backward(const Problem& p, const BackwardProblem&) { hopper_forward(p); }
#endif

namespace {

// What all three launchers share. It describes a plain batch.
Problem problem_of(In q, In k, In v, In out, In lse, In slopes, In block_table, int64_t before, int64_t after,
                   double scale, double softcap) {
  const auto reach = [](int64_t keys) {
    return keys < 0 ? attention::kMaxLength : std::min(keys, attention::kMaxLength);
  };
  Problem p{};
  p.q = q;
  p.k = k;
  p.v = v;
  p.out = out;
  p.lse = lse.as<float>();
  p.dtype = q.dtype;
  p.device = q.device;
  p.sequences = q.size[0];
  p.head_size = q.size[3];
  p.max_seqlen_q = q.size[1];
  p.group = attention::Divisor(q.size[2] / k.size[2]);
  p.before = reach(before);
  p.after = reach(after);
  p.scale = scale;
  p.softcap = softcap;
  p.slopes = slopes.as<float>();
  p.slopes_stride = slopes.size[1];
  p.block_table = block_table.as<int32_t>();
  p.pages_per_sequence = block_table.size[1];
  p.page_size = attention::Divisor(k.size[1]);
  p.max_seqlen_k = p.block_table ? k.size[1] * p.pages_per_sequence : k.size[1];
  p.splits = 1;
  p.kept_scale = 1;
  return p;
}

void set_packing(Problem& p, In cu_seqlens_q, In cu_seqlens_k, int64_t max_seqlen_q, int64_t max_seqlen_k) {
  if (!cu_seqlens_q.data) return;
  p.cu_seqlens_q = cu_seqlens_q.as<int32_t>();
  p.cu_seqlens_k = cu_seqlens_k.as<int32_t>();
  p.sequences = cu_seqlens_q.size[0] - 1;
  p.max_seqlen_q = std::min<int64_t>(p.max_seqlen_q, max_seqlen_q);
  p.max_seqlen_k = std::min<int64_t>(p.max_seqlen_k, max_seqlen_k);
}

void set_dropout(Problem& p, double probability, In seed) {
  p.seed = seed.as<uint64_t>();
  p.dropout_threshold = static_cast<uint32_t>(std::ldexp(probability, 32));
  p.kept_scale = 1 / (1 - probability);
}

}  // namespace

template <bool Hopper>
void forward_on(Aligned q, Aligned k, Aligned v, Dense cu_seqlens_q, Dense cu_seqlens_k, Dense slopes,
                int64_t max_seqlen_q, int64_t max_seqlen_k, int64_t before, int64_t after, double scale, double softcap,
                bool /*deterministic*/, double dropout, In seed, Dense block_table, Out out, Out lse) {
  Problem p = problem_of(q, k, v, out, lse, slopes, block_table, before, after, scale, softcap);
  set_packing(p, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k);
  set_dropout(p, dropout, seed);
  if (Hopper) {
    attention::hopper_forward(p);
  } else {
    attention::forward(p, /*splits=*/0);
  }
  attention::finish_packed_outputs(p);
}

template <bool Hopper>
void backward_on(Aligned q, Aligned k, Aligned v, Dense cu_seqlens_q, Dense cu_seqlens_k, Dense slopes,
                 int64_t max_seqlen_q, int64_t max_seqlen_k, int64_t before, int64_t after, double scale,
                 double softcap, bool deterministic, Aligned out, Dense lse, Aligned grad_out, double dropout, In seed,
                 Out grad_q, Out grad_k, Out grad_v) {
  Problem p = problem_of(q, k, v, out, lse, slopes, {}, before, after, scale, softcap);
  set_packing(p, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k);
  set_dropout(p, dropout, seed);
  attention::BackwardProblem d{grad_out, grad_q, grad_k, grad_v};
  d.deterministic = deterministic;
  const auto main_kernel = Hopper ? attention::hopper_backward : attention::backward;
  if (p.group.value == 1) {
    attention::run_backward(p, d, main_kernel);
  } else {
    const auto for_each_head = [&] {
      return Workspace(q.device, q.dtype, {k.size[0], k.size[1], q.size[2], q.size[3]});
    };
    const Workspace k_parts = for_each_head(), v_parts = for_each_head();
    attention::BackwardProblem parts = d;
    parts.k = k_parts;
    parts.v = v_parts;
    attention::run_backward(p, parts, main_kernel);
    attention::sum_groups(p, parts, d);
  }
  attention::finish_packed_gradients(p, d);
}

// A launcher for each path, so that no Python need lie between a plan and its kernels.
constexpr auto& attention_forward = forward_on<false>;
constexpr auto& hopper_attention_forward = forward_on<true>;
constexpr auto& attention_backward = backward_on<false>;
constexpr auto& hopper_attention_backward = backward_on<true>;

// `k` and `v` may be aligned copies, so the caches to append to come a second time, as they lie.
void attention_with_cache(Aligned q, Aligned k, Aligned v, Aligned new_k, Aligned new_v, Dense cache_seqlens,
                          Dense cache_batch_idx, Dense cache_leftpad, Dense block_table, Dense slopes, int64_t before,
                          int64_t after, double scale, double softcap, int64_t splits, Dense cos, Dense sin,
                          bool interleaved, Out out, Out lse, Out k_cache, Out v_cache) {
  Problem p = problem_of(q, k, v, out, lse, slopes, block_table, before, after, scale, softcap);
  p.cache_seqlens = cache_seqlens.as<int32_t>();
  p.cache_batch_idx = cache_batch_idx.as<int32_t>();
  p.cache_leftpad = cache_leftpad.as<int32_t>();
  p.appended = new_k.size[1];
  if (p.appended && (k.data != k_cache.data || v.data != v_cache.data)) {
    throw std::invalid_argument(
        "to be appended to, each head of k_cache and v_cache must be contiguous and start on 16 bytes");
  }
  Workspace rotated_q;
  if (cos.data) rotated_q = Workspace(q.device, q.dtype, {q.size[0], q.size[1], q.size[2], q.size[3]});
  const bool masked = before >= 0 || after >= 0;
  p.max_cache_seqlen = p.max_seqlen_k - p.appended;
  if (cos.data) p.max_cache_seqlen = std::min<int64_t>(p.max_cache_seqlen, cos.size[0] - (masked ? q.size[1] : 1));
  attention::append(p, new_k, new_v,
                    {cos.data, sin.data, int(cos.size[0]), int(cos.size[1]), interleaved, masked, rotated_q});
  if (cos.data) p.q = rotated_q;
  attention::forward(p, splits);
}

}  // namespace kernels

#define ATTENTION_ARGUMENTS                                                                                         \
  "Tensor? q, Tensor? k, Tensor? v, Tensor? cu_seqlens_q, Tensor? cu_seqlens_k, Tensor? slopes, int max_seqlen_q, " \
  "int max_seqlen_k, int before, int after, float scale, float softcap, bool deterministic, "
#define ATTENTION_FORWARD \
  "(" ATTENTION_ARGUMENTS "float dropout, Tensor? seed, Tensor? block_table, Tensor(a!)? out, Tensor(b!)? lse) -> ()"
#define ATTENTION_BACKWARD                                                                        \
  "(" ATTENTION_ARGUMENTS                                                                         \
  "Tensor? out, Tensor? lse, Tensor? grad_out, float dropout, Tensor? seed, Tensor(a!)? grad_q, " \
  "Tensor(b!)? grad_k, Tensor(c!)? grad_v) -> ()"

STABLE_TORCH_LIBRARY_FRAGMENT(_hipext_kernels, m) {
  m.def("has_hopper_code() -> bool");
  m.def("attention_forward" ATTENTION_FORWARD);
  m.def("hopper_attention_forward" ATTENTION_FORWARD);
  m.def("attention_backward" ATTENTION_BACKWARD);
  m.def("hopper_attention_backward" ATTENTION_BACKWARD);
  m.def(
      "attention_with_cache(Tensor? q, Tensor? k, Tensor? v, Tensor? new_k, Tensor? new_v, Tensor? cache_seqlens, "
      "Tensor? cache_batch_idx, Tensor? cache_leftpad, Tensor? block_table, Tensor? slopes, int before, int after, "
      "float scale, float softcap, int splits, Tensor? cos, Tensor? sin, bool interleaved, Tensor(a!)? out, "
      "Tensor(b!)? lse, Tensor(c!)? k_cache=None, Tensor(d!)? v_cache=None) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(_hipext_kernels, CompositeExplicitAutograd, m) {
  m.impl("has_hopper_code", TORCH_BOX(&kernels::has_hopper_code));
}

KERNELS_IMPLEMENTATIONS(m) {
  KERNELS_BIND(m, attention_forward);
  KERNELS_BIND(m, hopper_attention_forward);
  KERNELS_BIND(m, attention_backward);
  KERNELS_BIND(m, hopper_attention_backward);
  KERNELS_BIND(m, attention_with_cache);
}
