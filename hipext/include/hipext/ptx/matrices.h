// The instructions of the tensor cores. `products.h` has the layout of their registers.
#pragma once

#include <hipext/ptx/matrix_cores.h>
#include <hipext/ptx/memory.h>

namespace hipext::ptx {

// Lane 4g + t gets row g's elements 2t and 2t + 1 of the transposed matrix.
HIPEXT_PTX_IF(has_cuda_warps, "movmatrix", "sync aligned m8n8 trans", "b16", "vv") {
  const uint32_t g = lane() / 4, first = lane() % 4 * 8 + g / 2;
  v.set(__builtin_amdgcn_perm(from_warp(v.get(1), first + 4), from_warp(v.get(1), first),
                              g % 2 ? 0x07060302 : 0x05040100));
}

// Lane 8m + r has the address of row r of matrix m.
HIPEXT_PTX_IF(has_cuda_warps, "ldmatrix", "sync aligned m8n8 x1|x2|x4 trans? " HIPEXT_PTX_SHARED_SPACE "?", "b16",
              "va|2a|4a") {
  typedef uint32_t Pair __attribute__((may_alias));
  typedef uint16_t Element __attribute__((may_alias));
  constexpr int count = I::op.result_count;
  const uint32_t own = is_in_shared<I> ? v.get(count) : shared_address(v.get<void*>(count));
  const uint32_t g = lane() / 4, t = lane() % 4;
  compat::sync_warp();  // Other lanes may have written the rows.
#pragma unroll
  for (int m = 0; m < count; ++m) {
    if constexpr (I::op.has("trans")) {
      const auto element = [&](uint32_t row) { return *shared_pointer<Element>(from_warp(own, 8 * m + row) + 2 * g); };
      v.set(Vector<uint16_t, 2>{element(2 * t), element(2 * t + 1)}, m);
    } else {
      v.set(*shared_pointer<Pair>(from_warp(own, 8 * m + g) + 4 * t), m);
    }
  }
}

// The elements of A or B. Bytes are named by a word with their sign.
template <class I, int index>
using FactorOf =
    std::conditional_t<I::op.types[index] == "tf32", Tf32,
                       std::conditional_t<I::op.types[index] == "s8", int32_t,
                                          std::conditional_t<I::op.types[index] == "u8", uint32_t, TypeOf<I, index>>>>;

template <class I, class T>
HIPEXT_DEVICE void multiply_and_add(Values v) {
  using Sum = std::conditional_t<std::is_integral_v<T>, int, float>;
  constexpr int sums = I::op.result_count, halves = I::op.shape[2] == '2' ? 2 : 1;
  constexpr int first_b = I::op.value_count - sums - halves, first_c = first_b + halves;
  constexpr bool saturates = I::op.has("satfinite"), is_packed = sizeof(T) == 2;
  Words a = {}, b = {};
  Sums<Sum> c = {};
  for (int index = 0; index < first_b - sums; ++index) a[index] = v.get(sums + index);
  for (int index = 0; index < halves; ++index) b[index] = v.get(first_b + index);
  for (int index = 0; index < (is_packed ? 4 : sums); ++index) {
    c[index] = is_packed ? Sum(v.get<Halves>(first_c + index / 2)[index % 2]) : v.get<Sum>(first_c + index);
  }
  Sums<Sum> d = matrix_product<FactorOf<I, 1>, FactorOf<I, 2>, halves, Sum>(a, b, saturates ? Sums<Sum>{} : c);
  if constexpr (saturates) {
    // One at a time: LLVM 18's back end never finishes where two products add the same vector, with constants in it.
    for (int index = 0; index < sums; ++index) d[index] = __builtin_elementwise_add_sat(Sum(d[index]), Sum(c[index]));
  }
  for (int index = 0; index < sums; ++index) {
    if constexpr (is_packed) {
      v.set(Halves{_Float16(d[2 * index]), _Float16(d[2 * index + 1])}, index);
    } else {
      v.set(Sum(d[index]), index);
    }
  }
}

#define HIPEXT_PTX_MMA(modifiers, types, shape) \
  HIPEXT_PTX_IF(has_cuda_warps, "mma", "sync aligned row col " modifiers, types, shape) { multiply_and_add<I, T>(v); }
HIPEXT_PTX_MMA("m16n8k16", "f32 f16|bf16 f16|bf16 f32", "4424")
HIPEXT_PTX_MMA("m16n8k8", "f32 f16|bf16 f16|bf16 f32", "42v4")
HIPEXT_PTX_MMA("m16n8k16", "f16 f16 f16 f16", "2422")
HIPEXT_PTX_MMA("m16n8k8", "f16 f16 f16 f16", "22v2")
HIPEXT_PTX_MMA("m16n8k8", "f32 tf32 tf32 f32", "4424")
HIPEXT_PTX_MMA("m16n8k4", "f32 tf32 tf32 f32", "42v4")
HIPEXT_PTX_MMA("m16n8k32 satfinite?", "s32 s8|u8 s8|u8 s32", "4424")
HIPEXT_PTX_MMA("m16n8k16 satfinite?", "s32 s8|u8 s8|u8 s32", "42v4")
HIPEXT_PTX_MMA("m8n8k16 satfinite?", "s32 s8|u8 s8|u8 s32", "2vv2")
#undef HIPEXT_PTX_MMA

}  // namespace hipext::ptx
