// Permutations and dot products of the parts of a word.
#include "simulator.h"

using namespace simulator;

namespace {

using Halves = std::array<_Float16, 2>;

uint32_t dot_of_bytes(bool a_has_sign, uint32_t a, bool b_has_sign, uint32_t b, uint32_t sum, bool clamps) {
  if (clamps) give_up("a dot product that clamps");
  const auto byte = [](uint32_t word, bool has_sign) { return has_sign ? int{int8_t(word)} : int{uint8_t(word)}; };
  for (int shift = 0; shift < 32; shift += 8) sum += byte(a >> shift, a_has_sign) * byte(b >> shift, b_has_sign);
  return sum;
}

}  // namespace

// By the manuals' V_PERM_B32. From 8 on, a selector gives the sign of an odd byte, and then 0 or 255.
INTRINSIC("amdgcn.perm", [](uint32_t high, uint32_t low, uint32_t selectors) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    const uint8_t selector = selectors >> shift;
    const bool is_all_ones = selector > 12 || (selector >= 8 && selector < 12 && bytes >> (16 * selector - 113) & 1);
    result |= uint32_t{selector < 8 ? uint8_t(bytes >> 8 * selector) : uint8_t(255 * is_all_ones)} << shift;
  }
  return result;
});

INTRINSIC("amdgcn.sudot4", [](bool a_has_sign, uint32_t a, bool b_has_sign, uint32_t b, uint32_t sum, bool clamps) {
  return dot_of_bytes(a_has_sign, a, b_has_sign, b, sum, clamps);
});
INTRINSIC("amdgcn.sdot4", [](uint32_t a, uint32_t b, uint32_t sum, bool clamps) {
  return dot_of_bytes(true, a, true, b, sum, clamps);
});
INTRINSIC("amdgcn.udot4", [](uint32_t a, uint32_t b, uint32_t sum, bool clamps) {
  return dot_of_bytes(false, a, false, b, sum, clamps);
});

INTRINSIC("amdgcn.fdot2", [](Halves a, Halves b, float sum, bool clamps) {
  if (clamps) give_up("a dot product that clamps");
  return float(double(a[0]) * double(b[0]) + double(a[1]) * double(b[1]) + sum);
});
