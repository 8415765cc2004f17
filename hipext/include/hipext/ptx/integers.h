// Integer arithmetic, and its extended precision.
#pragma once

#include <hipext/ptx/form.h>

namespace hipext::ptx {

template <class T>
using Unsigned = std::make_unsigned_t<T>;

// Holds any product of two.
template <class T>
using Product = std::conditional_t<sizeof(T) == 8, std::conditional_t<std::is_signed_v<T>, __int128, unsigned __int128>,
                                   std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>;

// Its low bits are right for each of `lo`, `hi` and `wide`.
template <class I, class T>
HIPEXT_DEVICE uint64_t product(Values v) {
  constexpr int shift = I::op.has("hi") ? width_of<T> : 0;
  return Product<T>(v.get<T>(1)) * v.get<T>(2) >> shift;
}

// Sums wrap, so they are taken on all 64 bits. Whatever reads the result takes only those of its type.
HIPEXT_PTX("add", "", HIPEXT_PTX_INTEGERS, "vvv") { v.set(v.bits[1] + v.bits[2]); }
HIPEXT_PTX("sub", "", HIPEXT_PTX_INTEGERS, "vvv") { v.set(v.bits[1] - v.bits[2]); }
HIPEXT_PTX("add", "sat", "s32", "vvv") { v.set(__builtin_elementwise_add_sat(v.get<T>(1), v.get<T>(2))); }
HIPEXT_PTX("sub", "sat", "s32", "vvv") { v.set(__builtin_elementwise_sub_sat(v.get<T>(1), v.get<T>(2))); }
HIPEXT_PTX("neg", "", "s16|s32|s64", "vv") { v.set(-v.bits[1]); }
HIPEXT_PTX("abs", "", "s16|s32|s64", "vv") { v.set(v.get<T>(1) < 0 ? -v.bits[1] : v.bits[1]); }
HIPEXT_PTX("min", "", HIPEXT_PTX_INTEGERS, "vvv") { v.set(v.get<T>(1) < v.get<T>(2) ? v.get<T>(1) : v.get<T>(2)); }
HIPEXT_PTX("max", "", HIPEXT_PTX_INTEGERS, "vvv") { v.set(v.get<T>(1) > v.get<T>(2) ? v.get<T>(1) : v.get<T>(2)); }
HIPEXT_PTX("mul", "lo|hi|wide", HIPEXT_PTX_INTEGERS, "vvv") { v.set(product<I, T>(v)); }
HIPEXT_PTX("mad", "lo|hi|wide", HIPEXT_PTX_INTEGERS, "vvvv") { v.set(product<I, T>(v) + v.bits[3]); }
HIPEXT_PTX("mad", "hi sat", "s32", "vvvv") { v.set(__builtin_elementwise_add_sat(T(product<I, T>(v)), v.get<T>(3))); }

HIPEXT_PTX("sad", "", HIPEXT_PTX_INTEGERS, "vvvv") {
  v.set(v.bits[3] + (v.get<T>(1) < v.get<T>(2) ? v.bits[2] - v.bits[1] : v.bits[1] - v.bits[2]));
}

// The manual leaves a division by zero open. NVIDIA's GPUs give all ones.
HIPEXT_PTX("div|rem", "", HIPEXT_PTX_INTEGERS, "vvv") {
  constexpr bool is_quotient = I::op.name == "div";
  const T a = v.get<T>(1), b = v.get<T>(2);
  if (b == 0) return v.set(T(-1));
  if (std::is_signed_v<T> && b == T(-1)) return v.set(is_quotient ? -v.bits[1] : 0);
  v.set(is_quotient ? a / b : a % b);
}

template <class I, class T>
HIPEXT_DEVICE T product_of_24_bits(Values v) {
  constexpr int shift = I::op.has("hi") ? 16 : 0;
  return Product<T>(T(v.get(1) << 8) >> 8) * (T(v.get(2) << 8) >> 8) >> shift;
}

HIPEXT_PTX("mul24", "lo|hi", "s32|u32", "vvv") { v.set(product_of_24_bits<I, T>(v)); }
HIPEXT_PTX("mad24", "lo|hi", "s32|u32", "vvvv") { v.set(product_of_24_bits<I, T>(v) + v.get(3)); }
HIPEXT_PTX("mad24", "hi sat", "s32", "vvvv") {
  v.set(__builtin_elementwise_add_sat(product_of_24_bits<I, T>(v), v.get<T>(3)));
}

// One of the parts of a word, with a sign if `T` has one.
template <class T, int width>
HIPEXT_DEVICE int part(uint32_t word, int index) {
  return T(word << (32 - width * (index + 1))) >> (32 - width);
}

// `sum` and the products of four pairs of bytes.
template <class A, class B>
HIPEXT_DEVICE uint32_t dot_of_bytes(uint32_t a, uint32_t b, uint32_t sum) {
  [[maybe_unused]] constexpr bool a_has_sign = std::is_signed_v<A>, b_has_sign = std::is_signed_v<B>;
#if defined(__SPIRV__)
  // It has every builtin, and the GPU that will run it may not.
#elif __has_builtin(__builtin_amdgcn_sudot4)
  return __builtin_amdgcn_sudot4(a_has_sign, a, b_has_sign, b, sum, false);
#elif __has_builtin(__builtin_amdgcn_sdot4) && __has_builtin(__builtin_amdgcn_udot4)
  if constexpr (a_has_sign && b_has_sign) return __builtin_amdgcn_sdot4(a, b, sum, false);
  if constexpr (!a_has_sign && !b_has_sign) return __builtin_amdgcn_udot4(a, b, sum, false);
#endif
  for (int index = 0; index < 4; ++index) sum += part<A, 8>(a, index) * part<B, 8>(b, index);
  return sum;
}

HIPEXT_PTX("dp4a", "", "s32|u32 s32|u32", "vvvv") {
  v.set(dot_of_bytes<T, TypeOf<I, 1>>(v.get(1), v.get(2), v.get(3)));
}

HIPEXT_PTX("dp2a", "lo|hi", "s32|u32 s32|u32", "vvvv") {
  constexpr int first = I::op.has("hi") ? 2 : 0;
  const auto term = [&](int index) {
    return part<T, 16>(v.get(1), index) * part<TypeOf<I, 1>, 8>(v.get(2), first + index);
  };
  v.set(v.get(3) + term(0) + term(1));
}

// A thread has nowhere to keep the carry between statements, so it must come from the same one.
template <class I>
constexpr bool takes_carry = I::op.name.is_in("addc|subc|madc");

template <class I, class T>
HIPEXT_DEVICE void add_with_carry(Values v, Unsigned<T> a, Unsigned<T> b, bool carry_by_default = false) {
  const Unsigned<T> partial = a + b, sum = partial + (takes_carry<I> ? v.carry : carry_by_default);
  if constexpr (I::op.has("cc")) v.carry = partial < a || sum < partial;
  v.set(sum);
}

#define HIPEXT_PTX_WITH_CARRY(names, modifiers, shape)                                                             \
  HIPEXT_PTX_IF(takes_carry<I> ? I::op.follows_carry : I::op.has("cc"), names, modifiers "cc?", "s32|u32|s64|u64", \
                shape)
HIPEXT_PTX_WITH_CARRY("add|addc", "", "vvv") { add_with_carry<I, T>(v, v.bits[1], v.bits[2]); }
HIPEXT_PTX_WITH_CARRY("mad|madc", "lo|hi ", "vvvv") { add_with_carry<I, T>(v, product<I, T>(v), v.bits[3]); }
// The flag is that of adding the complement, so it is clear after a borrow.
HIPEXT_PTX_WITH_CARRY("sub|subc", "", "vvv") { add_with_carry<I, T>(v, v.bits[1], ~v.bits[2], true); }
#undef HIPEXT_PTX_WITH_CARRY

}  // namespace hipext::ptx
