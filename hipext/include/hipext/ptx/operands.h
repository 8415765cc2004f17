// The pieces of a rewritten `asm` statement. A host compiler reads these too, since a header may have device code.
#pragma once

#include <hipext/compat/base.h>

namespace hipext::ptx {

template <char... letters>
struct Text {
  static constexpr char chars[] = {letters..., 0};

  static constexpr int count(char mark) {
    int found = 0;
    for (const char* at = chars; (at = __builtin_strchr(at, mark)); ++at) ++found;
    return found;
  }
};

template <char constraint>
struct Operand {
  static constexpr int width = constraint == 'h' ? 16 : constraint == 'l' || constraint == 'd' ? 64 : 32;
  static constexpr int longest_text = 0;
  static constexpr const char* text() { return nullptr; }
  HIPEXT_HOST_DEVICE uint64_t read(bool) const { return 0; }
  HIPEXT_HOST_DEVICE void write(uint64_t) const {}
};

// The clobber "memory".
struct Memory : Operand<0> {};

// The constraint "n".
template <auto value>
struct Number : Operand<'n'> {
  static constexpr int longest_text = 20;

  struct Digits {
    char chars[longest_text + 1] = {};
    int start = longest_text;

    constexpr Digits() {
      constexpr auto number = static_cast<int64_t>(value);
      uint64_t left = number < 0 ? -uint64_t(number) : number;
      do chars[--start] = '0' + left % 10;
      while (left /= 10);
      if (number < 0) chars[--start] = '-';
    }
  };

  static constexpr Digits digits{};
  static constexpr const char* text() { return digits.chars + digits.start; }
};

// The constraint "C".
template <const char* value>
struct String : Operand<'C'> {
  static constexpr int longest_text = __builtin_strlen(value) + 1;
  static constexpr const char* text() { return value; }
};

template <char constraint>
struct Input : Operand<constraint> {
  uint64_t bits;
  HIPEXT_HOST_DEVICE uint64_t read(bool) const { return bits; }
};

template <char constraint, class T, bool is_read>
struct Output : Operand<constraint> {
  using Plain = std::remove_cv_t<T>;
  using Bits = compat::UnsignedOf<sizeof(T)>;
  std::remove_const_t<T>& place;

  HIPEXT_HOST_DEVICE uint64_t read(bool is_kept) const {
    return is_read || is_kept ? compat::bit_cast<Bits>(Plain(place)) : 0;
  }

  HIPEXT_HOST_DEVICE void write(uint64_t bits) const { place = compat::bit_cast<Plain>(Bits(bits)); }
};

// nvcc takes only a scalar of the constraint's kind and size, so no value is converted.
template <char constraint, class T>
HIPEXT_HOST_DEVICE Input<constraint> in(T value) {
  if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    return {{}, uint64_t(value)};
  } else {
    return {{}, compat::bit_cast<compat::UnsignedOf<sizeof(T)>>(value)};
  }
}

template <char constraint, class T>
HIPEXT_HOST_DEVICE Output<constraint, T, false> out(T& place) {
  return {{}, const_cast<std::remove_const_t<T>&>(place)};
}

template <char constraint, class T>
HIPEXT_HOST_DEVICE Output<constraint, T, true> in_out(T& place) {
  return {{}, const_cast<std::remove_const_t<T>&>(place)};
}

struct Translated {};

// The letters spell the instruction, for the message.
template <char... opcode>
struct Refused {};

HIPEXT_HOST_DEVICE void require(Translated) {}

// This is an error only if the call is left in a kernel, as with ptxas. The message has the statement's own line.
template <char... opcode>
#if defined(__HIP__)
__host__ __device__
#endif
    void require(Refused<opcode...>) __attribute__((error("hipext cannot translate this PTX")));

#if !defined(__HIP_DEVICE_COMPILE__)
template <char... letters, class... Operands>
HIPEXT_HOST_DEVICE auto run(Text<letters...>, Operands...) {
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
  return std::conditional_t<sizeof...(letters) == 0, Translated, Refused<>>{};
}
#endif

}  // namespace hipext::ptx

template <class Char, Char... letters>
constexpr hipext::ptx::Text<letters...> operator""_hipext_ptx() {
  return {};
}
