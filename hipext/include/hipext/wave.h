// Lanes that run in step: a warp of 32 on NVIDIA and on RDNA, a wave of 64 on AMD's gfx9. For device files.
#pragma once

#if defined(__HIP__)
#include <hip/hip_runtime.h>
#endif

#if defined(__SPIRV__)
#error "<hipext/wave.h> needs the wave's size at compile time, and amdgcnspirv leaves it open. Name gfx targets."
#endif

namespace hipext {

// One binary may hold code for both sizes, so this is true in device code only. Never size a launch by it, or
// make it a template argument of a kernel.
#if defined(__GFX8__) || defined(__GFX9__)
constexpr int wave_size = 64;
#else
constexpr int wave_size = 32;  // hipext: ignore[lane-32]
#endif

// Every lane of the wave must take part in the calls below.

template <class T>
__device__ inline T shuffle(T value, int lane) {
#if defined(__HIP__)
  return __shfl(value, lane, wave_size);
#else
  return __shfl_sync(0xffffffffu, value, lane);
#endif
}

template <class T>
__device__ inline T shuffle_xor(T value, int lane_bits) {
#if defined(__HIP__)
  return __shfl_xor(value, lane_bits, wave_size);
#else
  return __shfl_xor_sync(0xffffffffu, value, lane_bits);
#endif
}

// Lets the lanes read what other lanes of the wave wrote to shared memory.
__device__ inline void wave_sync() {
#if defined(__HIP__)
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
#else
  __syncwarp();
#endif
}

// Every lane gets the result.
template <class T, class Combine>
__device__ inline T wave_reduce(T value, Combine combine) {
#pragma unroll
  for (int step = wave_size / 2; step > 0; step /= 2) value = combine(value, shuffle_xor(value, step));
  return value;
}

template <class T>
__device__ inline T wave_sum(T value) {
  return wave_reduce(value, [](T a, T b) { return a + b; });
}

}  // namespace hipext
