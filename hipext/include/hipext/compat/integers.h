// Integer intrinsics. Some of HIP's return `unsigned` for `int`, so that `__ffs(x) - 1 < 0` never holds, and some
// overflow in older releases.
#pragma once

#include <hipext/compat/base.h>

#define HIPEXT_INTRINSIC(Result, name, parameters, result) \
  template <class = void>                                  \
  HIPEXT_DEVICE Result name parameters {                   \
    return result;                                         \
  }

HIPEXT_INTRINSIC(int, __hipext_popc, (unsigned x), __builtin_popcount(x))
HIPEXT_INTRINSIC(int, __hipext_popcll, (unsigned long long x), __builtin_popcountll(x))
HIPEXT_INTRINSIC(int, __hipext_ffs, (int x), __builtin_ffs(x))
HIPEXT_INTRINSIC(int, __hipext_ffsll, (long long x), __builtin_ffsll(x))
HIPEXT_INTRINSIC(unsigned, __hipext_umul24, (unsigned x, unsigned y), (x & 0xffffff) * (y & 0xffffff))
HIPEXT_INTRINSIC(int, __hipext_rhadd, (int x, int y), (int64_t{x} + y + 1) >> 1)
HIPEXT_INTRINSIC(unsigned, __hipext_uhadd, (unsigned x, unsigned y), (uint64_t{x} + y) >> 1)
HIPEXT_INTRINSIC(unsigned, __hipext_urhadd, (unsigned x, unsigned y), (uint64_t{x} + y + 1) >> 1)
HIPEXT_INTRINSIC(unsigned, __hipext_sad, (int x, int y, unsigned z), z + (x > y ? unsigned(x) - y : unsigned(y) - x))
HIPEXT_INTRINSIC(unsigned, __hipext_usad, (unsigned x, unsigned y, unsigned z), z + (x > y ? x - y : y - x))

// Its name is also that of the addition of halves, so it is not renamed.
HIPEXT_DEVICE int __hadd(int x, int y) HIPEXT_OUTRANKS_HIP { return (int64_t{x} + y) >> 1; }

// The position of the n-th set bit from `base`, upwards or downwards by the sign of n.
template <class = void>
HIPEXT_DEVICE unsigned __hipext_fns(unsigned mask, unsigned base, int n) {
  if (n == 0) return mask >> base & 1 ? base : ~0u;
  for (const int step = n > 0 ? 1 : -1; base < 32; base += step) {
    if (mask >> base & 1 && (n -= step) == 0) return base;
  }
  return ~0u;
}

namespace hipext::compat {

// The parts of `a` times as many bytes of `b`, from byte `first` on.
template <class Part, class Byte>
HIPEXT_DEVICE unsigned dot(unsigned a, unsigned b, unsigned sum, int first) {
  for (int index = 0; index < int(4 / sizeof(Part)); ++index) {
    sum += Part(a >> 8 * sizeof(Part) * index) * Byte(b >> 8 * (first + index));
  }
  return sum;
}

}  // namespace hipext::compat

#define HIPEXT_DOT(name, Word, Parts, Bytes, Part, Byte, first)                                             \
  HIPEXT_INTRINSIC(Word, name, (Word a, Word b, Word c), (hipext::compat::dot<Part, Byte>(a, b, c, first))) \
  HIPEXT_INTRINSIC(Word, name, (Parts a, Bytes b, Word c),                                                  \
                   name(hipext::compat::bit_cast<Word>(a), hipext::compat::bit_cast<Word>(b), c))
HIPEXT_DOT(__dp4a, int, char4, char4, int8_t, int8_t, 0)
HIPEXT_DOT(__dp4a, unsigned, uchar4, uchar4, uint8_t, uint8_t, 0)
HIPEXT_DOT(__dp2a_lo, int, short2, char4, int16_t, int8_t, 0)
HIPEXT_DOT(__dp2a_lo, unsigned, ushort2, uchar4, uint16_t, uint8_t, 0)
HIPEXT_DOT(__dp2a_hi, int, short2, char4, int16_t, int8_t, 2)
HIPEXT_DOT(__dp2a_hi, unsigned, ushort2, uchar4, uint16_t, uint8_t, 2)
#undef HIPEXT_DOT
#undef HIPEXT_INTRINSIC
