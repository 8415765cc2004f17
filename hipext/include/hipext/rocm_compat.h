// CUDA names that HIP lacks, where the meaning is the same. hipext puts this before every ROCm device file.
// Define HIPEXT_NO_COMPAT to leave the names out.
//
// The functions are templates, so that a real one from HIP or from the project wins over them.
#pragma once

#include <hip/hip_runtime.h>

#ifndef HIPEXT_NO_COMPAT

struct __hip_bfloat16;
struct __hip_bfloat162;
typedef __hip_bfloat16 nv_bfloat16;
typedef __hip_bfloat162 nv_bfloat162;

#ifndef __grid_constant__
#define __grid_constant__
#endif

// HIP's conversion from float rounds to nearest even, which is what `_rn` asks for.
template <class Bf16 = __hip_bfloat16>
__host__ __device__ inline Bf16 __float2bfloat16_rn(float value) {
  return Bf16(value);
}

template <class Pair = __hip_bfloat162, class Bf16 = __hip_bfloat16>
__host__ __device__ inline Pair __floats2bfloat162_rn(float low, float high) {
  return Pair(Bf16(low), Bf16(high));
}

template <class Pair = __hip_bfloat162, class Bf16 = __hip_bfloat16>
__host__ __device__ inline Pair __float2bfloat162_rn(float value) {
  return Pair(Bf16(value), Bf16(value));
}

template <class = void>
[[noreturn]] __device__ inline void __trap() {
  __builtin_trap();
}

// Loads and stores with a hint for the cache. `__ldcg` and `__stcg` are absent on purpose: code relies on them
// to bypass a cache that other blocks cannot see. The empty pack ranks these below a project's own templates.
#define HIPEXT_HINTED_LOAD(name)                        \
  template <class T, class... None>                     \
  __device__ inline T name(const T* address, None...) { \
    return *address;                                    \
  }
HIPEXT_HINTED_LOAD(__ldca)
HIPEXT_HINTED_LOAD(__ldcs)
HIPEXT_HINTED_LOAD(__ldlu)
#undef HIPEXT_HINTED_LOAD

template <class T, class Value, class... None>
__device__ inline void __stcs(T* address, Value value, None...) {
  *address = value;
}

template <class T, class Value, class... None>
__device__ inline void __stwb(T* address, Value value, None...) {
  *address = value;
}

#endif  // HIPEXT_NO_COMPAT
