// Moves, logic, shifts and the instructions on fields of bits.
#pragma once

#include <hipext/compat/integers.h>
#include <hipext/ptx/form.h>

namespace hipext::ptx {

HIPEXT_PTX("mov", "", "pred|" HIPEXT_PTX_ANY, "vv") { v.set(v.bits[1]); }

HIPEXT_PTX("mov", "", "b16|b32|b64", "v2|v4") {
  constexpr int count = I::op.value_count - 1;
  Vector<UnsignedOf<sizeof(T) / count>, count> parts;
  for (int index = 0; index < count; ++index) parts[index] = v.bits[1 + index];
  v.set(parts);
}

HIPEXT_PTX("mov", "", "b16|b32|b64", "2v|4v") {
  constexpr int count = I::op.result_count;
  for (int index = 0; index < count; ++index) v.set(v.get<T>(count) >> width_of<T> / count * index, index);
}

HIPEXT_PTX("and", "", "pred|b16|b32|b64", "vvv") { v.set(v.bits[1] & v.bits[2]); }
HIPEXT_PTX("or", "", "pred|b16|b32|b64", "vvv") { v.set(v.bits[1] | v.bits[2]); }
HIPEXT_PTX("xor", "", "pred|b16|b32|b64", "vvv") { v.set(v.bits[1] ^ v.bits[2]); }
HIPEXT_PTX("not", "", "pred|b16|b32|b64", "vv") { v.set(~v.bits[1]); }
HIPEXT_PTX("cnot", "", "b16|b32|b64", "vv") { v.set(!v.get<T>(1)); }

// The function of `count` inputs whose truth table is `table`. The first input chooses between the table's halves.
template <int table, int count>
HIPEXT_DEVICE uint32_t look_up(const uint32_t* inputs) {
  if constexpr (count == 0) {
    return table ? ~0u : 0;
  } else {
    constexpr int rows = 1 << (count - 1), if_clear = table % (1 << rows), if_set = table >> rows;
    const uint32_t clear = look_up<if_clear, count - 1>(inputs + 1), set = look_up<if_set, count - 1>(inputs + 1);
    // LLVM does not find the shorter form, which gives the usual `a & b | c` its one instruction.
    return (if_clear & ~if_set ? ~inputs[0] & clear : clear) | (inputs[0] & set);
  }
}

HIPEXT_PTX_IF(I::op.values[4].kind == Value::number, "lop3", "", "b32", "vvvvv") {
  const uint32_t inputs[] = {v.get(1), v.get(2), v.get(3)};
  v.set(look_up<I::op.values[4].bits % 256, 3>(inputs));
}

// PTX's shifts may be longer than the value.
template <class T>
HIPEXT_DEVICE T shifted_left(T value, uint32_t count) {
  return count < width_of<T> ? T(value << count) : 0;
}

template <class T>
HIPEXT_DEVICE T shifted_right(T value, uint32_t count) {
  return count < width_of<T> ? value >> count : value >> (width_of<T> - 1) >> 1;
}

template <class T>
HIPEXT_DEVICE T low_bits(uint32_t count) {
  return ~shifted_left(~T{0}, count);
}

// A count of bits, as `clamp` or `wrap` has it.
template <class I>
HIPEXT_DEVICE uint32_t limited(uint32_t count) {
  if constexpr (I::op.has("wrap")) return count % 32;
  return count < 32 ? count : 32;
}

HIPEXT_PTX("shl", "", "b16|b32|b64", "vvv") { v.set(shifted_left(v.get<T>(1), v.get(2))); }
HIPEXT_PTX("shr", "", "b16|b32|b64|" HIPEXT_PTX_INTEGERS, "vvv") { v.set(shifted_right(v.get<T>(1), v.get(2))); }

HIPEXT_PTX("shf", "l|r clamp|wrap", "b32", "vvvv") {
  constexpr bool is_left = I::op.has("l");
  const uint32_t count = limited<I>(v.get(3));
  v.set((v.bits[2] << 32 | v.get(1)) >> (is_left ? 32 - count : count));
}

template <class T>
HIPEXT_DEVICE int leading_zeros(T value) {
  return !value ? width_of<T> : sizeof(T) == 8 ? __builtin_clzll(value) : __builtin_clz(value);
}

HIPEXT_PTX("popc", "", "b32|b64", "vv") { v.set(__builtin_popcountll(v.get<T>(1))); }
HIPEXT_PTX("clz", "", "b32|b64", "vv") { v.set(leading_zeros(v.get<T>(1))); }
HIPEXT_PTX("brev", "", "b32", "vv") { v.set(__builtin_bitreverse32(v.get(1))); }
HIPEXT_PTX("brev", "", "b64", "vv") { v.set(__builtin_bitreverse64(v.bits[1])); }
HIPEXT_PTX("fns", "", "b32", "vvvv") { v.set(__hipext_fns(v.get(1), v.get(2), v.get(3))); }
HIPEXT_PTX("bmsk", "clamp|wrap", "b32", "vvv") {
  v.set(shifted_left(low_bits<T>(limited<I>(v.get(2))), limited<I>(v.get(1))));
}

HIPEXT_PTX("bfind", "shiftamt?", "s32|u32|s64|u64", "vv") {
  constexpr bool wants_shift = I::op.has("shiftamt");
  const T a = v.get<T>(1);
  const int zeros = leading_zeros(a < 0 ? ~a : a);
  v.set(zeros == width_of<T> ? -1 : wants_shift ? zeros : width_of<T> - 1 - zeros);
}

// The lowest `count` bits, with the sign of the last if `T` has one.
template <class T>
HIPEXT_DEVICE T extended(T value, uint32_t count) {
  const uint32_t spare = count < width_of<T> ? width_of<T> - count : 0;
  return count ? T(std::make_unsigned_t<T>(value) << spare) >> spare : 0;
}

HIPEXT_PTX("szext", "clamp|wrap", "s32|u32", "vvv") { v.set(extended(v.get<T>(1), limited<I>(v.get(2)))); }

// The manual reads one byte of a field's start and length. For 64 bits, the GPU reads all four.
template <class T>
using FieldSize = std::conditional_t<sizeof(T) == 8, uint32_t, uint8_t>;

HIPEXT_PTX("bfe", "", "s32|u32|s64|u64", "vvvv") {
  v.set(extended(shifted_right(v.get<T>(1), v.get<FieldSize<T>>(2)), v.get<FieldSize<T>>(3)));
}

HIPEXT_PTX("bfi", "", "b32|b64", "vvvvv") {
  const T field = shifted_left(low_bits<T>(v.get<FieldSize<T>>(4)), v.get<FieldSize<T>>(3));
  v.set((v.get<T>(2) & ~field) | (shifted_left(v.get<T>(1), v.get<FieldSize<T>>(3)) & field));
}

// Each digit of `control` chooses one of the eight bytes, or with 8 added the sign of that byte.
HIPEXT_DEVICE uint32_t permuted(uint32_t low, uint32_t high, uint32_t control) {
  const uint32_t pairs = (control & 0xff) | (control & 0xff00) << 8, digits = (pairs | pairs << 4) & 0x0f0f0f0f;
  const uint32_t bytes = __builtin_amdgcn_perm(high, low, digits & 0x07070707);
  const uint32_t replaced = digits >> 3 & 0x01010101;
  return (bytes & ~(replaced * 0xff)) | (bytes >> 7 & replaced) * 0xff;
}

HIPEXT_PTX("prmt", "", "b32", "vvvv") { v.set(permuted(v.get(1), v.get(2), v.get(3))); }

HIPEXT_PTX("prmt", "f4e|b4e|rc8|ecl|ecr|rc16", "b32", "vvvv") {
  // For each mode, the controls that the last two bits choose from.
  constexpr uint64_t modes[] = {0x6543'5432'4321'3210, 0x0123'7012'6701'5670, 0x3333'2222'1111'0000,
                                0x3333'3222'3211'3210, 0x3210'2210'1110'0000, 0x3232'1010'3232'1010};
  constexpr uint64_t controls = modes[I::op.choice("f4e|b4e|rc8|ecl|ecr|rc16")];
  v.set(permuted(v.get(1), v.get(2), controls >> v.get(3) % 4 * 16 & 0x7777));
}

}  // namespace hipext::ptx
