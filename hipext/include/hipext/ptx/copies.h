// `cp.async`. A copy is a load and a store, so it is done by the time that anything waits for it.
//
// It has no branch, unless it has a guard. So LLVM can start all the loads of a stage before it waits for the first.
#pragma once

#include <hipext/ptx/memory.h>

namespace hipext::ptx {

// What a copy of no bytes reads, since its own address may be anything. Were it constant, LLVM would make a branch.
template <class = void>
__device__ Vector<uint32_t, 4> nothing_to_copy;

HIPEXT_PTX_IF(I::op.values[2].kind == Value::number && I::op.values[1].width == 64, "cp",
              "async ca|cg " HIPEXT_PTX_SHARED_SPACE " global " HIPEXT_PTX_PREFETCH "? L2::cache_hint?", "",
              "aav|aavv|aavvv") {
  constexpr int words = I::op.values[2].bits / 4;
  typedef Vector<uint32_t, words> Chunk __attribute__((may_alias));
  // A hint's policy comes last.
  constexpr bool has_size = I::op.value_count - I::op.has("L2::cache_hint") == 4,
                 is_switch = I::op.values[3].width == 1;
  uint32_t size = sizeof(Chunk);
  if constexpr (has_size) size = !is_switch ? v.get(3) : v.holds(3) ? 0 : size;
  // The source is aligned to the whole chunk, so all of that can be read if any can.
  Chunk chunk = *(HIPEXT_PTX_GLOBAL const Chunk*)(size ? v.bits[1] : uint64_t(&nothing_to_copy<>));
  for (uint32_t index = 0; index < words; ++index) {
    chunk[index] &= size >= 4 * index + 4 ? ~0u : size <= 4 * index ? 0 : (1u << size % 4 * 8) - 1;
  }
  *shared_pointer<Chunk>(v.get(0)) = chunk;
}

HIPEXT_PTX("cp", "async commit_group", "", "") {}
HIPEXT_PTX("cp", "async wait_all", "", "") { compat::sync_warp(); }
HIPEXT_PTX("cp", "async wait_group", "", "v") { compat::sync_warp(); }

}  // namespace hipext::ptx
