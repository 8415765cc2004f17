// A shift whose count is a constant, and too large. hipext writes `a << b` as `a << __hipext_clamp << b` there.
// That name is zero in an `#if`, in a host file and beside a class, so there the shift stays what it was.
#pragma once

#include <hipext/compat/base.h>

namespace hipext::shifts {

enum Mark { __hipext_clamp };

template <class T>
struct Clamped {
  T value;

  constexpr T operator<<(uint64_t count) const {
    return count < 8 * sizeof(T) ? T(std::make_unsigned_t<T>(value) << count) : 0;
  }
  constexpr T operator>>(uint64_t count) const { return count < 8 * sizeof(T) ? value >> count : value < 0 ? -1 : 0; }
};

template <class T>
using ClampedInteger = Clamped<std::enable_if_t<std::is_integral_v<T> || std::is_enum_v<T>, decltype(+T())>>;

template <class T>
HIPEXT_HOST_DEVICE T at_run_time(T value) {
  return value;
}

template <class T>
constexpr ClampedInteger<T> operator<<(T value, Mark) {
  return {value};
}

template <class T>
constexpr ClampedInteger<T> operator>>(T value, Mark) {
  return {value};
}

// `a <<= __hipext_clamp + b` only hides the constant, since such a shift is clamped in the IR.
template <class Count>
constexpr Count operator+(Mark, Count count) {
  return __builtin_is_constant_evaluated() ? count : at_run_time(count);
}

}  // namespace hipext::shifts

using hipext::shifts::__hipext_clamp;
