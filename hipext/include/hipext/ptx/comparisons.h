// Comparison and selection.
#pragma once

#include <hipext/ptx/rounding.h>

namespace hipext::ptx {

#define HIPEXT_PTX_ORDERS "eq|ne|lt|le|gt|ge"
#define HIPEXT_PTX_COMPARISONS HIPEXT_PTX_ORDERS "|lo|ls|hi|hs|equ|neu|ltu|leu|gtu|geu|num|nan"

template <class I, class T>
HIPEXT_DEVICE bool compare(T a, T b) {
  if constexpr (I::op.has("eq")) return a == b;
  if constexpr (I::op.has("ne")) return a < b || a > b;
  if constexpr (I::op.has("lt|lo")) return a < b;
  if constexpr (I::op.has("le|ls")) return a <= b;
  if constexpr (I::op.has("gt|hi")) return a > b;
  if constexpr (I::op.has("ge|hs")) return a >= b;
  if constexpr (I::op.has("equ")) return !(a < b || a > b);
  if constexpr (I::op.has("neu")) return a != b;
  if constexpr (I::op.has("ltu")) return !(a >= b);
  if constexpr (I::op.has("leu")) return !(a > b);
  if constexpr (I::op.has("gtu")) return !(a <= b);
  if constexpr (I::op.has("geu")) return !(a < b);
  if constexpr (I::op.has("num")) return a == a && b == b;
  return a != a || b != b;
}

// Of the two values after the results.
template <class I, class T>
HIPEXT_DEVICE bool compare_operands(Values v) {
  constexpr int first = I::op.result_count;
  return compare<I>(flushed<I>(v.get<T>(first)), flushed<I>(v.get<T>(first + 1)));
}

HIPEXT_PTX("set", HIPEXT_PTX_COMPARISONS " ftz?", "u32|s32|f32 " HIPEXT_PTX_ANY, "vvv") {
  v.set(compare_operands<I, TypeOf<I, 1>>(v) ? T(std::is_integral_v<T> ? -1 : 1) : T(0));
}

HIPEXT_PTX("setp", HIPEXT_PTX_COMPARISONS " ftz?", "f16|" HIPEXT_PTX_ANY, "vvv|pvv") {
  const bool holds = compare_operands<I, T>(v);
  if constexpr (I::op.result_count == 2) v.set(!holds, 1);
  v.set(holds);
}

HIPEXT_PTX("setp", HIPEXT_PTX_COMPARISONS " and|or|xor ftz?", HIPEXT_PTX_ANY, "vvvv|pvvv") {
  constexpr int operation = I::op.choice("and|or|xor"), last = I::op.value_count - 1;
  const bool holds = compare_operands<I, T>(v), other = v.holds(last);
  const auto combined = [&](bool own) {
    return operation == 0 ? own && other : operation == 1 ? own || other : own != other;
  };
  if constexpr (I::op.result_count == 2) v.set(combined(!holds), 1);
  v.set(combined(holds));
}

HIPEXT_PTX("selp", "", HIPEXT_PTX_ANY, "vvvv") { v.set(v.holds(3) ? v.get<T>(1) : v.get<T>(2)); }

HIPEXT_PTX("slct", "ftz?", HIPEXT_PTX_ANY " s32|f32", "vvvv") {
  v.set(flushed<I>(v.get<TypeOf<I, 1>>(3)) >= 0 ? v.get<T>(1) : v.get<T>(2));
}

}  // namespace hipext::ptx
