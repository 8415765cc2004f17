// `cvt`.
#pragma once

#include <hipext/ptx/rounding.h>

namespace hipext::ptx {

#define HIPEXT_PTX_WHOLE "s8|u8|" HIPEXT_PTX_INTEGERS

// Here `ftz` is only about numbers of 32 bits. On the way to a half, the GPU does not flush those either.
template <class I, class T>
HIPEXT_DEVICE T flushed_if_single(T value) {
  if constexpr (std::is_same_v<T, float> && !(I::op.types[0] == "f16")) return flushed<I>(value);
  return value;
}

template <class I>
HIPEXT_DEVICE auto float_to_convert(Values v) {
  return widened(flushed_if_single<I>(v.get<TypeOf<I, 1>>(1)));
}

HIPEXT_PTX("cvt", "", HIPEXT_PTX_WHOLE " " HIPEXT_PTX_WHOLE, "vv") { v.set(T(v.get<TypeOf<I, 1>>(1))); }
HIPEXT_PTX("cvt", "sat", HIPEXT_PTX_WHOLE " " HIPEXT_PTX_WHOLE, "vv") { v.set(saturated<T>(v.get<TypeOf<I, 1>>(1))); }

HIPEXT_PTX("cvt", "rni|rzi|rmi|rpi ftz? sat?", HIPEXT_PTX_WHOLE " f16|f32|f64", "vv") {
  v.set(compat::to_integer<T, rounding_of<I>>(float_to_convert<I>(v)));
}

HIPEXT_PTX("cvt", HIPEXT_PTX_ROUNDING " ftz? sat?", "f16|f32|f64 " HIPEXT_PTX_WHOLE, "vv") {
  v.set(clamped<I>(rounded<T, rounding_of<I>>(v.get<TypeOf<I, 1>>(1))));
}

HIPEXT_PTX("cvt", HIPEXT_PTX_ROUNDING "? ftz? sat?", "f16|f32|f64 f16|f32|f64", "vv") {
  v.set(clamped<I>(flushed_if_single<I>(rounded<T, rounding_of<I>>(float_to_convert<I>(v)))));
}

HIPEXT_PTX("cvt", "rni|rzi|rmi|rpi ftz? sat?", "f16|f32|f64 f16|f32|f64", "vv") {
  constexpr Rounding rounding = rounding_of<I>;
  const auto a = float_to_convert<I>(v);
  const auto whole = rounding == Rounding::rn   ? __builtin_elementwise_rint(a)
                     : rounding == Rounding::rz ? __builtin_elementwise_trunc(a)
                     : rounding == Rounding::rd ? __builtin_elementwise_floor(a)
                                                : __builtin_elementwise_ceil(a);
  v.set(clamped<I>(rounded<T, Rounding::rn>(whole)));
}

HIPEXT_PTX("cvt", "", "f32 bf16", "vv") { v.set(v.get(1) << 16); }

template <class I, class Half>
HIPEXT_DEVICE uint32_t half_of(float value) {
  const Half half = clamped<I>(rounded<Half, rounding_of<I>>(value));
  constexpr bool stays_finite = I::op.has("satfinite");
  return bits_of(half) - (stays_finite && __builtin_isinf(widened(half)));
}

HIPEXT_PTX_IF(I::op.has("relu|satfinite") || I::op.types[0] == "bf16", "cvt", "rn|rz relu? satfinite?", "f16|bf16 f32",
              "vv") {
  v.set(half_of<I, T>(v.get<float>(1)));
}

HIPEXT_PTX("cvt", "rn|rz relu? satfinite?", "f16x2|bf16x2 f32", "vvv") {
  v.set(half_of<I, ElementOf<T>>(v.get<float>(1)) << 16 | half_of<I, ElementOf<T>>(v.get<float>(2)));
}

HIPEXT_PTX("cvt", "rna", "tf32 f32", "vv") { v.set(to_tf32(v.get<float>(1))); }

// The two values are saturated to the narrow type, and push the third up.
HIPEXT_PTX("cvt", "pack sat", "u16|s16 s32", "vvv") {
  v.set(uint32_t(saturated<T>(v.get<int>(1))) << 16 | uint16_t(saturated<T>(v.get<int>(2))));
}

HIPEXT_PTX("cvt", "pack sat", "u8|s8|u4|s4|u2|s2 s32 b32", "vvvv") {
  constexpr int width = I::op.types[0].at[1] - '0', mask = (1 << width) - 1;
  constexpr int least = I::op.types[0].at[0] == 's' ? -(1 << (width - 1)) : 0, most = least + mask;
  const auto field = [](int value) { return uint32_t(value < least ? least : value > most ? most : value) & mask; };
  v.set((v.get(3) << width | field(v.get<int>(1))) << width | field(v.get<int>(2)));
}

}  // namespace hipext::ptx
