// AMD's 16×16 matrix instructions, D = A·B + C. A's row, and the column of B, C and D, are the lane modulo 16.
#pragma once

#include "hip_bf16.h"

namespace simulator {

#if defined(__gfx90a__)
inline float number(_Float16 value) { return fabsf(value) < 0x1p-14f ? 0 : value; }  // It flushes subnormals.
#else
inline float number(_Float16 value) { return value; }
#endif
inline float number(short bits) { return __bfloat162float({uint16_t(bits)}); }

// `groups` of 16 lanes share the depth. `row_of(i)` places this lane's value i of C and D.
template <class Operand, class Sum, class RowOf>
Sum matrix_product(Operand a, Operand b, Sum c, int groups, RowOf row_of) {
  constexpr int kDepth = sizeof a / 2;
  // Each lane converts its own values, since a CPU takes longer over that than over the products.
  struct Both {
    float a[kDepth], b[kDepth];
  } own;
  for (int k = 0; k < kDepth; ++k) own.a[k] = number(a[k]), own.b[k] = number(b[k]);
  const Slot* lanes = exchange(&own, sizeof own);
  const int lane = threadIdx.x % kLanes;
  if (16 * groups < kLanes && memcmp(lanes[lane], lanes[lane ^ 16], sizeof own))
    fault = "the half-waves' operands differ";
  for (int group = 0; group < groups; ++group) {
    const float* column = reinterpret_cast<const Both*>(lanes[lane % 16 + 16 * group])->b;
    for (unsigned i = 0; i < sizeof c / sizeof c[0]; ++i) {
      const float* row = reinterpret_cast<const Both*>(lanes[row_of(i) + 16 * group])->a;
      float sum = c[i];
      for (int k = 0; k < kDepth; ++k) sum += row[k] * column[k];
      c[i] = sum;
    }
  }
  return c;
}

template <class Operand, class Sum, class... Modifiers>
Sum rows_in_runs(Operand a, Operand b, Sum c, Modifiers...) {
  return matrix_product(a, b, c, kLanes / 16, [](int i) { return 256 / kLanes * (threadIdx.x % kLanes / 16) + i; });
}

template <class Operand, class Sum>
Sum rows_in_turns(Operand a, Operand b, Sum c) {
  return matrix_product(a, b, c, 1, [](int i) { return 2 * i + threadIdx.x % kLanes / 16; });
}

}  // namespace simulator

#define __builtin_amdgcn_mfma_f32_16x16x16f16 simulator::rows_in_runs
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k simulator::rows_in_runs
#define __builtin_amdgcn_mfma_f32_16x16x8bf16 simulator::rows_in_runs
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32 simulator::rows_in_turns
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 simulator::rows_in_turns
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12 simulator::rows_in_runs
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12 simulator::rows_in_runs
