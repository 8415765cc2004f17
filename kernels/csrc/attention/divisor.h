// Division by a number that the host knows. A GPU takes some 25 instructions to divide, and two for this.
#pragma once

#include <cstdint>

namespace kernels::attention {

// Granlund and Montgomery's multiplication by a rounded-up reciprocal. It is exact for numerators below 2³¹.
// The operators are in sequence.cuh, since host files include this one.
struct Divisor {
  uint32_t value, multiplier, shift;

  Divisor() = default;
  // Zero, which only an empty launch has, is taken for one.
  explicit Divisor(int64_t divisor) : value(divisor ? divisor : 1), shift(31) {
    while (uint64_t{1} << (shift - 31) < value) ++shift;
    multiplier = ((uint64_t{1} << shift) + value - 1) / value;
  }
};

}  // namespace kernels::attention
