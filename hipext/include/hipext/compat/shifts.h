// A shift whose count is a constant, and too large. hipext writes `a << b` as `a << Clamp() << b` there.
#pragma once

#include <hipext/compat/base.h>

namespace hipext::compat {

struct Clamp {};

template <class T>
struct Clamped {
  T value;

  constexpr T operator<<(uint64_t count) const {
    return count < 8 * sizeof(T) ? T(std::make_unsigned_t<T>(value) << count) : 0;
  }
  constexpr T operator>>(uint64_t count) const { return count < 8 * sizeof(T) ? value >> count : value < 0 ? -1 : 0; }
};

template <class T>
constexpr auto operator<<(T value, Clamp) -> Clamped<decltype(value << 0)> {
  return {value};
}

template <class T>
constexpr auto operator>>(T value, Clamp) -> Clamped<decltype(value >> 0)> {
  return {value};
}

// `a <<= Clamp() + b` only hides the constant, since such a shift is clamped in the IR.
template <class Count>
HIPEXT_HOST_DEVICE Count operator+(Clamp, Count count) {
  return count;
}

}  // namespace hipext::compat
