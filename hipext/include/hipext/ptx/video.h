// The video instructions, which compute on parts of words.
//
// ptxas builds the scalar ones from other instructions. With `sat`, `min`, `max`, `shr` or a result in `h1`, many then
// give other values than the manual's. Those forms are left out.
#pragma once

#include <hipext/ptx/bits.h>
#include <hipext/ptx/comparisons.h>
#include <hipext/ptx/integers.h>

namespace hipext::ptx {

#define HIPEXT_PTX_TWO_SIGNS "s32|u32 s32|u32"
#define HIPEXT_PTX_THREE_SIGNS "s32|u32 " HIPEXT_PTX_TWO_SIGNS

constexpr int width_of_part(int selector) { return selector < 0 ? 32 : selector < 4 ? 8 : 16; }

// The first or the second source. The types of the two are the instruction's last.
template <class I, int source>
using SourceType = TypeOf<I, I::op.type_count - 3 + source>;

template <class I, int source>
HIPEXT_DEVICE int64_t selected(Values v) {
  constexpr int selector = I::op.values[source].selector;
  if constexpr (selector < 0) return v.get<SourceType<I, source>>(source);
  return part<SourceType<I, source>, width_of_part(selector)>(v.get(source), selector % 4);
}

template <class I, class T, int width>
HIPEXT_DEVICE int64_t saturated_if_asked(int64_t value) {
  constexpr int64_t least = std::is_signed_v<T> ? -(int64_t{1} << (width - 1)) : 0,
                    most = least + (int64_t{1} << width) - 1;
  if constexpr (I::op.has("sat")) return value < least ? least : value > most ? most : value;
  return value;
}

template <class I>
HIPEXT_DEVICE int64_t video_operation(int64_t a, int64_t b) {
  constexpr Word name = I::op.name;
  if constexpr (name.is_in("vadd|vadd2|vadd4")) return a + b;
  if constexpr (name.is_in("vsub|vsub2|vsub4")) return a - b;
  if constexpr (name.is_in("vabsdiff|vabsdiff2|vabsdiff4")) return a < b ? b - a : a - b;
  if constexpr (name.is_in("vmin|vmin2|vmin4")) return a < b ? a : b;
  if constexpr (name.is_in("vmax|vmax2|vmax4")) return a > b ? a : b;
  if constexpr (name.is_in("vavrg2|vavrg4")) return (a + b + (a + b >= 0)) >> 1;
  if constexpr (name == "vshl") return uint64_t(a) << limited<I>(b);
  if constexpr (name == "vshr") return a >> limited<I>(b);
  return compare<I>(a, b);
}

// Into the part of the last value that the result's selector names.
template <class I>
HIPEXT_DEVICE void merge(Values v, uint32_t result) {
  constexpr int selector = I::op.values[0].selector, width = width_of_part(selector), shift = selector % 4 * width;
  constexpr uint32_t field = ((1u << width) - 1) << shift;
  v.set((v.get(3) & ~field) | (result << shift & field));
}

template <class I>
HIPEXT_DEVICE int64_t scalar_video(Values v) {
  return video_operation<I>(selected<I, 1>(v), selected<I, 2>(v));
}

template <class I>
HIPEXT_DEVICE void set_or_add(Values v, uint32_t result) {
  constexpr bool adds = I::op.value_count == 4;
  v.set(adds ? result + v.get(3) : result);
}

#define HIPEXT_PTX_VIDEO "vadd|vsub|vabsdiff|vmin|vmax"
#define HIPEXT_PTX_SELECTED(first, last) first "vv" last "|" first "sv" last "|" first "vs" last "|" first "ss" last
#define HIPEXT_PTX_WITH_OR_WITHOUT_SUM HIPEXT_PTX_SELECTED("v", "") "|" HIPEXT_PTX_SELECTED("v", "v")

HIPEXT_PTX(HIPEXT_PTX_VIDEO, "add?", HIPEXT_PTX_THREE_SIGNS, HIPEXT_PTX_WITH_OR_WITHOUT_SUM) {
  set_or_add<I>(v, scalar_video<I>(v));
}
HIPEXT_PTX("vset", HIPEXT_PTX_ORDERS " add?", HIPEXT_PTX_TWO_SIGNS, HIPEXT_PTX_WITH_OR_WITHOUT_SUM) {
  set_or_add<I>(v, scalar_video<I>(v));
}
HIPEXT_PTX("vshl|vshr", "clamp|wrap add?", HIPEXT_PTX_TWO_SIGNS " u32", "vvv|vsv|vvvv|vsvv") {
  set_or_add<I>(v, scalar_video<I>(v));
}
HIPEXT_PTX(HIPEXT_PTX_VIDEO, "sat", "s32|u32 s32 s32", HIPEXT_PTX_SELECTED("v", "")) {
  v.set(saturated<T>(scalar_video<I>(v)));
}

HIPEXT_PTX_IF(I::op.values[0].selector != Word::of("h1").index_in(selectors), HIPEXT_PTX_VIDEO, "",
              HIPEXT_PTX_THREE_SIGNS, HIPEXT_PTX_SELECTED("s", "v")) {
  merge<I>(v, scalar_video<I>(v));
}

HIPEXT_PTX_IF(I::op.types[0] == I::op.types[1] && I::op.types[0] == I::op.types[2], "vmin|vmax", "min|max",
              HIPEXT_PTX_THREE_SIGNS, HIPEXT_PTX_SELECTED("v", "v")) {
  constexpr bool is_minimum = I::op.has("min");
  const T result = scalar_video<I>(v);
  v.set((result < v.get<T>(3)) == is_minimum ? result : v.get<T>(3));
}

HIPEXT_PTX("vmad", "po?", HIPEXT_PTX_THREE_SIGNS, HIPEXT_PTX_SELECTED("v", "v")) {
  constexpr bool one_more = I::op.has("po");
  v.set(uint32_t(selected<I, 1>(v)) * uint32_t(selected<I, 2>(v)) + v.get(3) + one_more);
}

// nvdiffrast clamps with this one. The GPU leaves the manual only for a sum of 2^31 or more, which gives the limit.
HIPEXT_PTX("vadd", "sat min", "u32 s32 s32", "vvvv") {
  const int64_t sum = scalar_video<I>(v);
  v.set(sum < 0 ? 0 : sum > INT32_MAX || sum > v.get(3) ? v.get(3) : sum);
}

template <class I, class T>
HIPEXT_DEVICE void simd_video(Values v) {
  constexpr int count = I::op.name.at[I::op.name.size - 1] - '0', width = 32 / count;
  constexpr bool accumulates = I::op.has("add");
  uint32_t result = accumulates ? v.get(3) : 0;
  for (int index = 0; index < count; ++index) {
    const int a = part<SourceType<I, 1>, width>(v.get(1), index), b = part<SourceType<I, 2>, width>(v.get(2), index);
    const uint32_t one = saturated_if_asked<I, T, width>(video_operation<I>(a, b));
    result += accumulates ? one : one % (1 << width) << width * index;
  }
  v.set(result);
}

HIPEXT_PTX("vadd2|vsub2|vavrg2|vabsdiff2|vmin2|vmax2|vadd4|vsub4|vavrg4|vabsdiff4|vmin4|vmax4", "sat|add?",
           HIPEXT_PTX_THREE_SIGNS, "vvvv") {
  simd_video<I, T>(v);
}

HIPEXT_PTX("vset2|vset4", HIPEXT_PTX_ORDERS " add?", HIPEXT_PTX_TWO_SIGNS, "vvvv") { simd_video<I, T>(v); }

}  // namespace hipext::ptx
