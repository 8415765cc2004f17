// Instructions for which the manual gives only a bound on the error. AMD's own are at least as close, and are used
// where `ftz` lets them pass over subnormal numbers.
#pragma once

#include <hipext/ptx/rounding.h>

namespace hipext::ptx {

// In `result`, `a` and `b` are the operands, and `ftz` is that modifier.
#define HIPEXT_PTX_APPROXIMATION(name, modifiers, types, shape, result) \
  HIPEXT_PTX(name, modifiers, types, shape) {                           \
    set_elements<I, T>(v, [](auto a, [[maybe_unused]] auto b, auto) {   \
      [[maybe_unused]] constexpr bool ftz = I::op.has("ftz");           \
      return result;                                                    \
    });                                                                 \
  }

// AMD's sine and cosine take whole turns, and older GPUs only a few.
HIPEXT_DEVICE float turns(float radians) {
  const float all = radians * 0.159154943f;
  return all - __builtin_rintf(all);
}

HIPEXT_DEVICE float hyperbolic_tangent(float a) {
  // Near 0 the quotient would lose its digits, and the series has lost none yet.
  const float quotient = 1 - 2 * __builtin_amdgcn_rcpf(__builtin_amdgcn_exp2f(2.88539008f * a) + 1);
  return __builtin_fabsf(a) < 0.0625f ? a * (1 - a * a * (1.0f / 3)) : quotient;
}

// By the manual, `div.approx` takes the reciprocal of a divisor above 2^126 for 0.
HIPEXT_DEVICE float quick_quotient(float a, float b) {
  return __builtin_fabsf(b) > 0x1p126f ? a * __builtin_copysignf(0, b) : a / b;
}

HIPEXT_PTX_APPROXIMATION("rcp", "approx ftz?", "f32", "vv", ftz ? __builtin_amdgcn_rcpf(a) : 1 / a)
HIPEXT_PTX_APPROXIMATION("sqrt", "approx ftz?", "f32", "vv", ftz ? __builtin_amdgcn_sqrtf(a) : __builtin_sqrtf(a))
HIPEXT_PTX_APPROXIMATION("rsqrt", "approx ftz?", "f32", "vv", ftz ? __builtin_amdgcn_rsqf(a) : 1 / __builtin_sqrtf(a))
HIPEXT_PTX_APPROXIMATION("lg2", "approx ftz?", "f32", "vv", ftz ? __builtin_amdgcn_logf(a) : __builtin_log2f(a))
HIPEXT_PTX_APPROXIMATION("sin", "approx ftz?", "f32", "vv", __builtin_amdgcn_sinf(turns(a)))
HIPEXT_PTX_APPROXIMATION("cos", "approx ftz?", "f32", "vv", __builtin_amdgcn_cosf(turns(a)))
HIPEXT_PTX_APPROXIMATION("div", "approx ftz?", "f32", "vvv", quick_quotient(a, b))
HIPEXT_PTX_APPROXIMATION("div", "full ftz?", "f32", "vvv", a / b)
HIPEXT_PTX_APPROXIMATION("tanh", "approx", "f32|f16|f16x2", "vv", hyperbolic_tangent(a))
HIPEXT_PTX_APPROXIMATION("ex2", "approx", "f32|f16|f16x2", "vv", __builtin_exp2f(a))
HIPEXT_PTX_APPROXIMATION("rcp", "approx ftz", "f64", "vv", 1 / a)
HIPEXT_PTX_APPROXIMATION("rsqrt", "approx ftz?", "f64", "vv", 1 / __builtin_sqrt(a))
#undef HIPEXT_PTX_APPROXIMATION

// Every softmax has this one, and `v_exp_f32` flushes by itself.
HIPEXT_PTX("ex2", "approx ftz", "f32", "vv") { v.set(__builtin_amdgcn_exp2f(v.get<T>(1))); }

}  // namespace hipext::ptx
