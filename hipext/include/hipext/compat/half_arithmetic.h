// Arithmetic and comparisons on half and bfloat16, alone and in pairs. HIP's differ from CUDA's for NaN and for the
// signs of zero and infinity, and some of its comparisons of pairs look at the wrong halves.
//
// Each is written once, on floats, which have more than twice the digits: rounding their result again changes nothing.
#pragma once

#include <hipext/compat/floats.h>

namespace hipext::compat {

template <class T>
HIPEXT_HOST_DEVICE T nearest(float value) {
  return narrow<T, Rounding::rn>(value);
}

// A multiply-add is the exception. The product is exact, and the sum must not be rounded to nearest twice.
template <class T>
HIPEXT_HOST_DEVICE float fused(float a, float b, float c) {
#if defined(__HIP_DEVICE_COMPILE__)
  if constexpr (std::is_same_v<T, __half>) return __builtin_fmaf16(a, b, c);
#endif
  return widen(nearest<T>(to_odd(__builtin_fmaf(a, b, c), error_of_sum(a * b, c))));
}

#if defined(__clang__)
using PackedHalves = _Float16 __attribute__((ext_vector_type(2)));
#endif

HIPEXT_HOST_DEVICE float relu(float value) { return value <= 0 ? 0 : value; }

}  // namespace hipext::compat

// In `result`, the arguments are the floats `a`, `b` and `c`, and `T` is the type of one element.
#define HIPEXT_PARAMETERS_1(Type) const Type& x
#define HIPEXT_PARAMETERS_2(Type) const Type &x, const Type &y
#define HIPEXT_PARAMETERS_3(Type) const Type &x, const Type &y, const Type &z
#define HIPEXT_WIDENED_1 a = widen<T>(x)
#define HIPEXT_WIDENED_2 HIPEXT_WIDENED_1, b = widen<T>(y)
#define HIPEXT_WIDENED_3 HIPEXT_WIDENED_2, c = widen<T>(z)
#define HIPEXT_ELEMENTS_1(index) element<Pair>(x, index)
#define HIPEXT_ELEMENTS_2(index) HIPEXT_ELEMENTS_1(index), element<Pair>(y, index)
#define HIPEXT_ELEMENTS_3(index) HIPEXT_ELEMENTS_2(index), element<Pair>(z, index)

#if defined(__clang__)
#define HIPEXT_NEVER_FUSED _Pragma("clang fp contract(off)")
#else
#define HIPEXT_NEVER_FUSED
#endif

#define HIPEXT_FOR_BOTH_TYPES(define, ...) \
  define(__half, __half2, __VA_ARGS__) define(__hip_bfloat16, __hip_bfloat162, __VA_ARGS__)

#define HIPEXT_ARITHMETIC(One, Two, name, pair_name, count, result)                                 \
  template <class T = One>                                                                          \
  HIPEXT_HOST_DEVICE T name(HIPEXT_PARAMETERS_##count(One)) {                                       \
    HIPEXT_NEVER_FUSED using namespace hipext::compat;                                              \
    const float HIPEXT_WIDENED_##count;                                                             \
    return nearest<T>(result);                                                                      \
  }                                                                                                 \
  template <class Pair = Two, class T = One>                                                        \
  HIPEXT_HOST_DEVICE Pair pair_name(HIPEXT_PARAMETERS_##count(Two)) {                               \
    using namespace hipext::compat;                                                                 \
    return pair_of<Pair>(name<T>(HIPEXT_ELEMENTS_##count(0)), name<T>(HIPEXT_ELEMENTS_##count(1))); \
  }
#define HIPEXT_OPERATION(...) HIPEXT_FOR_BOTH_TYPES(HIPEXT_ARITHMETIC, __VA_ARGS__)

// Kernels spend their time in these, so halves get the hardware's own instruction, on `a`, `b` and `c` as they are.
#if defined(__clang__)
#define HIPEXT_CAST_1(To, From) a = bit_cast<To, From>(x)
#define HIPEXT_CAST_2(To, From) HIPEXT_CAST_1(To, From), b = bit_cast<To, From>(y)
#define HIPEXT_CAST_3(To, From) HIPEXT_CAST_2(To, From), c = bit_cast<To, From>(z)
#define HIPEXT_NATIVE(Type, Native, name, count, result)       \
  template <class T = Type>                                    \
  HIPEXT_HOST_DEVICE T name(HIPEXT_PARAMETERS_##count(Type)) { \
    HIPEXT_NEVER_FUSED using hipext::compat::bit_cast;         \
    const Native HIPEXT_CAST_##count(Native, T);               \
    return bit_cast<T>(result);                                \
  }
#define HIPEXT_FAST(name, pair_name, count, on_halves, result)                      \
  HIPEXT_NATIVE(__half, _Float16, name, count, on_halves)                           \
  HIPEXT_NATIVE(__half2, hipext::compat::PackedHalves, pair_name, count, on_halves) \
  HIPEXT_ARITHMETIC(__hip_bfloat16, __hip_bfloat162, name, pair_name, count, result)
#else
#define HIPEXT_FAST(name, pair_name, count, on_halves, result) HIPEXT_OPERATION(name, pair_name, count, result)
#endif

HIPEXT_FAST(__hipext_hadd_rn, __hipext_hadd2_rn, 2, a + b, a + b)
HIPEXT_FAST(__hipext_hsub_rn, __hipext_hsub2_rn, 2, a - b, a - b)
HIPEXT_FAST(__hipext_hmul_rn, __hipext_hmul2_rn, 2, (a * b), (a * b))
HIPEXT_FAST(__hipext_hfma, __hipext_hfma2, 3, __builtin_elementwise_fma(a, b, c), fused<T>(a, b, c))
HIPEXT_FAST(__hipext_hmax, __hipext_hmax2, 2, __builtin_elementwise_max(a, b), __builtin_fmaxf(a, b))
HIPEXT_FAST(__hipext_hmin, __hipext_hmin2, 2, __builtin_elementwise_min(a, b), __builtin_fminf(a, b))
HIPEXT_OPERATION(__hipext_hadd_sat, __hipext_hadd2_sat, 2, saturate(a + b))
HIPEXT_OPERATION(__hipext_hsub_sat, __hipext_hsub2_sat, 2, saturate(a - b))
HIPEXT_OPERATION(__hipext_hmul_sat, __hipext_hmul2_sat, 2, saturate(a* b))
HIPEXT_OPERATION(__hipext_hfma_sat, __hipext_hfma2_sat, 3, saturate(fused<T>(a, b, c)))
HIPEXT_OPERATION(__hfma_relu, __hfma2_relu, 3, relu(fused<T>(a, b, c)))
HIPEXT_OPERATION(__hipext_hmax_nan, __hipext_hmax2_nan, 2, a != a || b != b ? a + b : __builtin_fmaxf(a, b))
HIPEXT_OPERATION(__hipext_hmin_nan, __hipext_hmin2_nan, 2, a != a || b != b ? a + b : __builtin_fminf(a, b))
#if defined(__HIP__)
HIPEXT_OPERATION(htanh, h2tanh, 1, tanhf(a))
HIPEXT_OPERATION(htanh_approx, h2tanh_approx, 1, tanhf(a))
#endif

// For pairs: 1.0 or 0.0 in each half, whether it holds for both, and a mask of 16 bits for each half.
#define HIPEXT_COMPARISON(One, Two, name, holds)                                                        \
  template <class T = One>                                                                              \
  HIPEXT_HOST_DEVICE bool __hipext_h##name(const One& x, const One& y) {                                \
    using namespace hipext::compat;                                                                     \
    const float HIPEXT_WIDENED_2;                                                                       \
    return holds;                                                                                       \
  }                                                                                                     \
  template <class Pair = Two, class T = One>                                                            \
  HIPEXT_HOST_DEVICE unsigned __hipext_h##name##2_mask(const Two& x, const Two& y) {                    \
    using namespace hipext::compat;                                                                     \
    return (__hipext_h##name<T>(HIPEXT_ELEMENTS_2(0)) ? 0xffffu : 0) |                                  \
           (__hipext_h##name<T>(HIPEXT_ELEMENTS_2(1)) ? 0xffff0000u : 0);                               \
  }                                                                                                     \
  template <class Pair = Two, class T = One>                                                            \
  HIPEXT_HOST_DEVICE Pair __hipext_h##name##2(const Two& x, const Two& y) {                             \
    using namespace hipext::compat;                                                                     \
    return bit_cast<Pair>(__hipext_h##name##2_mask < Pair > (x, y) & Format<T>::nearest(1) * 0x10001u); \
  }                                                                                                     \
  template <class Pair = Two>                                                                           \
  HIPEXT_HOST_DEVICE bool __hipext_hb##name##2(const Two& x, const Two& y) {                            \
    return __hipext_h##name##2_mask < Pair > (x, y) == 0xffffffffu;                                     \
  }
// The `u` form also holds where either is NaN.
#define HIPEXT_COMPARISONS(name, holds)                 \
  HIPEXT_FOR_BOTH_TYPES(HIPEXT_COMPARISON, name, holds) \
  HIPEXT_FOR_BOTH_TYPES(HIPEXT_COMPARISON, name##u, __builtin_isunordered(a, b) || (holds))

HIPEXT_COMPARISONS(eq, a == b)
HIPEXT_COMPARISONS(ne, __builtin_islessgreater(a, b))
HIPEXT_COMPARISONS(lt, a < b)
HIPEXT_COMPARISONS(le, a <= b)
HIPEXT_COMPARISONS(gt, a > b)
HIPEXT_COMPARISONS(ge, a >= b)

#define HIPEXT_OTHERS(One, Two, ...)                                                    \
  template <class T = One>                                                              \
  HIPEXT_HOST_DEVICE int __hipext_hisinf(const One& x) {                                \
    return __builtin_isinf_sign(hipext::compat::widen<T>(x));                           \
  }                                                                                     \
  template <class Pair = Two>                                                           \
  HIPEXT_HOST_DEVICE Pair __hipext_hisnan2(const Two& x) {                              \
    return __hipext_hneu2<Pair>(x, x);                                                  \
  }                                                                                     \
  template <class Pair = Two, class T = One>                                            \
  HIPEXT_HOST_DEVICE Pair __hcmadd(const Two& x, const Two& y, const Two& z) {          \
    using namespace hipext::compat;                                                     \
    const float a = widen(element<Pair>(x, 0)), b = widen(element<Pair>(x, 1));         \
    const float c = widen(element<Pair>(y, 0)), d = widen(element<Pair>(y, 1));         \
    const float real = fused<T>(-b, d, fused<T>(a, c, widen(element<Pair>(z, 0))));     \
    const float imaginary = fused<T>(b, c, fused<T>(a, d, widen(element<Pair>(z, 1)))); \
    return pair_of<Pair>(nearest<T>(real), nearest<T>(imaginary));                      \
  }
HIPEXT_FOR_BOTH_TYPES(HIPEXT_OTHERS)

#undef HIPEXT_OTHERS
#undef HIPEXT_COMPARISONS
#undef HIPEXT_COMPARISON
#undef HIPEXT_FAST
#undef HIPEXT_NATIVE
#undef HIPEXT_OPERATION
#undef HIPEXT_ARITHMETIC
