// Conversions of half and bfloat16. HIP's between half and integers ignore the rounding in their names.
//
// Every function has its 16-bit type as a template parameter, so that the type need only be defined where it is used.
#pragma once

#include <hipext/compat/floats.h>

typedef __hip_bfloat16 nv_bfloat16;
typedef __hip_bfloat162 nv_bfloat162;

#define HIPEXT_FROM_NUMBER(rounding, name, Half, From)                           \
  template <class T = Half>                                                      \
  HIPEXT_HOST_DEVICE T name##_##rounding(From value) {                           \
    return hipext::compat::narrow<T, hipext::compat::Rounding::rounding>(value); \
  }
#define HIPEXT_TO_INTEGER(rounding, name, Half, Integer)                                                          \
  template <class T = Half>                                                                                       \
  HIPEXT_HOST_DEVICE Integer name##_##rounding(const hipext::compat::NotDeduced<T>& value) {                      \
    return hipext::compat::to_integer<Integer, hipext::compat::Rounding::rounding>(hipext::compat::widen(value)); \
  }
#define HIPEXT_CONVERSIONS(name, Integer)                                                    \
  HIPEXT_FOR_EACH_ROUNDING(HIPEXT_FROM_NUMBER, __hipext_##name##2half, __half, Integer)      \
  HIPEXT_FOR_EACH_ROUNDING(HIPEXT_TO_INTEGER, __hipext_half2##name, __half, Integer)         \
  HIPEXT_FOR_EACH_ROUNDING(HIPEXT_FROM_NUMBER, __##name##2bfloat16, __hip_bfloat16, Integer) \
  HIPEXT_FOR_EACH_ROUNDING(HIPEXT_TO_INTEGER, __bfloat162##name, __hip_bfloat16, Integer)
HIPEXT_CONVERSIONS(short, short)
HIPEXT_CONVERSIONS(ushort, unsigned short)
HIPEXT_CONVERSIONS(int, int)
HIPEXT_CONVERSIONS(uint, unsigned)
HIPEXT_CONVERSIONS(ll, long long)
HIPEXT_CONVERSIONS(ull, unsigned long long)
HIPEXT_FOR_EACH_ROUNDING(HIPEXT_FROM_NUMBER, __float2bfloat16, __hip_bfloat16, float)
HIPEXT_TO_INTEGER(rz, __half2char, __half, signed char)
HIPEXT_TO_INTEGER(rz, __half2uchar, __half, unsigned char)
HIPEXT_TO_INTEGER(rz, __bfloat162char, __hip_bfloat16, signed char)
HIPEXT_TO_INTEGER(rz, __bfloat162uchar, __hip_bfloat16, unsigned char)
#undef HIPEXT_CONVERSIONS
#undef HIPEXT_TO_INTEGER
#undef HIPEXT_FROM_NUMBER

template <class T = __half>
HIPEXT_HOST_DEVICE T __double2half(double value) {
  return hipext::compat::narrow<T, hipext::compat::Rounding::rn>(value);
}

// HIP's two round to `float` first.
template <class T = __hip_bfloat16>
HIPEXT_HOST_DEVICE T __hipext_double2bfloat16(double value) {
  return hipext::compat::narrow<T, hipext::compat::Rounding::rn>(value);
}

template <class T = __hip_bfloat16>
HIPEXT_HOST_DEVICE T __hipext_int2bfloat16_rn(int value) {
  return hipext::compat::narrow<T, hipext::compat::Rounding::rn>(value);
}

template <class Pair = __hip_bfloat162, class T = __hip_bfloat16>
HIPEXT_HOST_DEVICE Pair make_bfloat162(const hipext::compat::NotDeduced<T>& low,
                                       const hipext::compat::NotDeduced<T>& high) {
  return Pair(low, high);
}

template <class Pair = __hip_bfloat162, class T = __hip_bfloat16>
HIPEXT_HOST_DEVICE Pair __floats2bfloat162_rn(float low, float high) {
  using namespace hipext::compat;
  return Pair(narrow<T, Rounding::rn>(low), narrow<T, Rounding::rn>(high));
}

template <class Pair = __hip_bfloat162, class T = __hip_bfloat16>
HIPEXT_HOST_DEVICE Pair __float2bfloat162_rn(float value) {
  return __floats2bfloat162_rn<Pair, T>(value, value);
}

// These move bits. In ROCm 6.2, HIP's convert values.
#define HIPEXT_BITS(name, Integer)                                                      \
  template <class T = __hip_bfloat16>                                                   \
  HIPEXT_HOST_DEVICE T __hipext_##name##_as_bfloat16(Integer bits) {                    \
    return hipext::compat::bit_cast<T>(bits);                                           \
  }                                                                                     \
  template <class T = __hip_bfloat16>                                                   \
  HIPEXT_HOST_DEVICE Integer __hipext_bfloat16_as_##name(const __hip_bfloat16& value) { \
    return hipext::compat::bit_cast<Integer, T>(value);                                 \
  }
HIPEXT_BITS(short, short)
HIPEXT_BITS(ushort, unsigned short)
#undef HIPEXT_BITS

template <class Pair = __hip_bfloat162>
HIPEXT_HOST_DEVICE auto __hipext_low2bfloat16(const __hip_bfloat162& pair) {
  return hipext::compat::element<Pair>(pair, 0);
}

template <class Pair = __hip_bfloat162>
HIPEXT_HOST_DEVICE Pair __hipext_low2bfloat162(const __hip_bfloat162& pair) {
  return hipext::compat::pair_of<Pair>(__hipext_low2bfloat16<Pair>(pair), __hipext_low2bfloat16<Pair>(pair));
}
