// 16-bit floats under one name on both vendors. The conversions work whether or not torch's flags turn the types'
// own operators off. For device files.
#pragma once

#if defined(__HIP__)
#include <hip/hip_bf16.h>
#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>
#else
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#include <cstdint>
#include <type_traits>

namespace hipext {

using float16 = __half;
#if defined(__HIP__)
using bfloat16 = __hip_bfloat16;
#else
using bfloat16 = __nv_bfloat16;
#endif

__device__ inline float to_float(float value) { return value; }
__device__ inline float to_float(float16 value) { return __half2float(value); }
__device__ inline float to_float(bfloat16 value) { return __bfloat162float(value); }

// Rounds to nearest even.
template <class T>
__device__ inline T from_float(float value) {
  if constexpr (std::is_same_v<T, float16>) {
    return __float2half(value);
  } else if constexpr (std::is_same_v<T, bfloat16>) {
    return __float2bfloat16(value);
  } else {
    static_assert(std::is_same_v<T, float>);
    return value;
  }
}

// Two values, rounded to `T`, as they would lie in memory.
template <class T>
__device__ inline uint32_t pack_pair(float first, float second) {
  static_assert(sizeof(T) == 2);
  uint32_t word;
#if !defined(__HIP__) && defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, float16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  }
#else
  const T pair[2] = {from_float<T>(first), from_float<T>(second)};
  memcpy(&word, pair, sizeof word);
#endif
  return word;
}

}  // namespace hipext
