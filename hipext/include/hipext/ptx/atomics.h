// `atom`, and `red`, which is the same without a result.
#pragma once

#include <hipext/ptx/memory.h>

namespace hipext::ptx {

// A comparison that fails writes nothing, so it cannot release.
template <class I>
constexpr int failure_order_of = I::op.has("acquire|acq_rel") ? __ATOMIC_ACQUIRE : __ATOMIC_RELAXED;

template <class I, class T, class Update>
HIPEXT_DEVICE T update_atomically(Values v, Update update) {
  using Bits = UnsignedOf<sizeof(T)>;
  const auto place = pointer<I, Bits>(v);
  Bits old = __hip_atomic_load(place, __ATOMIC_RELAXED, scope_of<I>);
  while (!__hip_atomic_compare_exchange_strong(place, &old, bit_cast<Bits>(T(update(bit_cast<T>(old)))), order_of<I>,
                                               __ATOMIC_RELAXED, scope_of<I>)) {
  }
  return bit_cast<T>(old);
}

// `old` is an expression for the value that was there, in `place` and the operand `b`. A hint's policy may follow `b`.
#define HIPEXT_PTX_ATOMIC(operation, types, old)                                                                   \
  HIPEXT_PTX_IF(has_whole_address<I>, "atom|red", HIPEXT_PTX_ATOMIC_MODIFIERS "L2::cache_hint? " operation, types, \
                "vav|av|vavv|avv") {                                                                               \
    constexpr int results = I::op.result_count;                                                                    \
    [[maybe_unused]] const auto place = pointer<I, T>(v);                                                          \
    const T b = v.get<T>(results + 1), found = old;                                                                \
    if constexpr (results) v.set(found);                                                                           \
  }
#define HIPEXT_PTX_ATOMIC_MODIFIERS \
  "relaxed|acquire|release|acq_rel? " HIPEXT_PTX_SCOPES "? global|" HIPEXT_PTX_SHARED_SPACE "? "
#define HIPEXT_PTX_NATIVE(function) __hip_atomic_##function(place, b, order_of<I>, scope_of<I>)
#define HIPEXT_PTX_UPDATE(result) (update_atomically<I, T>(v, [&](T a) { return result; }))

HIPEXT_PTX_ATOMIC("add", "u32|s32|u64|f32|f64", HIPEXT_PTX_NATIVE(fetch_add))
HIPEXT_PTX_ATOMIC("min", "u32|s32|u64|s64", HIPEXT_PTX_NATIVE(fetch_min))
HIPEXT_PTX_ATOMIC("max", "u32|s32|u64|s64", HIPEXT_PTX_NATIVE(fetch_max))
HIPEXT_PTX_ATOMIC("and", "b32|b64", HIPEXT_PTX_NATIVE(fetch_and))
HIPEXT_PTX_ATOMIC("or", "b32|b64", HIPEXT_PTX_NATIVE(fetch_or))
HIPEXT_PTX_ATOMIC("xor", "b32|b64", HIPEXT_PTX_NATIVE(fetch_xor))
HIPEXT_PTX_ATOMIC("exch", "b32|b64", HIPEXT_PTX_NATIVE(exchange))
HIPEXT_PTX_ATOMIC("inc", "u32", HIPEXT_PTX_UPDATE(a >= b ? 0 : a + 1))
HIPEXT_PTX_ATOMIC("dec", "u32", HIPEXT_PTX_UPDATE(a == 0 || a > b ? b : a - 1))
HIPEXT_PTX_ATOMIC("add noftz", "f16|f16x2", HIPEXT_PTX_UPDATE(a + b))

HIPEXT_PTX_IF(has_whole_address<I>, "atom", HIPEXT_PTX_ATOMIC_MODIFIERS "cas", "b16|b32|b64", "vavv") {
  T found = v.get<T>(2);
  __hip_atomic_compare_exchange_strong(pointer<I, T>(v), &found, v.get<T>(3), order_of<I>, failure_order_of<I>,
                                       scope_of<I>);
  v.set(found);
}

#undef HIPEXT_PTX_UPDATE
#undef HIPEXT_PTX_NATIVE
#undef HIPEXT_PTX_ATOMIC_MODIFIERS
#undef HIPEXT_PTX_ATOMIC

}  // namespace hipext::ptx
