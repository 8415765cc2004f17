// Functions on `float` and `double` that name their rounding. HIP lacks the directed arithmetic, fuses the `_rn`
// operations with their neighbours, and leaves a conversion undefined where CUDA's gives the nearest limit.
#pragma once

#include <hipext/compat/floats.h>

#define HIPEXT_TO_INTEGER(rounding, from, to, Integer)                                     \
  template <class = void>                                                                  \
  HIPEXT_DEVICE Integer __hipext_##from##2##to##_##rounding(from value) {                  \
    return hipext::compat::to_integer<Integer, hipext::compat::Rounding::rounding>(value); \
  }
#define HIPEXT_TO_FLOAT(rounding, from, From)                                                             \
  template <class = void>                                                                                 \
  HIPEXT_DEVICE float __hipext_##from##2float_##rounding(From value) {                                    \
    using hipext::compat::Rounding;                                                                       \
    return Rounding::rounding == Rounding::rn ? float(value)                                              \
                                              : hipext::compat::narrow<float, Rounding::rounding>(value); \
  }
#define HIPEXT_TO_DOUBLE(rounding, from, From)                                             \
  template <class = void>                                                                  \
  HIPEXT_DEVICE double __hipext_##from##2double_##rounding(From value) {                   \
    using namespace hipext::compat;                                                        \
    return towards<Rounding::rounding>(double(value), error_of_conversion<double>(value)); \
  }
#define HIPEXT_CONVERSIONS(name, Integer)                            \
  HIPEXT_FOR_EACH_ROUNDING(HIPEXT_TO_INTEGER, float, name, Integer)  \
  HIPEXT_FOR_EACH_ROUNDING(HIPEXT_TO_INTEGER, double, name, Integer) \
  HIPEXT_FOR_EACH_ROUNDING(HIPEXT_TO_FLOAT, name, Integer)
HIPEXT_CONVERSIONS(int, int)
HIPEXT_CONVERSIONS(uint, unsigned)
HIPEXT_CONVERSIONS(ll, long long)
HIPEXT_CONVERSIONS(ull, unsigned long long)
HIPEXT_FOR_EACH_ROUNDING(HIPEXT_TO_FLOAT, double, double)
HIPEXT_FOR_EACH_ROUNDING(HIPEXT_TO_DOUBLE, ll, long long)
HIPEXT_FOR_EACH_ROUNDING(HIPEXT_TO_DOUBLE, ull, unsigned long long)
#undef HIPEXT_CONVERSIONS
#undef HIPEXT_TO_DOUBLE
#undef HIPEXT_TO_FLOAT
#undef HIPEXT_TO_INTEGER

// A double holds the product of two floats exactly. It is also so much wider that a quotient or a root which is no
// float does not round to one.
#define HIPEXT_DIRECTED(rounding)                                                                    \
  template <class = void>                                                                            \
  HIPEXT_DEVICE float __fadd_##rounding(float a, float b) {                                          \
    return hipext::compat::rounded_sum<float, hipext::compat::Rounding::rounding>(a, b);             \
  }                                                                                                  \
  template <class = void>                                                                            \
  HIPEXT_DEVICE float __fsub_##rounding(float a, float b) {                                          \
    return __fadd_##rounding(a, -b);                                                                 \
  }                                                                                                  \
  template <class = void>                                                                            \
  HIPEXT_DEVICE float __fmaf_##rounding(float a, float b, float c) {                                 \
    return hipext::compat::rounded_sum<float, hipext::compat::Rounding::rounding>(double(a) * b, c); \
  }                                                                                                  \
  template <class = void>                                                                            \
  HIPEXT_DEVICE float __fmul_##rounding(float a, float b) {                                          \
    return hipext::compat::narrow<float, hipext::compat::Rounding::rounding>(double(a) * b);         \
  }                                                                                                  \
  template <class = void>                                                                            \
  HIPEXT_DEVICE float __fdiv_##rounding(float a, float b) {                                          \
    return hipext::compat::narrow<float, hipext::compat::Rounding::rounding>(double(a) / b);         \
  }                                                                                                  \
  template <class = void>                                                                            \
  HIPEXT_DEVICE float __frcp_##rounding(float a) {                                                   \
    return __fdiv_##rounding(1, a);                                                                  \
  }                                                                                                  \
  template <class = void>                                                                            \
  HIPEXT_DEVICE float __fsqrt_##rounding(float a) {                                                  \
    return hipext::compat::narrow<float, hipext::compat::Rounding::rounding>(__builtin_sqrt(a));     \
  }
HIPEXT_DIRECTED(rz)
HIPEXT_DIRECTED(rd)
HIPEXT_DIRECTED(ru)
#undef HIPEXT_DIRECTED

#define HIPEXT_UNFUSED(name, T, operation)                  \
  template <class = void>                                   \
  HIPEXT_DEVICE T __hipext_##name##_rn(T a, T b) {          \
    _Pragma("clang fp contract(off)") return a operation b; \
  }
HIPEXT_UNFUSED(fadd, float, +)
HIPEXT_UNFUSED(fsub, float, -)
HIPEXT_UNFUSED(fmul, float, *)
HIPEXT_UNFUSED(dadd, double, +)
HIPEXT_UNFUSED(dsub, double, -)
HIPEXT_UNFUSED(dmul, double, *)
#undef HIPEXT_UNFUSED

// HIP's two roots are the hardware's approximations.
template <class = void>
HIPEXT_DEVICE float __hipext_fsqrt_rn(float value) {
  return __builtin_sqrtf(value);
}

template <class = void>
HIPEXT_DEVICE float __hipext_frsqrt_rn(float value) {
  return float(1 / __builtin_sqrt(value));
}

template <class = void>
HIPEXT_DEVICE float __hipext_saturatef(float value) {
  return hipext::compat::saturate(value);
}
