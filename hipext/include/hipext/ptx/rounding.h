// The modifiers that the instructions on floats share.
#pragma once

#include <hipext/ptx/form.h>

template <>
struct hipext::compat::Format<_Float16> : Format<__half> {};

template <>
struct hipext::compat::Format<hipext::ptx::Brain> : Format<__hip_bfloat16> {};

namespace hipext::ptx {

#define HIPEXT_PTX_ROUNDING "rn|rz|rm|rp"

// `Rounding` has PTX's order.
template <class I>
constexpr Rounding rounding_of = Rounding(I::op.has("rz|rzi") + 2 * I::op.has("rm|rmi") + 3 * I::op.has("rp|rpi"));

template <class T>
HIPEXT_DEVICE auto widened(T value) {
  if constexpr (sizeof(T) == 2) {
    return compat::widen(value);
  } else {
    return value;
  }
}

template <class T, Rounding rounding, class From>
HIPEXT_DEVICE T rounded(From value) {
  if constexpr (std::is_same_v<T, From> || (sizeof(T) == 8 && (sizeof(From) < 8 || rounding == Rounding::rn))) {
    return value;
  } else if constexpr (sizeof(T) == 8) {
    return compat::towards<rounding>(double(value), compat::error_of_conversion<double>(value));
  } else if constexpr (std::is_integral_v<From> && sizeof(From) < 4) {
    return rounded<T, rounding>(float(value));
  } else {
    return compat::narrow<T, rounding>(value);
  }
}

// With `ftz`, a subnormal number becomes a zero of its sign.
template <class I, class T>
HIPEXT_DEVICE T flushed(T value) {
  if constexpr (I::op.has("ftz")) {
    using Bits = UnsignedOf<sizeof(T)>;
    constexpr int fraction = sizeof(T) == 8 ? 52 : sizeof(T) == 4 ? 23 : std::is_same_v<T, Brain> ? 7 : 10;
    const Bits bits = bit_cast<Bits>(value), sign = bits & Bits{1} << (width_of<T> - 1);
    return bit_cast<T>((bits ^ sign) >> fraction ? bits : sign);
  } else {
    return value;
  }
}

// A result after `sat` or `relu`.
template <class I, class T>
HIPEXT_DEVICE T clamped(T value) {
  [[maybe_unused]] const auto number = widened(value);
  if constexpr (I::op.has("sat")) return number > 1 ? rounded<T, Rounding::rn>(1.0f) : number > 0 ? value : T{};
  if constexpr (I::op.has("relu")) return number <= 0 ? T{} : value;
  return value;
}

template <class T>
constexpr int elements_of = std::is_same_v<T, Halves> || std::is_same_v<T, Brains> ? 2 : 1;

template <class T>
using ElementOf =
    std::conditional_t<std::is_same_v<T, Halves>, _Float16, std::conditional_t<std::is_same_v<T, Brains>, Brain, T>>;

// Sets the result to `function` of the next three values, for each element of a pair. A value that is not there is 0.
template <class I, class T, class Function>
HIPEXT_DEVICE void set_elements(Values v, Function function) {
  using Element = ElementOf<T>;
  using Bits = UnsignedOf<sizeof(Element)>;
  constexpr int count = I::op.value_count;
  const auto result = [&](int shift) -> uint64_t {
    const auto operand = [&](int index) {
      return widened(flushed<I>(bit_cast<Element>(Bits(index < count ? v.bits[index] >> shift : 0))));
    };
    return bits_of(
        clamped<I>(flushed<I>(rounded<Element, rounding_of<I>>(function(operand(1), operand(2), operand(3))))));
  };
  v.set(elements_of<T> == 2 ? result(0) | result(16) << 16 : result(0));
}

}  // namespace hipext::ptx
