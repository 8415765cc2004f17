// Overloads of the runtime's functions that only CUDA has, and its small device functions.
#pragma once

#include <hipext/compat/base.h>

#include <cassert>  // nvcc brings it.

#ifndef __grid_constant__
#define __grid_constant__
#endif

// A limit on NVIDIA's registers changes no result, and nor does the most blocks of a cluster, in a launch without one.
#ifndef __maxnreg__
#define __maxnreg__(...)
#endif
#if defined(launch_bounds_impl0) && defined(launch_bounds_impl1)
#define HIPEXT_THREE_BOUNDS(threads, blocks, in_a_cluster) launch_bounds_impl1(threads, blocks)
#define HIPEXT_FOURTH(first, second, third, fourth, ...) fourth
#undef __launch_bounds__
#define __launch_bounds__(...) \
  HIPEXT_FOURTH(__VA_ARGS__, HIPEXT_THREE_BOUNDS, launch_bounds_impl1, launch_bounds_impl0, )(__VA_ARGS__)
#endif

// CUDA's take a kernel as it is, and HIP's want a `const void*`.
template <class... Parameters>
hipError_t hipFuncSetAttribute(void (*kernel)(Parameters...), hipFuncAttribute attribute, int value) {
  return hipFuncSetAttribute(reinterpret_cast<const void*>(kernel), attribute, value);
}

template <class... Parameters>
hipError_t hipFuncGetAttributes(hipFuncAttributes* attributes, void (*kernel)(Parameters...)) {
  return hipFuncGetAttributes(attributes, reinterpret_cast<const void*>(kernel));
}

template <class... Parameters>
hipError_t hipFuncSetCacheConfig(void (*kernel)(Parameters...), hipFuncCache_t config) {
  return hipFuncSetCacheConfig(reinterpret_cast<const void*>(kernel), config);
}

template <class... Parameters>
hipError_t hipFuncSetSharedMemConfig(void (*kernel)(Parameters...), hipSharedMemConfig config) {
  return hipFuncSetSharedMemConfig(reinterpret_cast<const void*>(kernel), config);
}

template <class... Parameters>
hipError_t hipLaunchKernel(void (*kernel)(Parameters...), dim3 blocks, dim3 threads, void** arguments,
                           size_t shared_bytes = 0, hipStream_t stream = nullptr) {
  return hipLaunchKernel(reinterpret_cast<const void*>(kernel), blocks, threads, arguments, shared_bytes, stream);
}

template <class = void>
hipError_t hipEventCreate(hipEvent_t* event, unsigned flags) {
  return hipEventCreateWithFlags(event, flags);
}

template <class T>
hipError_t hipHostGetDevicePointer(T** on_the_device, void* on_the_host, unsigned flags) {
  return hipHostGetDevicePointer(reinterpret_cast<void**>(on_the_device), on_the_host, flags);
}

template <class = void>
hipError_t hipMalloc3DArray(hipArray_t* array, const hipChannelFormatDesc* format, hipExtent extent) {
  return hipMalloc3DArray(array, format, extent, 0);
}

template <class = void>
[[noreturn]] HIPEXT_DEVICE void __trap() {
  __builtin_trap();
}

// CUDA promises between none and twice the time. One `s_sleep 1` is 64 cycles.
template <class = void>
HIPEXT_DEVICE void __nanosleep(unsigned nanoseconds) {
  constexpr unsigned longest = 1000000;
  for (unsigned left = (nanoseconds < longest ? nanoseconds : longest) / 64; left; --left) __builtin_amdgcn_s_sleep(1);
}
