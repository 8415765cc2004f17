// One instruction, as the parser leaves it. All of this is used only while compiling.
#pragma once

#include <cstdint>

namespace hipext::ptx {

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }

struct Word {
  const char* at = "";
  int size = 0;

  static constexpr Word of(const char* text) { return {text, int(__builtin_strlen(text))}; }

  constexpr bool operator==(Word other) const { return size == other.size && !__builtin_memcmp(at, other.at, size); }
  constexpr bool operator==(const char* other) const { return *this == of(other); }

  // Removes all up to the next `mark`, and gives it.
  constexpr Word take_until(char mark) {
    const char* const found = __builtin_char_memchr(at, mark, size);
    const Word taken{at, found ? int(found - at) : size};
    *this = found ? Word{found + 1, size - taken.size - 1} : Word{};
    return taken;
  }

  // The place among `a|b|c`, or -1.
  constexpr int index_in(Word choices) const {
    for (int index = 0; choices.size; ++index) {
      if (choices.take_until('|') == *this) return index;
    }
    return -1;
  }

  constexpr int index_in(const char* choices) const { return index_in(of(choices)); }
  constexpr bool is_in(const char* choices) const { return index_in(choices) >= 0; }
};

// A register, a number or an address.
struct Value {
  enum Kind { sink, variable, negated_predicate, number, special } kind = sink;
  uint64_t bits = 0;   // The variable's index, the number, or the place in `special_registers`.
  int64_t offset = 0;  // Of an address.
  int width = 0;       // Of a variable, in bits. A predicate has one.
  int selector = -1;   // The place in `selectors`.
};

constexpr const char* selectors = "b0|b1|b2|b3|h0|h1";
constexpr const char* special_registers =
    "tid.x|tid.y|tid.z|ntid.x|ntid.y|ntid.z|ctaid.x|ctaid.y|ctaid.z|nctaid.x|nctaid.y|nctaid.z|"
    "laneid|lanemask_eq|lanemask_lt|lanemask_le|lanemask_gt|lanemask_ge";
constexpr int first_lane_register = 12;

struct Instruction {
  static constexpr int most_modifiers = 10, most_types = 4, most_arguments = 6, most_values = 14;

  Word opcode, name;
  Word modifiers[most_modifiers], types[most_types];
  int modifier_count = 0, type_count = 0;
  // A letter for each argument: `v` is a value, `s` one with a selector, `a` an address, `p` is `d|p`, and a digit is a
  // list of that length.
  char shape[most_arguments + 1] = {};
  // Those of all the arguments, in order.
  Value values[most_values];
  int value_count = 0, result_count = 0;
  Value guard{Value::number, 1};
  bool follows_carry = false;

  // The place among `a|b|c` of the first that is a modifier here, or -1.
  constexpr int choice(const char* choices) const {
    for (int index = 0; index < modifier_count; ++index) {
      if (const int found = modifiers[index].index_in(choices); found >= 0) return found;
    }
    return -1;
  }

  constexpr bool has(const char* choices) const { return choice(choices) >= 0; }

  // Groups are divided by spaces, and the choices in a group by `|`. Each modifier must have a group of its own, in any
  // order, and only a group that ends in `?` may have none. So no part of an instruction is ever passed over.
  constexpr bool is(const char* names, const char* modifier_groups, const char* type_groups, const char* shapes) const {
    return name.is_in(names) && has_types(Word::of(type_groups)) && has_modifiers(Word::of(modifier_groups)) &&
           (*shape ? Word::of(shape).is_in(shapes) : !*shapes);
  }

 private:
  constexpr bool has_types(Word groups) const {
    for (int index = 0; index < type_count; ++index) {
      if (types[index].index_in(groups.take_until(' ')) < 0) return false;
    }
    return !groups.size;
  }

  constexpr bool has_modifiers(Word groups) const {
    unsigned left = (1u << modifier_count) - 1;
    while (groups.size) {
      Word group = groups.take_until(' ');
      const bool is_optional = group.at[group.size - 1] == '?';
      group.size -= is_optional;
      int index = 0;
      while (index < modifier_count && !(left >> index & 1 && modifiers[index].index_in(group) >= 0)) ++index;
      if (index == modifier_count && !is_optional) return false;
      left &= ~(1u << index);
    }
    return !left;
  }
};

}  // namespace hipext::ptx
