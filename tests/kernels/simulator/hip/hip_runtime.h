// As much of HIP as the portable kernels use, for a host compiler. The target's macro chooses the wave size.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>

#define __host__
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ thread_local

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace simulator {

#if defined(__GFX9__)
constexpr int kLanes = 64;
#else
constexpr int kLanes = 32;
#endif
constexpr int kMultiprocessors = 4, kSharedBytes = 64 * 1024, kSlotBytes = 128;

// What the last launch did wrong, or null.
extern const char* fault;
void launch(dim3 blocks, dim3 threads, size_t shared_bytes, const std::function<void()>& kernel);
void block_barrier();
// Waits for the wave, and gives what each of its lanes passed.
using Slot = char[kSlotBytes];
const Slot* exchange(const void* value, size_t bytes);

template <class T>
T read(const Slot& slot) {
  T value;
  memcpy(&value, slot, sizeof value);
  return value;
}

}  // namespace simulator

using hipStream_t = void*;
using hipError_t = const char*;
constexpr hipError_t hipSuccess = nullptr;
enum hipDeviceAttribute_t {
  hipDeviceAttributeWarpSize = simulator::kLanes,
  hipDeviceAttributeMultiprocessorCount = simulator::kMultiprocessors,
  hipDeviceAttributeMaxSharedMemoryPerBlock = simulator::kSharedBytes,
};

inline hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int) {
  *value = attribute;
  return hipSuccess;
}
inline hipError_t hipGetLastError() { return simulator::fault; }
inline const char* hipGetErrorString(hipError_t error) { return error; }

#define hipLaunchKernelGGL(kernel, blocks, threads, shared_bytes, stream, ...) \
  simulator::launch(blocks, threads, shared_bytes, [&] { kernel(__VA_ARGS__); })

inline void __syncthreads() { simulator::block_barrier(); }
inline void __builtin_amdgcn_wave_barrier() { simulator::exchange("", 0); }
inline void __builtin_amdgcn_fence(int, const char*) {}
inline float __builtin_amdgcn_exp2f(float x) { return exp2f(x); }
inline float __builtin_amdgcn_logf(float x) { return log2f(x); }
inline float __builtin_amdgcn_rcpf(float x) { return 1 / x; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline void unsafeAtomicAdd(float* to, float value) { *to += value; }

template <class T>
T __shfl(T value, int lane, int width) {
  const int own = threadIdx.x % simulator::kLanes;
  return simulator::read<T>(simulator::exchange(&value, sizeof value)[own / width * width + (lane & (width - 1))]);
}

template <class T>
T __shfl_xor(T value, int bits, int width) {
  return __shfl(value, threadIdx.x ^ bits, width);
}

inline int __builtin_amdgcn_readfirstlane(int value) { return value; }

inline uint64_t __builtin_amdgcn_ballot_w64(bool condition) {
  const simulator::Slot* lanes = simulator::exchange(&condition, sizeof condition);
  uint64_t mask = 0;
  for (int lane = 0; lane < simulator::kLanes; ++lane) mask |= uint64_t{simulator::read<bool>(lanes[lane])} << lane;
  return mask;
}

// Each byte of `selector` picks one of the eight bytes of `high` and `low`.
inline uint32_t __builtin_amdgcn_perm(uint32_t high, uint32_t low, uint32_t selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    const uint32_t index = selector >> shift & 0xff;
    if (index > 7) simulator::fault = "v_perm's constants are not simulated";
    result |= (bytes >> 8 * index & 0xff) << shift;
  }
  return result;
}

// Each nibble of the two selectors picks a lane of the other row of 16.
inline uint32_t __builtin_amdgcn_permlanex16(uint32_t, uint32_t value, uint32_t low, uint32_t high, bool, bool) {
  if (simulator::kLanes == 64) simulator::fault = "gfx9 has no v_permlanex16";
  const int source = (uint64_t{high} << 32 | low) >> threadIdx.x % 16 * 4 & 15;
  return __shfl(value, (~threadIdx.x & 16) + source, 32);
}

inline uint32_t __builtin_amdgcn_mov_dpp(uint32_t value, int control, int rows, int banks, bool) {
  const bool quad_perm = control <= 0xff, row_share = control >> 4 == 0x15 && simulator::kLanes == 32;
  if (!(quad_perm || row_share) || rows != 0xf || banks != 0xf) simulator::fault = "that DPP mode is not simulated";
  return quad_perm ? __shfl(value, control >> threadIdx.x % 4 * 2, 4) : __shfl(value, control, 16);
}

template <class Pair>
float __builtin_amdgcn_fdot2(Pair a, Pair b, float sum, bool) {
  return sum + float(a[0]) * float(b[0]) + float(a[1]) * float(b[1]);
}

#include "matrix_cores.h"
