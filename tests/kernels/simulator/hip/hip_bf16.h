#pragma once

#include <cstdint>

struct __hip_bfloat16 {
  uint16_t bits;
};

inline float __bfloat162float(__hip_bfloat16 value) { return __builtin_bit_cast(float, uint32_t{value.bits} << 16); }

inline __hip_bfloat16 __float2bfloat16(float value) {
  const auto bits = __builtin_bit_cast(uint32_t, value);
  return {uint16_t(value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}
