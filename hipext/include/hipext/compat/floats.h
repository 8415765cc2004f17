// Rounding in a chosen direction, between floats of any width and integers.
#pragma once

#include <hipext/compat/base.h>

#include <limits>

// Only declared, since their headers are slow and the project may not need them.
struct __half;
struct __half2;
struct __hip_bfloat16;
struct __hip_bfloat162;

namespace hipext::compat {

// Named as the suffixes of CUDA's functions: to nearest even, towards zero, down and up.
enum class Rounding { rn, rz, rd, ru };

#define HIPEXT_FOR_EACH_ROUNDING(define, ...) \
  define(rn, __VA_ARGS__) define(rz, __VA_ARGS__) define(rd, __VA_ARGS__) define(ru, __VA_ARGS__)

template <class T>
struct Format;

#if defined(__FLT16_MANT_DIG__)
template <>
struct Format<__half> {
  HIPEXT_HOST_DEVICE static float widen(uint16_t bits) { return bit_cast<_Float16>(bits); }
  HIPEXT_HOST_DEVICE static uint16_t nearest(float value) { return bit_cast<uint16_t>(_Float16(value)); }
};
#endif

template <>
struct Format<__hip_bfloat16> {
  HIPEXT_HOST_DEVICE static float widen(uint16_t bits) { return bit_cast<float>(uint32_t{bits} << 16); }
  HIPEXT_HOST_DEVICE static uint16_t nearest(float value) {
    const uint32_t bits = bit_cast<uint32_t>(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

template <class T>
HIPEXT_HOST_DEVICE float widen(const T& value) {
  return Format<T>::widen(bit_cast<uint16_t>(value));
}

template <class Pair>
using ElementOf = std::conditional_t<std::is_same_v<Pair, __half2>, __half, __hip_bfloat16>;

template <class Pair>
HIPEXT_HOST_DEVICE ElementOf<Pair> element(const Pair& pair, int index) {
  return bit_cast<ElementOf<Pair>>(uint16_t(bit_cast<uint32_t>(pair) >> 16 * index));
}

template <class Pair, class T>
HIPEXT_HOST_DEVICE Pair pair_of(const T& low, const T& high) {
  return bit_cast<Pair>(bit_cast<uint16_t>(low) | uint32_t{bit_cast<uint16_t>(high)} << 16);
}

// `near` is one of the two numbers beside an exact result, which is `near + error`. Only the error's sign matters.
template <Rounding rounding, class T>
HIPEXT_HOST_DEVICE T towards(const T& near, double error) {
  if (rounding == Rounding::rn || !(error < 0 || error > 0)) return near;
  const auto bits = bit_cast<UnsignedOf<sizeof(T)>>(near);
  const bool is_negative = bits >> (8 * sizeof(T) - 1);
  const bool exact_is_larger = (error < 0) == is_negative;
  const bool wants_larger = rounding == (is_negative ? Rounding::rd : Rounding::ru);
  return bit_cast<T>(decltype(bits)(exact_is_larger != wants_larger ? bits : wants_larger ? bits + 1 : bits - 1));
}

// Cuts towards zero, and sets the last bit if that lost anything. Rounding the result to a type with at least two
// fewer digits is then the same as rounding the exact number once.
template <class T>
HIPEXT_HOST_DEVICE T to_odd(T near, double error) {
  const auto bits = bit_cast<UnsignedOf<sizeof(T)>>(towards<Rounding::rz>(near, error));
  return bit_cast<T>(decltype(bits)(bits | (error < 0 || error > 0)));
}

// What converting an integer to a float of its size loses.
template <class Float, class Integer>
HIPEXT_HOST_DEVICE Float error_of_conversion(Integer value) {
  // Each part is a `Float` exactly, and so is the difference.
  const Integer low = value & 0x7ff;
  return (Float(value - low) - Float(value)) + Float(low);
}

// To `float`, `__half` or `__hip_bfloat16`, from any number.
template <class T, Rounding rounding, class From>
HIPEXT_HOST_DEVICE T narrow(From value) {
  if constexpr (std::is_integral_v<From> && sizeof(From) == 8) {
    return narrow<T, rounding>(to_odd(double(value), error_of_conversion<double>(value)));
  } else if constexpr (std::is_integral_v<From> && std::is_same_v<T, float>) {
    return towards<rounding>(float(value), error_of_conversion<float>(value));
  } else if constexpr (std::is_integral_v<From>) {
    return narrow<T, rounding>(to_odd(float(value), error_of_conversion<float>(value)));
  } else if constexpr (std::is_same_v<T, float>) {
    return towards<rounding>(float(value), value - float(value));
  } else if constexpr (std::is_same_v<From, double>) {
    return narrow<T, rounding>(to_odd(float(value), value - float(value)));
  } else {
    const uint16_t near = Format<T>::nearest(value);
    return bit_cast<T>(towards<rounding>(near, value - Format<T>::widen(near)));
  }
}

// Out of range it gives the nearest limit, where a cast is undefined.
template <class Integer, Rounding rounding, class From>
HIPEXT_HOST_DEVICE Integer to_integer(From value) {
  using Limits = std::numeric_limits<Integer>;
  const auto whole = From(rounding == Rounding::rn   ? __builtin_rint(value)
                          : rounding == Rounding::rd ? __builtin_floor(value)
                          : rounding == Rounding::ru ? __builtin_ceil(value)
                                                     : value);
  // As NVIDIA's `cvt` does.
  constexpr auto for_nan = Integer(uint64_t{sizeof(From) == 8 || sizeof(Integer) == 8} << (8 * sizeof(Integer) - 1));
  if (value != value) return for_nan;
  return whole >= From(Limits::max()) ? Limits::max() : whole <= From(Limits::min()) ? Limits::min() : Integer(whole);
}

// What adding two numbers loses (Knuth's two-sum).
template <class T>
HIPEXT_HOST_DEVICE T error_of_sum(T a, T b) {
#if defined(__clang__)
#pragma clang fp contract(off) reassociate(off)
#endif
  const T sum = a + b, from_b = sum - a;
  return (a - (sum - from_b)) + (b - from_b);
}

// The exact sum, rounded once.
template <class T, Rounding rounding>
HIPEXT_HOST_DEVICE T rounded_sum(double a, double b) {
  // Downwards, numbers that cancel give -0.
  const double sum = rounding == Rounding::rd && a + b == 0 ? -(-a - b) : a + b;
  return narrow<T, rounding>(to_odd(sum, error_of_sum(a, b)));
}

// To the range from 0 to 1. NaN gives 0.
HIPEXT_HOST_DEVICE float saturate(float value) { return value > 0 ? (value < 1 ? value : 1) : 0; }

}  // namespace hipext::compat
