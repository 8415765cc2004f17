// Reads the text of one `asm` statement while compiling. See "Syntax" in NVIDIA's manual of PTX.
#pragma once

#include <hipext/ptx/instruction.h>
#include <hipext/ptx/lanes.h>

namespace hipext::ptx {

template <int capacity>
struct Program {
  Instruction instructions[capacity];
  int count = 0;
  // The statement's operands, and then its `.reg` names.
  int variables = 0;
  bool has_guard = false;
  // The first instruction or label that could not be read.
  Word unread;
};

template <int capacity>
class Parser {
 public:
  Program<capacity> program;

  // `widths` are those of the operands, in bits.
  constexpr Parser(const char* text, const int* widths, int operands)
      : at_(text), widths_(widths), operands_(operands) {
    program.variables = operands;
    while (is_valid_ && peek()) {
      if (take('{')) {
        ++depth_;
      } else if (take('}')) {
        for (--depth_; name_count_ && names_[name_count_ - 1].depth > depth_;) --name_count_;
      } else if (!take(';')) {
        statement();
      }
    }
    if (!is_valid_) program.unread = opcode_.size ? opcode_ : Word::of("?");
  }

 private:
  // `count` is that of `name<count>`, or 0.
  struct Name {
    Word word;
    int first = 0, count = 0, width = 0, depth = 0;
  };
  static constexpr int most_names = 64;

  const char* at_;
  const int* widths_;
  int operands_, depth_ = 0, name_count_ = 0;
  Name names_[most_names];
  Word opcode_;
  bool is_valid_ = true, has_carry_ = false;

  constexpr bool require(bool holds) { return is_valid_ &= holds; }

  constexpr char peek() {
    for (;; ++at_) {
      if (*at_ == '/' && at_[1] == '/') {
        while (at_[1] && at_[1] != '\n') ++at_;
      } else if (*at_ == '/' && at_[1] == '*') {
        for (at_ += 2; *at_ && (*at_ != '*' || at_[1] != '/');) ++at_;
        if (!require(*at_)) return 0;
        ++at_;
      } else if (*at_ > ' ' || !*at_) {
        return *at_;
      }
    }
  }

  constexpr bool take(char mark) { return peek() == mark && ++at_; }

  constexpr Word word() {
    peek();
    const char* const start = at_;
    while (*at_ > ' ' && !__builtin_strchr(",;{}[]()<>+-*/|!", *at_)) ++at_;
    require(at_ > start);
    return {start, int(at_ - start)};
  }

  // nvcc takes `%name` as well as `%%name`.
  static constexpr Word unescaped(Word text) {
    return text.size > 1 && text.at[0] == '%' && text.at[1] == '%' ? Word{text.at + 1, text.size - 1} : text;
  }

  constexpr uint64_t digits(Word text, int start, int base) {
    uint64_t result = 0;
    require(start < text.size);
    for (int index = start; index < text.size; ++index) {
      const int digit = is_digit(text.at[index]) ? text.at[index] - '0' : (text.at[index] | 32) - 'a' + 10;
      require(digit >= 0 && digit < base);
      result = result * base + digit;
    }
    return result;
  }

  constexpr uint64_t integer(Word text) {
    text.size -= text.size && text.at[text.size - 1] == 'U';
    if (text.size < 2 || text.at[0] != '0') return digits(text, 0, 10);
    const char mark = text.at[1] | 32;
    return mark == 'x' ? digits(text, 2, 16) : mark == 'b' ? digits(text, 2, 2) : digits(text, 1, 8);
  }

  constexpr int64_t signed_integer() { return take('-') ? -integer(word()) : integer(word()); }

  // With up to 15 digits and a power up to 22, both are doubles exactly, and so the result is rounded only once.
  constexpr double decimal(Word text) {
    double whole = 0, scale = 1;
    int exponent = 0, index = 0;
    for (bool is_fraction = false; index < text.size && (text.at[index] | 32) != 'e'; ++index) {
      if (text.at[index] == '.') {
        is_fraction = true;
      } else if (require(is_digit(text.at[index]) && whole < 9e14)) {
        whole = 10 * whole + (text.at[index] - '0');
        exponent -= is_fraction;
      }
    }
    if (index + 1 == text.size) take('+');
    if (index < text.size) exponent += index + 1 < text.size ? digits(text, index + 1, 10) : signed_integer();
    if (!require(exponent >= -22 && exponent <= 22)) return 0;
    for (int left = exponent < 0 ? -exponent : exponent; left; --left) scale *= 10;
    return exponent < 0 ? whole / scale : whole * scale;
  }

  // A number that is written as a float is converted to the instruction's type.
  constexpr uint64_t number(Word text, bool is_negative, Word type) {
    const char mark = text.size > 2 && text.at[0] == '0' ? text.at[1] | 32 : 0;
    const bool is_single = type == "f32" || type == "b32", is_double = type == "f64" || type == "b64";
    bool is_decimal = false;
    for (int index = 0; index < text.size; ++index) is_decimal |= text.at[index] == '.' || (text.at[index] | 32) == 'e';
    if (mark != 'f' && mark != 'd' && (mark == 'x' || !is_decimal)) {
      const uint64_t bits = integer(text);
      require(!bits || !(type == "f32" || type == "f64"));
      return is_negative ? -bits : bits;
    }
    require(is_single || is_double);
    const uint64_t sign = uint64_t{is_negative} << (is_single ? 31 : 63);
    if (mark == (is_single ? 'f' : 'd')) return digits(text, 2, 16) ^ sign;
    // ptxas would not convert it, but put its bits into a double.
    if (!require(mark != 'f')) return 0;
    const double real = mark == 'd' ? __builtin_bit_cast(double, digits(text, 2, 16)) : decimal(text);
    return (is_single ? __builtin_bit_cast(uint32_t, float(real)) : __builtin_bit_cast(uint64_t, real)) ^ sign;
  }

  constexpr Value variable(Word text) {
    if (text.size > 1 && text.at[0] == '%' && is_digit(text.at[1])) {
      const uint64_t index = digits(text, 1, 10);
      return require(index < uint64_t(operands_)) ? Value{Value::variable, index, 0, widths_[index]} : Value{};
    }
    for (int index = name_count_; index--;) {
      const Name& name = names_[index];
      if (text.size < name.word.size || !(Word{text.at, name.word.size} == name.word)) continue;
      int number = 0, end = name.word.size;
      while (end < text.size && is_digit(text.at[end]) && number < name.count)
        number = 10 * number + text.at[end++] - '0';
      const bool is_named = name.count ? end > name.word.size && number < name.count : true;
      if (end == text.size && is_named) return {Value::variable, uint64_t(name.first + number), 0, name.width};
    }
    require(false);
    return {};
  }

  constexpr Value value(Word type) {
    const bool is_negated = take('!'), is_negative = take('-');
    Word text = unescaped(word());
    if (!is_valid_) return {};
    if (is_digit(text.at[0]) || text.at[0] == '.') {
      require(!is_negated);
      return {Value::number, number(text, is_negative, type)};
    }
    require(!is_negative);
    if (!is_negated) {
      if (text == "_") return {};
      if (text == "WARP_SZ" && has_cuda_warps) return {Value::number, 32};
      const bool may_be_special = text.size > 4 && text.at[0] == '%' && !is_digit(text.at[1]);
      if (const int index = may_be_special ? Word{text.at + 1, text.size - 1}.index_in(special_registers) : -1;
          index >= 0) {
        require(has_cuda_warps || index < first_lane_register);
        return {Value::special, uint64_t(index)};
      }
    }
    Value result = variable(text.take_until('.'));
    if (text.size) require((result.selector = text.index_in(selectors)) >= 0);
    if (is_negated) result.kind = Value::negated_predicate;
    return result;
  }

  constexpr void add(Instruction& instruction, Value value) {
    if (require(instruction.value_count < Instruction::most_values))
      instruction.values[instruction.value_count++] = value;
  }

  // Gives its letter in the instruction's shape.
  constexpr char argument(Instruction& instruction, Word type) {
    if (take('[')) {
      Value address = variable(unescaped(word()));
      if (take('+')) address.offset = signed_integer();
      add(instruction, address);
      require(take(']'));
      return 'a';
    }
    const bool is_list = take('{');
    int count = 0;
    bool has_selector = false;
    do {
      const Value one = value(type);
      has_selector |= one.selector >= 0;
      add(instruction, one);
      ++count;
    } while (is_valid_ && take(is_list ? ',' : '|'));
    require(is_list ? take('}') && count <= 4 && !has_selector : count + has_selector <= 2);
    if (count > 1) return is_list ? '0' + count : 'p';
    return has_selector ? 's' : 'v';
  }

  static constexpr bool is_type(Word part) {
    const int letters = part.size > 2 && part.at[1] == 'f' ? 2 : 1;
    return part == "pred" || (part.size > letters && __builtin_strchr("bsuft", part.at[0]) &&
                              is_digit(part.at[letters]) && is_digit(part.at[part.size - 1]));
  }

  constexpr void split_opcode(Instruction& instruction) {
    Word rest = instruction.opcode = opcode_;
    instruction.name = rest.take_until('.');
    while (is_valid_) {
      // A space may come before a part, as in `prmt .b32`.
      if (!rest.size && take('.')) rest = word();
      if (!rest.size) return;
      if (const Word part = rest.take_until('.'); is_type(part)) {
        if (require(instruction.type_count < Instruction::most_types))
          instruction.types[instruction.type_count++] = part;
      } else if (require(instruction.modifier_count < Instruction::most_modifiers)) {
        instruction.modifiers[instruction.modifier_count++] = part;
      }
    }
  }

  constexpr void declaration(Word type) {
    type.take_until('.');
    const int kind = type.index_in("pred|b8|u8|s8|b16|u16|s16|f16|b32|u32|s32|f32|f16x2|b64|u64|s64|f64");
    const int width = kind == 0 ? 1 : kind < 4 ? 8 : kind < 8 ? 16 : kind < 13 ? 32 : 64;
    do {
      if (!require(kind >= 0 && name_count_ < most_names)) return;
      Name& name = names_[name_count_++] = {unescaped(word()), program.variables, 0, width, depth_};
      if (take('<')) {
        name.count = integer(word());
        require(take('>') && name.count > 0);
      }
      program.variables += name.count ? name.count : 1;
    } while (take(','));
  }

  constexpr void instruction(Instruction& next) {
    split_opcode(next);
    next.follows_carry = has_carry_;
    has_carry_ |= next.has("cc");
    for (int index = 0; is_valid_ && peek() != ';' && (!index || require(take(','))); ++index) {
      if (!require(index < Instruction::most_arguments)) return;
      // The last type is that of the sources, but for the two among which `slct` chooses.
      const int type = next.name == "slct" && index < 3 ? 0 : next.type_count - 1;
      next.shape[index] = argument(next, type < 0 ? Word{} : next.types[type]);
      if (!index && next.shape[0] != 'a') next.result_count = next.value_count;
    }
  }

  constexpr void statement() {
    Instruction& next = program.instructions[program.count];
    if (take('@')) {
      next.guard = value({});
      program.has_guard = true;
    }
    opcode_ = word();
    if (opcode_.size >= 4 && Word{opcode_.at, 4} == ".reg") {
      declaration(opcode_.size > 4 ? Word{opcode_.at + 4, opcode_.size - 4} : word());
    } else if (opcode_ == ".pragma") {
      while (peek() && peek() != ';') ++at_;  // Only advice for ptxas.
    } else {
      instruction(next);
      ++program.count;
    }
    require(take(';'));
  }
};

}  // namespace hipext::ptx
