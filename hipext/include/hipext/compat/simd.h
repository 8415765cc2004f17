// CUDA's SIMD intrinsics, which work on the two halves or four bytes of a word, and its dynamic-programming ones.
#pragma once

#include <hipext/compat/base.h>

#include <limits>

namespace hipext::compat {

template <class Part, class Operation>
HIPEXT_DEVICE unsigned each_part(Operation operation, unsigned a, unsigned b = 0, unsigned c = 0) {
  unsigned word = 0;
  for (int shift = 0; shift < 32; shift += 8 * sizeof(Part)) {
    const auto result = operation(Part(a >> shift), Part(b >> shift), Part(c >> shift));
    word |= unsigned(std::make_unsigned_t<Part>(result)) << shift;
  }
  return word;
}

template <class Part>
HIPEXT_DEVICE int clamped(int value) {
  using Limits = std::numeric_limits<Part>;
  return value < Limits::min() ? Limits::min() : value > Limits::max() ? Limits::max() : value;
}

template <class T>
HIPEXT_DEVICE T larger(T a, NotDeduced<T> b) {
  return a > b ? a : b;
}

template <class T>
HIPEXT_DEVICE T smaller(T a, NotDeduced<T> b) {
  return a < b ? a : b;
}

}  // namespace hipext::compat

// In `result`, `a`, `b` and `c` are the operands' parts, of the type `Part`.
#define HIPEXT_WORDS_1(Word) Word x
#define HIPEXT_WORDS_2(Word) Word x, Word y
#define HIPEXT_WORDS_3(Word) Word x, Word y, Word z
#define HIPEXT_ON_PARTS(name, Word, Type, count, result)                                           \
  template <class Part = Type>                                                                     \
  HIPEXT_DEVICE Word name(HIPEXT_WORDS_##count(Word)) {                                            \
    using namespace hipext::compat;                                                                \
    return each_part<Part>([](Part a, Part b, Part c) { return result; }, HIPEXT_WORDS_##count()); \
  }
#define HIPEXT_SIGNED(name, count, result) \
  HIPEXT_ON_PARTS(name##2, unsigned, int16_t, count, result) HIPEXT_ON_PARTS(name##4, unsigned, int8_t, count, result)
#define HIPEXT_UNSIGNED(name, count, result) \
  HIPEXT_ON_PARTS(name##2, unsigned, uint16_t, count, result) HIPEXT_ON_PARTS(name##4, unsigned, uint8_t, count, result)
#define HIPEXT_EITHER(name, result) HIPEXT_SIGNED(name##s, 2, result) HIPEXT_UNSIGNED(name##u, 2, result)

HIPEXT_SIGNED(__vabs, 1, __builtin_abs(a))
HIPEXT_SIGNED(__vabsss, 1, clamped<Part>(__builtin_abs(a)))
HIPEXT_SIGNED(__vneg, 1, -a)
HIPEXT_SIGNED(__vnegss, 1, clamped<Part>(-a))
HIPEXT_SIGNED(__vaddss, 2, clamped<Part>(a + b))
HIPEXT_SIGNED(__vsubss, 2, clamped<Part>(a - b))
HIPEXT_UNSIGNED(__vadd, 2, a + b)
HIPEXT_UNSIGNED(__vsub, 2, a - b)
HIPEXT_UNSIGNED(__vaddus, 2, clamped<Part>(a + b))
HIPEXT_UNSIGNED(__vsubus, 2, clamped<Part>(a - b))
HIPEXT_UNSIGNED(__vhaddu, 2, (a + b) >> 1)
HIPEXT_UNSIGNED(__vcmpeq, 2, -(a == b))
HIPEXT_UNSIGNED(__vcmpne, 2, -(a != b))
HIPEXT_UNSIGNED(__vseteq, 2, a == b)
HIPEXT_UNSIGNED(__vsetne, 2, a != b)
HIPEXT_EITHER(__vabsdiff, __builtin_abs(a - b))
HIPEXT_EITHER(__vavg, (a + b + (a + b >= 0)) >> 1)  // A half goes away from zero.
HIPEXT_EITHER(__vmax, larger(a, b))
HIPEXT_EITHER(__vmin, smaller(a, b))
HIPEXT_EITHER(__vcmpge, -(a >= b))
HIPEXT_EITHER(__vcmpgt, -(a > b))
HIPEXT_EITHER(__vcmple, -(a <= b))
HIPEXT_EITHER(__vcmplt, -(a < b))
HIPEXT_EITHER(__vsetge, a >= b)
HIPEXT_EITHER(__vsetgt, a > b)
HIPEXT_EITHER(__vsetle, a <= b)
HIPEXT_EITHER(__vsetlt, a < b)

#define HIPEXT_SUM_OF_DIFFERENCES(sign)                                                 \
  template <class = void>                                                               \
  HIPEXT_DEVICE unsigned __vsad##sign##2(unsigned x, unsigned y) {                      \
    const unsigned parts = __vabsdiff##sign##2(x, y);                                   \
    return (parts & 0xffff) + (parts >> 16);                                            \
  }                                                                                     \
  template <class = void>                                                               \
  HIPEXT_DEVICE unsigned __vsad##sign##4(unsigned x, unsigned y) {                      \
    const unsigned parts = __vabsdiff##sign##4(x, y);                                   \
    return (parts & 0xff) + (parts >> 8 & 0xff) + (parts >> 16 & 0xff) + (parts >> 24); \
  }
HIPEXT_SUM_OF_DIFFERENCES(s)
HIPEXT_SUM_OF_DIFFERENCES(u)

#define HIPEXT_WITH_RELU(name, count, result)                          \
  HIPEXT_ON_PARTS(name##_s32_relu, int, int, count, larger(result, 0)) \
  HIPEXT_ON_PARTS(name##_s16x2_relu, unsigned, int16_t, count, larger(result, 0))
#define HIPEXT_OF_THREE(name, result)                          \
  HIPEXT_ON_PARTS(name##_s32, int, int, 3, result)             \
  HIPEXT_ON_PARTS(name##_u32, unsigned, unsigned, 3, result)   \
  HIPEXT_ON_PARTS(name##_s16x2, unsigned, int16_t, 3, result)  \
  HIPEXT_ON_PARTS(name##_u16x2, unsigned, uint16_t, 3, result) \
  HIPEXT_WITH_RELU(name, 3, result)
HIPEXT_WITH_RELU(__vimax, 2, larger(a, b))
HIPEXT_WITH_RELU(__vimin, 2, smaller(a, b))
HIPEXT_OF_THREE(__vimax3, larger(larger(a, b), c))
HIPEXT_OF_THREE(__vimin3, smaller(smaller(a, b), c))
HIPEXT_OF_THREE(__viaddmax, larger(c, unsigned(a) + b))
HIPEXT_OF_THREE(__viaddmin, smaller(c, unsigned(a) + b))

// These also tell whether the first operand was chosen.
#define HIPEXT_CHOICE(name, sign, Word, chosen)                                                      \
  template <class = void>                                                                            \
  HIPEXT_DEVICE Word __vib##name##_##sign##32(Word x, Word y, bool* first) {                         \
    return (*first = x chosen y) ? x : y;                                                            \
  }                                                                                                  \
  template <class = void>                                                                            \
  HIPEXT_DEVICE unsigned __vib##name##_##sign##16x2(unsigned x, unsigned y, bool* high, bool* low) { \
    const unsigned result = __v##name##sign##2(x, y);                                                \
    *high = result >> 16 == x >> 16;                                                                 \
    *low = uint16_t(result) == uint16_t(x);                                                          \
    return result;                                                                                   \
  }
HIPEXT_CHOICE(max, s, int, >=)
HIPEXT_CHOICE(max, u, unsigned, >=)
HIPEXT_CHOICE(min, s, int, <=)
HIPEXT_CHOICE(min, u, unsigned, <=)

#undef HIPEXT_CHOICE
#undef HIPEXT_OF_THREE
#undef HIPEXT_WITH_RELU
#undef HIPEXT_SUM_OF_DIFFERENCES
#undef HIPEXT_EITHER
#undef HIPEXT_UNSIGNED
#undef HIPEXT_SIGNED
#undef HIPEXT_ON_PARTS
