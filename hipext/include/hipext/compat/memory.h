// Loads and stores that name a cache.
#pragma once

#include <hipext/compat/base.h>

namespace hipext::compat {

// The widest that an atomic access to a `T` can be.
template <class T>
using WordOf = UnsignedOf<alignof(T) < 8 ? alignof(T) : 8>;

// Code relies on `cg`, `cv` and `wt` to pass by a cache that other blocks cannot see. An atomic access does that.
template <int scope, class T>
HIPEXT_DEVICE T load_through(const T* address) {
  WordOf<T> words[sizeof(T) / sizeof(WordOf<T>)];
  const auto* from = reinterpret_cast<const WordOf<T>*>(address);
  for (auto& word : words) word = __hip_atomic_load(from++, __ATOMIC_RELAXED, scope);
  return bit_cast<T>(words);
}

template <int scope, class T>
HIPEXT_DEVICE void store_through(T* address, const T& value) {
  WordOf<T> words[sizeof(T) / sizeof(WordOf<T>)];
  __builtin_memcpy(words, &value, sizeof words);
  auto* to = reinterpret_cast<WordOf<T>*>(address);
  for (const auto word : words) __hip_atomic_store(to++, word, __ATOMIC_RELAXED, scope);
}

}  // namespace hipext::compat

#define HIPEXT_LOAD(name, load)                     \
  template <class T, HIPEXT_RANKS_LAST>             \
  HIPEXT_DEVICE T name(const T* address, None...) { \
    return load;                                    \
  }
HIPEXT_LOAD(__ldg, *address)  // HIP lacks it for bf16, and torch for its own halves.
HIPEXT_LOAD(__ldca, *address)
HIPEXT_LOAD(__ldcs, *address)
HIPEXT_LOAD(__ldlu, *address)
HIPEXT_LOAD(__ldcv, hipext::compat::load_through<__HIP_MEMORY_SCOPE_SYSTEM>(address))
// HIP has this one for halves alone, as a plain load.
HIPEXT_LOAD(__hipext_ldcg, hipext::compat::load_through<__HIP_MEMORY_SCOPE_AGENT>(address))
#undef HIPEXT_LOAD

#define HIPEXT_STORE(name, store)                             \
  template <class T, class Value, HIPEXT_RANKS_LAST>          \
  HIPEXT_DEVICE void name(T* address, Value value, None...) { \
    store;                                                    \
  }
HIPEXT_STORE(__stcs, *address = value)
HIPEXT_STORE(__stwb, *address = value)
HIPEXT_STORE(__stcg, (hipext::compat::store_through<__HIP_MEMORY_SCOPE_AGENT, T>(address, value)))
HIPEXT_STORE(__stwt, (hipext::compat::store_through<__HIP_MEMORY_SCOPE_SYSTEM, T>(address, value)))
#undef HIPEXT_STORE
