// Barriers, fences, and the instructions by which the lanes of a warp meet. Those run in step, so a mask only chooses
// which of them count.
#pragma once

#include <hipext/ptx/form.h>

namespace hipext::ptx {

// AMD's GPUs have one barrier for a block, and all of its threads take part.
HIPEXT_PTX_IF(I::op.values[0].kind == Value::number && I::op.values[0].bits == 0, "bar|barrier", "cta? sync aligned?",
              "", "v") {
  __syncthreads();
}

HIPEXT_PTX("bar", "warp sync", "", "v") { compat::sync_warp(); }

// `fence.acq_rel` is given the stronger order too, since the two are the same instructions on AMD's GPUs.
HIPEXT_PTX("membar|fence", "sc|acq_rel? cta|gl|gpu|sys", "", "") {
  if constexpr (I::op.has("cta")) __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
  if constexpr (I::op.has("gl|gpu")) __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent");
  if constexpr (I::op.has("sys")) __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "");
}

// By the manual, a sleep may last from no time to twice what was asked.
HIPEXT_PTX("nanosleep", "", "u32", "v") { __builtin_amdgcn_s_sleep(1); }
HIPEXT_PTX("trap|brkpt", "", "", "") { __builtin_trap(); }

HIPEXT_PTX_IF(has_cuda_warps, "activemask", "", "b32", "v") { v.set(compat::ballot(true)); }

HIPEXT_PTX_IF(has_cuda_warps, "shfl", "sync up|down|bfly|idx", "b32", "vvvvv|pvvvv") {
  constexpr int first = I::op.result_count, mode = I::op.choice("up|down|bfly|idx");
  const int own = lane(), b = v.get(first + 1) % 32, fixed = v.get(first + 2) >> 8 & 31;
  const int limit = (own & fixed) | (v.get(first + 2) % 32 & ~fixed);
  const int sources[] = {own - b, own + b, own ^ b, (own & fixed) | (b & ~fixed)}, source = sources[mode];
  const bool is_in_range = mode == 0 ? source >= limit : source <= limit;
  v.set(from_warp(v.get(first), is_in_range ? source : own));
  if constexpr (first == 2) v.set(is_in_range, 1);
}

HIPEXT_PTX_IF(has_cuda_warps, "vote", "sync ballot", "b32", "vvv") { v.set(compat::ballot(v.holds(1)) & v.get(2)); }

HIPEXT_PTX_IF(has_cuda_warps, "vote", "sync all|any|uni", "pred", "vvv") {
  constexpr int mode = I::op.choice("all|any|uni");
  const bool all = !(compat::ballot(!v.holds(1)) & v.get(2)), any = compat::ballot(v.holds(1)) & v.get(2);
  v.set(mode == 0 ? all : mode == 1 ? any : all || !any);
}

HIPEXT_PTX_IF(has_cuda_warps, "match", "sync any", "b32|b64", "vvv") {
  v.set(compat::match_any(v.get(2), v.get<T>(1)));
}

HIPEXT_PTX_IF(has_cuda_warps, "match", "sync all", "b32|b64", "vvv|pvv") {
  constexpr int first = I::op.result_count;
  const uint32_t lanes = v.get(first + 1) & compat::ballot(true);
  const bool is_same = compat::match_all(lanes, v.get<T>(first));
  v.set(is_same ? lanes : 0);
  if constexpr (first == 2) v.set(is_same, 1);
}

HIPEXT_PTX_IF(has_cuda_warps, "redux", "sync add|min|max|and|or|xor", "u32|s32|b32", "vvv") {
  v.set(compat::reduce(v.get(2), v.get<T>(1), [](T a, T b) {
    constexpr int operation = I::op.choice("add|min|max|and|or|xor");
    const T results[] = {T(uint32_t(a) + b), a < b ? a : b, a > b ? a : b, a & b, a | b, a ^ b};
    return results[operation];
  }));
}

}  // namespace hipext::ptx
