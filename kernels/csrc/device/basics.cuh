// Macros, constants and scalar arithmetic.
#pragma once

#include <hipext/half.h>
#include <hipext/wave.h>

#include <cmath>
#include <cstdint>
#include <type_traits>
#include <utility>

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
// Moves a branch out of the main loop's way.
#define UNLIKELY(condition) __builtin_expect(bool(condition), false)

namespace kernels {

using hipext::bfloat16;
using hipext::float16;
using hipext::from_float;
using hipext::to_float;
using hipext::wave_size;

constexpr float kLog2E = 1.4426950408889634f;

// From 8.0 on, NVIDIA's GPUs have asynchronous copies to shared memory (`cp.async`), and 99 KB of it for a block. All
// others have 64 KB. nvcc's pass for the host sees the values of 8.0.
#if !defined(__HIP__) && (!defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800)
#define HAS_ASYNC_COPY
constexpr bool kIsAmpereOrLater = true;
#else
constexpr bool kIsAmpereOrLater = false;
#endif
constexpr int kSmallSharedBytes = 64 * 1024;
constexpr int kSharedBytes = kIsAmpereOrLater ? 99 * 1024 : kSmallSharedBytes;

template <class A, class B>
__host__ __device__ constexpr auto ceil_div(A count, B step) {
  return (count + step - 1) / step;
}

// The vendors' own `min` and `max` are not constexpr.
template <class T>
__host__ __device__ constexpr T min(T a, T b) {
  return a < b ? a : b;
}

template <class T>
__host__ __device__ constexpr T max(T a, T b) {
  return a < b ? b : a;
}

template <class To, class From>
DEVICE To bit_cast(From from) {
  return __builtin_bit_cast(To, from);
}

// One instruction each, good to about two units in the last place.
DEVICE float fast_exp2(float x) {
#if defined(__HIP__)
  return __builtin_amdgcn_exp2f(x);
#else
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#endif
}

DEVICE float fast_log2(float x) {
#if defined(__HIP__)
  return __builtin_amdgcn_logf(x);
#else
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#endif
}

DEVICE float fast_reciprocal(float x) {
#if defined(__HIP__)
  return __builtin_amdgcn_rcpf(x);
#else
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#endif
}

DEVICE float sigmoid(float x) { return fast_reciprocal(1 + fast_exp2(-kLog2E * x)); }

}  // namespace kernels
