// Warp functions, for both warp models. hipext defines
//   HIPEXT_CUDA_WARPS  where a warp has 32 lanes, and so is half of a wave of 64. Otherwise a warp is a wave.
//   HIPEXT_WARP_SIZE   where a warp has one size on all the extension's targets.
//
// The lanes of a wave run in step, so a mask only chooses which lanes count. Nothing needs to wait for them.
#pragma once

#include <hipext/compat/base.h>

#if defined(HIPEXT_WARP_SIZE)
constexpr int __hipext_warpSize = HIPEXT_WARP_SIZE;
#define HIPEXT_CUB_WARP_SIZE HIPEXT_WARP_SIZE
#else
#define __hipext_warpSize warpSize
#define HIPEXT_CUB_WARP_SIZE HIPCUB_DEVICE_WARP_THREADS
#endif

namespace hipext::compat {

#if defined(HIPEXT_CUDA_WARPS)
using LaneMask = unsigned;
#else
using LaneMask = unsigned long long;
#endif

// The host's pass also reads device code, and must accept what any target does.
#if defined(HIPEXT_WARP_SIZE)
constexpr int most_lanes = HIPEXT_WARP_SIZE, fewest_lanes = HIPEXT_WARP_SIZE;
#elif defined(__GFX8__) || defined(__GFX9__)
constexpr int most_lanes = 64, fewest_lanes = 64;
#elif defined(__HIP_DEVICE_COMPILE__) && !defined(__SPIRV__)
constexpr int most_lanes = 32, fewest_lanes = 32;
#else
constexpr int most_lanes = 64, fewest_lanes = 32;
#endif

HIPEXT_DEVICE int warp_size() { return __hipext_warpSize; }
HIPEXT_DEVICE int lane_in_warp() { return __lane_id() & (warp_size() - 1); }
HIPEXT_DEVICE LaneMask lanes_below() { return (LaneMask{1} << lane_in_warp()) - 1; }
HIPEXT_DEVICE LaneMask all_lanes() { return ~LaneMask{0} >> (8 * sizeof(LaneMask) - warp_size()); }
HIPEXT_DEVICE int first_lane(LaneMask lanes) { return __builtin_ctzll(lanes); }

// The active lanes of the own warp for which it holds.
HIPEXT_DEVICE LaneMask ballot(bool predicate) {
  const bool is_half_a_wave = warp_size() < int(warpSize);
  return ::__ballot(predicate) >> (is_half_a_wave ? __lane_id() & 32 : 0);
}

template <class Mask>
HIPEXT_DEVICE LaneMask lanes_of(Mask mask) {
  static_assert(
      sizeof(Mask) == 8 || fewest_lanes == 32,
      "This mask has 32 bits, and a warp has 64 lanes here. Set rocm.warps = \"cuda\", or the warps setting.");
  return LaneMask(mask) & all_lanes();
}

// A mask comes back as wide as it was given.
template <class Mask>
using MaskLike = std::conditional_t<sizeof(Mask) == 8, LaneMask, unsigned>;

// As with CUDA's overloads, what converts to a number is shuffled as that number. Halves and other structures keep
// their type.
template <class T, class = void>
struct Shuffled {
  using type = T;
};

template <class T>
struct Shuffled<T, std::enable_if_t<std::is_arithmetic_v<decltype(+std::declval<T>())> &&
                                    !(std::is_class_v<T> && sizeof(T) == 2)>> {
  using type = decltype(+std::declval<T>());
};

template <class T>
HIPEXT_DEVICE T from_lane(const T& value, int lane) {
  int words[(sizeof(T) + 3) / 4] = {};
  __builtin_memcpy(words, &value, sizeof value);
  const int source = (__lane_id() & -warp_size()) + lane;
  for (int& word : words) word = __builtin_amdgcn_ds_bpermute(4 * source, word);
  T result = value;
  __builtin_memcpy(static_cast<void*>(&result), words, sizeof result);
  return result;
}

// The lane that each kind of shuffle reads, as PTX's `shfl.sync` has it. A warp is cut into segments of `width`.
HIPEXT_DEVICE int lane_at(int index, int width) { return (lane_in_warp() & -width) + (index & (width - 1)); }

// Ports from before RDNA take a warp for 64 lanes, and their reductions start with a step of 32. The check costs
// nothing, since only a constant step gets it.
HIPEXT_DEVICE void require_within_the_warp([[maybe_unused]] unsigned step) {
#if !defined(HIPEXT_CUDA_WARPS)
  if (most_lanes == 32 && __builtin_constant_p(step) && step == 32) {
    __assert_fail("this kernel is written for waves of 64 lanes, and this GPU's have 32", "a shuffle", 0, "");
  }
#endif
}

HIPEXT_DEVICE int lane_up(unsigned delta, int width) {
  const int own = lane_in_warp(), source = own - int(delta & (warp_size() - 1));
  return source < (own & -width) ? own : source;
}

HIPEXT_DEVICE int lane_down(unsigned delta, int width) {
  const int own = lane_in_warp(), source = own + int(delta & (warp_size() - 1));
  return source > (own | (width - 1)) ? own : source;
}

HIPEXT_DEVICE int lane_xor(int bits, int width) {
  const int own = lane_in_warp(), source = own ^ (bits & (warp_size() - 1));
  return source > (own | (width - 1)) ? own : source;
}

// Those of `lanes` whose value has the same bits.
template <class T>
HIPEXT_DEVICE LaneMask match_any(LaneMask lanes, T value) {
  const auto bits = bit_cast<UnsignedOf<sizeof(T)>>(value);
  LaneMask result = 0;
  for (LaneMask left = lanes & ballot(true); left;) {
    const bool is_same = from_lane(bits, first_lane(left)) == bits;
    const LaneMask same = ballot(is_same) & lanes;
    if (is_same) result = same;
    left &= ~same;
  }
  return result;
}

template <class T>
HIPEXT_DEVICE bool match_all(LaneMask lanes, T value) {
  const auto bits = bit_cast<UnsignedOf<sizeof(T)>>(value);
  return !(ballot(from_lane(bits, first_lane(lanes & ballot(true))) != bits) & lanes);
}

template <class T, class Combine>
HIPEXT_DEVICE T reduce(LaneMask lanes, T value, Combine combine) {
  lanes &= ballot(true);
  if (lanes == all_lanes()) {
    for (int step = warp_size() / 2; step; step /= 2) value = combine(value, from_lane(value, lane_in_warp() ^ step));
    return value;
  }
  T result = from_lane(value, first_lane(lanes));
  while (lanes &= lanes - 1) result = combine(result, from_lane(value, first_lane(lanes)));
  return result;
}

HIPEXT_DEVICE void sync_warp() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

}  // namespace hipext::compat

#define HIPEXT_SHUFFLE(name, Operand, source)                                                                   \
  template <class T, HIPEXT_RANKS_LAST>                                                                         \
  HIPEXT_DEVICE auto __hipext_##name(T value, Operand operand, int width = __hipext_warpSize, None...) {        \
    using namespace hipext::compat;                                                                             \
    require_within_the_warp(operand);                                                                           \
    return from_lane<typename Shuffled<T>::type>(value, source(operand, width));                                \
  }                                                                                                             \
  template <class Mask, class T, HIPEXT_RANKS_LAST>                                                             \
  HIPEXT_DEVICE auto __hipext_##name##_sync(Mask mask, T value, Operand operand, int width = __hipext_warpSize, \
                                            None...) {                                                          \
    using namespace hipext::compat;                                                                             \
    lanes_of(mask);                                                                                             \
    if (sizeof(Mask) == 8) require_within_the_warp(operand);                                                    \
    return from_lane<typename Shuffled<T>::type>(value, source(operand, width));                                \
  }
HIPEXT_SHUFFLE(shfl, int, lane_at)
HIPEXT_SHUFFLE(shfl_up, unsigned, lane_up)
HIPEXT_SHUFFLE(shfl_down, unsigned, lane_down)
HIPEXT_SHUFFLE(shfl_xor, int, lane_xor)
#undef HIPEXT_SHUFFLE

// In `result`, `lanes` are those that the mask names.
#define HIPEXT_VOTE(name, Result, result)                                          \
  template <class Mask, HIPEXT_RANKS_LAST>                                         \
  HIPEXT_DEVICE Result __hipext_##name##_sync(Mask mask, int predicate, None...) { \
    using namespace hipext::compat;                                                \
    const LaneMask lanes = lanes_of(mask);                                         \
    return result;                                                                 \
  }                                                                                \
  template <class Mask = hipext::compat::LaneMask>                                 \
  HIPEXT_DEVICE Result __hipext_##name(int predicate) {                            \
    using namespace hipext::compat;                                                \
    const LaneMask lanes = ~LaneMask{0};                                           \
    return result;                                                                 \
  }
HIPEXT_VOTE(ballot, hipext::compat::MaskLike<Mask>, ballot(predicate) & lanes)
HIPEXT_VOTE(any, int, (ballot(predicate) & lanes) != 0)
HIPEXT_VOTE(all, int, (ballot(!predicate) & lanes) == 0)
HIPEXT_VOTE(uni, int, match_all(lanes, predicate != 0))
#undef HIPEXT_VOTE

template <class Mask, class T, HIPEXT_RANKS_LAST>
HIPEXT_DEVICE hipext::compat::MaskLike<Mask> __hipext_match_any_sync(Mask mask, T value, None...) {
  return hipext::compat::match_any(hipext::compat::lanes_of(mask), +value);
}

template <class Mask, class T, HIPEXT_RANKS_LAST>
HIPEXT_DEVICE hipext::compat::MaskLike<Mask> __hipext_match_all_sync(Mask mask, T value, int* same, None...) {
  using namespace hipext::compat;
  const LaneMask lanes = lanes_of(mask) & ballot(true);
  return (*same = match_all(lanes, +value)) ? lanes : 0;
}

#define HIPEXT_REDUCTION(name, result)                                                \
  template <class Mask, class T, HIPEXT_RANKS_LAST>                                   \
  HIPEXT_DEVICE auto __hipext_reduce_##name##_sync(Mask mask, T value, None...) {     \
    using Number = typename hipext::compat::Shuffled<T>::type;                        \
    return hipext::compat::reduce<Number>(hipext::compat::lanes_of(mask), value,      \
                                          [](Number a, Number b) { return result; }); \
  }
HIPEXT_REDUCTION(add, a + b)
HIPEXT_REDUCTION(min, b < a ? b : a)
HIPEXT_REDUCTION(max, b > a ? b : a)
HIPEXT_REDUCTION(and, a& b)
HIPEXT_REDUCTION(or, a | b)
HIPEXT_REDUCTION(xor, a ^ b)
#undef HIPEXT_REDUCTION

// A whole wave in step is right for any mask.
template <class = void>
HIPEXT_DEVICE void __hipext_syncwarp(unsigned long long = 0) {
  hipext::compat::sync_warp();
}

#define HIPEXT_LANE_FACT(name, Result, result) \
  template <class = void>                      \
  HIPEXT_DEVICE Result __hipext_##name() {     \
    using namespace hipext::compat;            \
    return result;                             \
  }
HIPEXT_LANE_FACT(activemask, hipext::compat::LaneMask, ballot(true))
HIPEXT_LANE_FACT(lane_id, unsigned, lane_in_warp())
HIPEXT_LANE_FACT(lanemask_lt, hipext::compat::LaneMask, lanes_below())
HIPEXT_LANE_FACT(lanemask_le, hipext::compat::LaneMask, lanes_below() << 1 | 1)
HIPEXT_LANE_FACT(lanemask_eq, hipext::compat::LaneMask, lanes_below() + 1)
HIPEXT_LANE_FACT(lanemask_ge, hipext::compat::LaneMask, ~lanes_below())
HIPEXT_LANE_FACT(lanemask_gt, hipext::compat::LaneMask, ~lanes_below() << 1)
HIPEXT_LANE_FACT(warp_id, unsigned, ((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x) / warp_size())
#undef HIPEXT_LANE_FACT
