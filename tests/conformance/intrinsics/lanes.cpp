// Intrinsics by which the lanes of a wave see each other.
#include <bit>

#include "simulator.h"

using namespace simulator;

namespace {

uint64_t ballot(bool holds) {
  const auto lanes = exchange(holds);
  uint64_t mask = 0;
  for (int index = 0; index < 64; ++index) mask |= uint64_t{lanes[index]} << index;
  return mask;
}

// Older compilers have a ballot of a comparison, which they name by LLVM's CmpInst::Predicate.
template <class Signed>
bool compare(Signed a, Signed b, int predicate) {
  const std::make_unsigned_t<Signed> x = a, y = b;
  return std::array{a == b, a != b, (x > y), x >= y, (x < y), x <= y, (a > b), a >= b, (a < b), a <= b}[predicate - 32];
}

bool compare(float a, float b, int predicate) { return predicate & (a == b ? 1 : a > b ? 2 : a < b ? 4 : 8); }

uint64_t lanes_below() { return (uint64_t{1} << lane()) - 1; }

template <class T>
bool define_for() {
  define("amdgcn.readfirstlane", [](T value) { return exchange(value)[std::countr_zero(active_lanes())]; });
  define("amdgcn.readlane", [](T value, int source) { return exchange(value)[source % wave_size()]; });
  return define("amdgcn.icmp", [](T a, T b, int predicate) { return ballot(compare(a, b, predicate)); });
}

[[maybe_unused]] const bool is_defined =
    define_for<int8_t>() && define_for<int16_t>() && define_for<int32_t>() && define_for<int64_t>();

}  // namespace

INTRINSIC("amdgcn.ballot", [](bool holds) { return ballot(holds); });
INTRINSIC("amdgcn.ballot", [](bool holds) { return uint32_t(ballot(holds)); });
INTRINSIC("amdgcn.fcmp.i64.f32", [](float a, float b, int predicate) { return ballot(compare(a, b, predicate)); });
INTRINSIC("register exec", [] { return active_lanes(); });
INTRINSIC("register exec_lo", [] { return uint32_t(active_lanes()); });
INTRINSIC("register exec_hi", [] { return uint32_t(active_lanes() >> 32); });
INTRINSIC("amdgcn.mbcnt.lo", [](uint32_t mask, int more) { return std::popcount(mask & lanes_below()) + more; });
INTRINSIC("amdgcn.mbcnt.hi", [](uint32_t mask, int more) { return std::popcount(mask & lanes_below() >> 32) + more; });

INTRINSIC("amdgcn.ds.bpermute",
          [](uint32_t address, uint32_t value) { return exchange(value)[address / 4 % wave_size()]; });

INTRINSIC("amdgcn.permlanex16",
          [](uint32_t old, uint32_t value, uint32_t low, uint32_t high, bool fetches_inactive, bool reads_zero) {
            const int source = (lane() & ~15 ^ 16) + ((uint64_t{high} << 32 | low) >> lane() % 16 * 4 & 15);
            const uint32_t fetched = exchange(value)[source];
            if (active_lanes() >> source & 1) return fetched;
            if (fetches_inactive) give_up("the simulator lacks the registers of inactive lanes");
            return reads_zero ? 0 : old;
          });

INTRINSIC("amdgcn.ds.swizzle", [](uint32_t value, uint32_t pattern) {
  if (pattern >= 0xc000) give_up("the simulator lacks ds_swizzle's rotation and FFT");
  const int in_quad = (lane() & ~3) + (pattern >> lane() % 4 * 2 & 3);
  const int by_masks = (lane() & 32) + (((lane() & pattern | pattern >> 5) ^ pattern >> 10) & 31);
  return exchange(value)[pattern & 0x8000 ? in_quad : by_masks];
});
