// Loads and stores.
#pragma once

#include <hipext/ptx/addresses.h>
#include <hipext/ptx/form.h>

namespace hipext::ptx {

#define HIPEXT_PTX_SHARED_SPACE "shared|shared::cta"
#define HIPEXT_PTX_SCOPES "cta|gpu|sys"
#define HIPEXT_PTX_EVICTION "L1::evict_normal|L1::evict_unchanged|L1::evict_first|L1::evict_last|L1::no_allocate"
#define HIPEXT_PTX_PREFETCH "L2::64B|L2::128B|L2::256B"
#define HIPEXT_PTX_STORED "b8|u8|s8|" HIPEXT_PTX_ANY

template <class I>
constexpr bool is_in_shared = I::op.has(HIPEXT_PTX_SHARED_SPACE);

// NVIDIA's local and constant addresses also fit 32 bits, and ours do not.
template <class I>
constexpr bool has_whole_address = is_in_shared<I> || I::op.values[I::op.result_count].width == 64;

// The address comes first after the results.
template <class I, class T>
HIPEXT_DEVICE auto pointer(Values v) {
  constexpr int index = I::op.result_count;
  if constexpr (is_in_shared<I>) {
    return shared_pointer<T>(v.get(index));
  } else if constexpr (I::op.has("global")) {
    return (HIPEXT_PTX_GLOBAL T*)v.bits[index];
  } else {
    return (T*)v.bits[index];
  }
}

template <class I>
constexpr int order_of = I::op.has("acquire")   ? __ATOMIC_ACQUIRE
                         : I::op.has("release") ? __ATOMIC_RELEASE
                         : I::op.has("acq_rel") ? __ATOMIC_ACQ_REL
                                                : __ATOMIC_RELAXED;

template <class I>
constexpr int scope_of = I::op.has("cta") || is_in_shared<I> ? __HIP_MEMORY_SCOPE_WORKGROUP
                         : I::op.has("sys|volatile|cv|wt")   ? __HIP_MEMORY_SCOPE_SYSTEM
                                                             : __HIP_MEMORY_SCOPE_AGENT;

// Code relies on these to pass by a cache that other blocks cannot see. An atomic access does that.
template <class I>
constexpr bool is_coherent = I::op.has("volatile|relaxed|acquire|release|cg|cv|wt") && !I::op.has("nc");

// The elements of one access, and the widest words in which it can be atomic.
template <class I, class T>
struct Access {
  static constexpr int count = I::op.has("v4") ? 4 : I::op.has("v2") ? 2 : 1;
  static constexpr int word_bytes = count * sizeof(T) < 8 ? count * sizeof(T) : 8,
                       words = count * sizeof(T) / word_bytes;
  typedef UnsignedOf<word_bytes> Word __attribute__((may_alias));
  typedef Vector<UnsignedOf<sizeof(T)>, count> Elements __attribute__((may_alias));
  using Words = Vector<UnsignedOf<word_bytes>, words>;
};

// The last value, if there is one more, is a hint for the cache.
HIPEXT_PTX_IF(has_whole_address<I>, "ld|ldu",
              "weak|volatile|relaxed|acquire? " HIPEXT_PTX_SCOPES "? global|const|local|" HIPEXT_PTX_SHARED_SPACE
              "? ca|cg|cs|lu|cv? nc? " HIPEXT_PTX_EVICTION "? L2::cache_hint? " HIPEXT_PTX_PREFETCH "? v2|v4?",
              HIPEXT_PTX_STORED, "va|2a|4a|vav|2av|4av") {
  using A = Access<I, T>;
  typename A::Elements elements;
  if constexpr (is_coherent<I>) {
    typename A::Words words;
    for (int index = 0; index < A::words; ++index) {
      words[index] = __hip_atomic_load(pointer<I, typename A::Word>(v) + index, order_of<I>, scope_of<I>);
    }
    elements = bit_cast<typename A::Elements>(words);
  } else {
    elements = *pointer<I, typename A::Elements>(v);
  }
  for (int index = 0; index < A::count; ++index) v.set(bit_cast<T>(UnsignedOf<sizeof(T)>(elements[index])), index);
}

HIPEXT_PTX_IF(has_whole_address<I>, "st",
              "weak|volatile|relaxed|release? " HIPEXT_PTX_SCOPES "? global|local|" HIPEXT_PTX_SHARED_SPACE
              "? wb|cg|cs|wt? " HIPEXT_PTX_EVICTION "? L2::cache_hint? v2|v4?",
              HIPEXT_PTX_STORED, "av|a2|a4|avv|a2v|a4v") {
  using A = Access<I, T>;
  typename A::Elements elements;
  for (int index = 0; index < A::count; ++index) elements[index] = v.bits[1 + index];
  if constexpr (is_coherent<I>) {
    const auto words = bit_cast<typename A::Words>(elements);
    for (int index = 0; index < A::words; ++index) {
      __hip_atomic_store(pointer<I, typename A::Word>(v) + index, words[index], order_of<I>, scope_of<I>);
    }
  } else {
    *pointer<I, typename A::Elements>(v) = elements;
  }
}

HIPEXT_PTX("cvta", "to " HIPEXT_PTX_SHARED_SPACE, "u64", "vv") { v.set(shared_address(v.get<void*>(1))); }
HIPEXT_PTX("cvta", HIPEXT_PTX_SHARED_SPACE, "u64", "vv") { v.set((char*)shared_pointer<char>(v.get(1))); }
HIPEXT_PTX("cvta", "to? global|const|local", "u64", "vv") { v.set(v.bits[1]); }
HIPEXT_PTX("isspacep", "shared", "", "vv") { v.set(is_shared(v.get<void*>(1))); }

// These are only hints for NVIDIA's caches.
HIPEXT_PTX("prefetch|prefetchu", "global? L1|L2|L2::evict_last|L2::evict_normal", "", "a") {}
HIPEXT_PTX("createpolicy",
           "fractional L2::evict_first|L2::evict_last|L2::evict_normal|L2::evict_unchanged "
           "L2::evict_first|L2::evict_unchanged?",
           "b64", "v|vv") {
  v.set(0);
}

}  // namespace hipext::ptx
