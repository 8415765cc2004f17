// What a kernel launch needs from torch, on both vendors, without any of torch's headers.
#pragma once

#if defined(__HIP__)
#include <hip/hip_runtime.h>
#elif defined(__HIP_PLATFORM_AMD__)
#include <hip/hip_runtime_api.h>
#else
#include <cuda_runtime_api.h>
#endif

#include <cstdint>
#include <set>
#include <stdexcept>
#include <string>
#include <utility>

// Part of torch's stable ABI. ROCm's torch exports it under the same name.
extern "C" int32_t aoti_torch_get_current_cuda_stream(int32_t device_index, void** ret_stream);

namespace hipext {

#if defined(__HIP_PLATFORM_AMD__)
using Stream = hipStream_t;
#else
using Stream = cudaStream_t;
#endif

// torch's current stream on that device.
inline Stream current_stream(int32_t device) {
  void* stream = nullptr;
  if (aoti_torch_get_current_cuda_stream(device, &stream) != 0) {
    throw std::runtime_error("torch has no stream for device " + std::to_string(device));
  }
  return static_cast<Stream>(stream);
}

// Call after a launch. Python sees a failure as a RuntimeError.
inline void check_launch(const char* kernel) {
#if defined(__HIP_PLATFORM_AMD__)
  const auto status = hipGetLastError();
  const char* reason = status == hipSuccess ? nullptr : hipGetErrorString(status);
#else
  const auto status = cudaGetLastError();
  const char* reason = status == cudaSuccess ? nullptr : cudaGetErrorString(status);
#endif
  if (reason) throw std::runtime_error(std::string("launching ") + kernel + " failed: " + reason);
}

// What a launch is sized by.
struct DeviceLimits {
  int wave_size;
  int multiprocessors;
  int shared_bytes;  // The most that one block may ask for.
};

inline DeviceLimits device_limits(int32_t device) {
  DeviceLimits limits{};
#if defined(__HIP_PLATFORM_AMD__)
  const bool failed = hipDeviceGetAttribute(&limits.wave_size, hipDeviceAttributeWarpSize, device) ||
                      hipDeviceGetAttribute(&limits.multiprocessors, hipDeviceAttributeMultiprocessorCount, device) ||
                      hipDeviceGetAttribute(&limits.shared_bytes, hipDeviceAttributeMaxSharedMemoryPerBlock, device);
#else
  const bool failed = cudaDeviceGetAttribute(&limits.wave_size, cudaDevAttrWarpSize, device) ||
                      cudaDeviceGetAttribute(&limits.multiprocessors, cudaDevAttrMultiProcessorCount, device) ||
                      cudaDeviceGetAttribute(&limits.shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
#endif
  if (failed) throw std::runtime_error("the limits of device " + std::to_string(device) + " cannot be read");
  return limits;
}

#if defined(__CUDACC__) || defined(__HIP__)
struct LaunchShape {
  dim3 blocks;
  dim3 threads;
  size_t shared_bytes = 0;
};

// The most blocks of so many threads along a grid's x. CUDA counts a grid in blocks, but HIP in threads, with 32 bits.
constexpr uint32_t most_blocks([[maybe_unused]] uint32_t threads) {
#if defined(__HIP__)
  if (threads > 2) return UINT32_MAX / threads;
#endif
  return INT32_MAX;
}

// A checked launch on torch's current stream. `device` must be the current device. An empty grid does nothing.
// It is hidden, or the loader would share its memory between two extensions that launch kernels of one type.
template <class... Parameters, class... Arguments>
__attribute__((visibility("hidden"))) void launch(const char* name, void (*kernel)(Parameters...), int32_t device,
                                                  LaunchShape shape, const Arguments&... arguments) {
  if (!shape.blocks.x || !shape.blocks.y || !shape.blocks.z) return;
#if defined(__HIP__)
  // A count that wrapped would run only a part of the grid.
  if (shape.blocks.x > most_blocks(shape.threads.x) || shape.blocks.y > most_blocks(shape.threads.y) ||
      shape.blocks.z > most_blocks(shape.threads.z)) {
    throw std::runtime_error(std::string("launching ") + name +
                             " failed: HIP allows fewer than 2^32 threads along each dimension of a grid");
  }
  hipLaunchKernelGGL(kernel, shape.blocks, shape.threads, shape.shared_bytes, current_stream(device), arguments...);
#else
  // The device's whole allowance, so that two threads never lower each other's. Asking takes microseconds, and lasts.
  static thread_local std::set<std::pair<decltype(kernel), int32_t>> allowed;
  if (shape.shared_bytes > 48 * 1024 && allowed.emplace(kernel, device).second) {
    cudaFuncAttributes fixed{};
    cudaFuncGetAttributes(&fixed, kernel);
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                         device_limits(device).shared_bytes - static_cast<int>(fixed.sharedSizeBytes));
  }
  const cudaLaunchConfig_t config{shape.blocks, shape.threads, shape.shared_bytes, current_stream(device)};
  cudaLaunchKernelEx(&config, kernel, arguments...);
#endif
  check_launch(name);
}
#endif

}  // namespace hipext
