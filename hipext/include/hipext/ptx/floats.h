// Exact arithmetic on floats of each width. No two instructions are fused, although ptxas may fuse those that name no
// rounding.
#pragma once

#include <hipext/ptx/rounding.h>

namespace hipext::ptx {

// The sum of two exact numbers, in a form that can be rounded once more to a float or less.
template <Rounding rounding>
HIPEXT_DEVICE double exact_sum(double a, double b) {
#pragma clang fp contract(off)
  const double sum = rounding == Rounding::rd && a + b == 0 ? -(-a - b) : a + b;  // Downwards, x - x is -0.
  return compat::to_odd(sum, compat::error_of_sum(a, b));
}

enum class Operation { add, sub, mul, fma, mad, div, rcp, sqrt };

template <class I>
constexpr Operation operation_of = Operation(I::op.name.index_in("add|sub|mul|fma|mad|div|rcp|sqrt"));

// By the hardware, to nearest.
template <Operation operation, class T>
HIPEXT_DEVICE T nearest(T a, T b, T c) {
#pragma clang fp contract(off)
  if constexpr (operation == Operation::add) return a + b;
  if constexpr (operation == Operation::sub) return a - b;
  if constexpr (operation == Operation::mul) return a * b;
  if constexpr (operation == Operation::div) return a / b;
  if constexpr (operation == Operation::rcp) return T(1) / a;
  if constexpr (operation == Operation::sqrt) return sizeof(T) == 4 ? __builtin_sqrtf(a) : __builtin_sqrt(a);
  return __builtin_elementwise_fma(a, b, c);
}

// A double holds a product of floats exactly, and a quotient or a root so closely that it rounds as the true one.
template <Operation operation, Rounding rounding>
HIPEXT_DEVICE double exact(double a, double b, double c) {
#pragma clang fp contract(off)
  if constexpr (operation == Operation::add) return exact_sum<rounding>(a, b);
  if constexpr (operation == Operation::sub) return exact_sum<rounding>(a, -b);
  if constexpr (operation == Operation::fma || operation == Operation::mad) return exact_sum<rounding>(a * b, c);
  return nearest<operation>(a, b, c);
}

// With `ftz`, NVIDIA rounds as if the exponent had no limit, and then flushes. So a result that reaches the least
// normal number only by a subnormal's coarser rounding is flushed too.
template <class I, class T>
HIPEXT_DEVICE T flushed_if_rounded_up(T result, float a, float b, float c) {
  constexpr Operation operation = operation_of<I>;
  constexpr float least = sizeof(T) == 2 ? 0x1p-14f : 0x1p-126f;
  if constexpr (I::op.has("ftz") && I::op.name.is_in("mul|fma|mad|div|rcp")) {
    if (__builtin_expect(__builtin_fabsf(result) == least, false)) {
      const T doubled = rounded<T, rounding_of<I>>(2 * exact<operation, rounding_of<I>>(a, b, c));
      if (__builtin_fabsf(doubled) < 2 * least) return result * 0;
    }
  }
  return result;
}

template <class I, class T>
HIPEXT_DEVICE void calculate(Values v) {
  constexpr Operation operation = operation_of<I>;
  constexpr int count = I::op.value_count;
  using Element = ElementOf<T>;
  if constexpr (!std::is_same_v<Element, Brain> && !I::op.has("rz|rm|rp|ftz|sat|relu")) {
    v.set(nearest<operation>(v.get<T>(1), v.get<T>(count > 2 ? 2 : 1), v.get<T>(count - 1)));
  } else {
    set_elements<I, T>(v, [](float a, float b, float c) {
      if constexpr (std::is_same_v<Element, Brain> || rounding_of<I> != Rounding::rn) {
        return flushed_if_rounded_up<I>(rounded<Element, rounding_of<I>>(exact<operation, rounding_of<I>>(a, b, c)), a,
                                        b, c);
      } else {
        return flushed_if_rounded_up<I>(nearest<operation, Element>(a, b, c), a, b, c);
      }
    });
  }
}

HIPEXT_PTX("add|sub|mul", HIPEXT_PTX_ROUNDING "? ftz? sat?", "f32", "vvv") { calculate<I, T>(v); }
HIPEXT_PTX("fma|mad", HIPEXT_PTX_ROUNDING " ftz? sat?", "f32", "vvvv") { calculate<I, T>(v); }
HIPEXT_PTX("div", HIPEXT_PTX_ROUNDING " ftz?", "f32", "vvv") { calculate<I, T>(v); }
HIPEXT_PTX("rcp|sqrt", HIPEXT_PTX_ROUNDING " ftz?", "f32", "vv") { calculate<I, T>(v); }
HIPEXT_PTX("add|sub|mul|div", "rn?", "f64", "vvv") { calculate<I, T>(v); }
HIPEXT_PTX("fma|mad", "rn", "f64", "vvvv") { calculate<I, T>(v); }
HIPEXT_PTX("rcp|sqrt", "rn", "f64", "vv") { calculate<I, T>(v); }
HIPEXT_PTX("add|sub|mul", "rn? ftz? sat?", "f16|f16x2", "vvv") { calculate<I, T>(v); }
HIPEXT_PTX("fma", "rn ftz? sat|relu?", "f16|f16x2", "vvvv") { calculate<I, T>(v); }
HIPEXT_PTX("fma", "rn relu?", "bf16|bf16x2", "vvvv") { calculate<I, T>(v); }

#define HIPEXT_PTX_FLOATS "f32|f64|f16|f16x2|bf16|bf16x2"

HIPEXT_PTX("abs", "ftz?", HIPEXT_PTX_FLOATS, "vv") {
  set_elements<I, T>(v, [](auto a, auto, auto) { return __builtin_elementwise_abs(a); });
}

HIPEXT_PTX("neg", "ftz?", HIPEXT_PTX_FLOATS, "vv") {
  set_elements<I, T>(v, [](auto a, auto, auto) { return -a; });
}

HIPEXT_PTX("copysign", "", "f32|f64", "vvv") { v.set(__builtin_elementwise_copysign(v.get<T>(2), v.get<T>(1))); }

HIPEXT_PTX("min|max", "ftz? NaN?", HIPEXT_PTX_FLOATS, "vvv") {
  set_elements<I, T>(v, [](auto a, auto b, auto) {
    constexpr bool keeps_nan = I::op.has("NaN"), is_minimum = I::op.name == "min";
    if (a != a || b != b) return keeps_nan ? a + b : a != a ? b : a;  // LLVM leaves a signalling NaN open.
    return is_minimum ? __builtin_elementwise_min(a, b) : __builtin_elementwise_max(a, b);
  });
}

HIPEXT_PTX("testp", "finite|infinite|number|notanumber|normal|subnormal", "f32|f64", "vv") {
  const T a = v.get<T>(1);
  const bool is_finite = __builtin_isfinite(a), is_normal = __builtin_isnormal(a) || a == 0;  // PTX counts the zeros.
  const bool answers[] = {is_finite, bool(__builtin_isinf(a)), a == a, a != a, is_normal, is_finite && !is_normal};
  constexpr int question = I::op.choice("finite|infinite|number|notanumber|normal|subnormal");
  v.set(answers[question]);
}

}  // namespace hipext::ptx
