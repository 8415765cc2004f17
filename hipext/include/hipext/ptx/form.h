// How a family's header defines an instruction.
#pragma once

#include <hipext/compat/floats.h>
#include <hipext/ptx/instruction.h>
#include <hipext/ptx/lanes.h>

#include <tuple>

namespace hipext::ptx {

using compat::Rounding;
using compat::UnsignedOf;

struct Brain {
  uint16_t bits;
};

struct Brains {
  Brain halves[2];
};

using Halves = Vector<_Float16, 2>;

constexpr const char* type_names =
    "b8|b16|b32|b64|u8|u16|u32|u64|s8|s16|s32|s64|f16|f32|f64|f16x2|bf16|bf16x2|tf32|pred";
using Types = std::tuple<uint8_t, uint16_t, uint32_t, uint64_t, uint8_t, uint16_t, uint32_t, uint64_t, int8_t, int16_t,
                         int32_t, int64_t, _Float16, float, double, Halves, Brain, Brains, float, bool>;

// One of the types that the instruction `I` names.
template <class I, int index = 0>
using TypeOf = std::tuple_element_t<I::op.types[index].index_in(type_names), Types>;

template <class T>
constexpr int width_of = 8 * sizeof(T);

// As a register of 64 bits holds it. PTX extends a signed result to the width of its register.
template <class T>
HIPEXT_DEVICE uint64_t bits_of(T value) {
  if constexpr (std::is_integral_v<T>) {
    return value;
  } else {
    return bit_cast<UnsignedOf<sizeof(T)>>(value);
  }
}

// An instruction's values, in the order in which they are written. An address has its offset added.
struct Values {
  uint64_t* bits;
  bool& carry;

  template <class T = uint32_t>
  HIPEXT_DEVICE T get(int index) const {
    return bit_cast<T>(UnsignedOf<sizeof(T)>(bits[index]));
  }

  HIPEXT_DEVICE bool holds(int index) const { return bits[index] & 1; }

  template <class T>
  HIPEXT_DEVICE void set(T result, int index = 0) const {
    bits[index] = bits_of(result);
  }
};

// One bit for each of `a|b|c`. It rules out most forms far sooner than `Instruction::is` does.
constexpr uint64_t hashes_of(Word names) {
  uint64_t hashes = 0;
  while (names.size) {
    const Word name = names.take_until('|');
    unsigned hash = 0;
    for (int index = 0; index < name.size; ++index) hash = hash * 37 + name.at[index];
    hashes |= uint64_t{1} << hash % 61;
  }
  return hashes;
}

template <uint64_t hashes>
using Names = std::integral_constant<uint64_t, hashes>;

// Out of range it gives the nearest limit.
template <class To, class From>
HIPEXT_DEVICE To saturated(From value) {
  using Wide = std::conditional_t<sizeof(From) == 8, __int128, int64_t>;
  using Common = std::conditional_t<sizeof(To) == 8, __int128, Wide>;
  constexpr Common least = std::numeric_limits<To>::min(), most = std::numeric_limits<To>::max();
  return To(value < least ? least : value > most ? most : Common(value));
}

// To nearest, with ties away from zero.
HIPEXT_DEVICE float to_tf32(float value) {
  return bit_cast<float>((bit_cast<uint32_t>(value) + (__builtin_isfinite(value) ? 0x1000 : 0)) & 0xffffe000);
}

}  // namespace hipext::ptx

// Starts the function that runs the instructions for which `Instruction::is` holds. In its body, `I::op` is the
// instruction, `T` is its first type, and `v` has its values. Add every new form to the conformance programs.
#define HIPEXT_PTX(...) HIPEXT_PTX_IF(true, __VA_ARGS__)
#define HIPEXT_PTX_IF(condition, names, ...)                                                              \
  template <class I, std::enable_if_t<bool(Names<hashes_of(Word::of(names))>::value & I::hash), int> = 0, \
            class T = typename I::Type>                                                                   \
  HIPEXT_DEVICE std::enable_if_t<I::op.is(names, __VA_ARGS__) && (condition)> execute(I, [[maybe_unused]] Values v)

#define HIPEXT_PTX_INTEGERS "s16|u16|s32|u32|s64|u64"
#define HIPEXT_PTX_ANY "b16|b32|b64|f32|f64|" HIPEXT_PTX_INTEGERS
