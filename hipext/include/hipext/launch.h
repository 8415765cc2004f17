// What a kernel launch needs from torch, on both vendors, without any of torch's headers.
#pragma once

#if defined(__HIP_PLATFORM_AMD__)
#include <hip/hip_runtime_api.h>
#else
#include <cuda_runtime_api.h>
#endif

#include <cstdint>
#include <stdexcept>
#include <string>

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

}  // namespace hipext
