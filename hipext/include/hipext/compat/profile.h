// What the `cuda` dialect hears when it asks about the compiler or the GPU. For that dialect, hipext defines
//   HIPEXT_PROFILE       as `__CUDA_ARCH__` would be,
//   HIPEXT_CUDA_VERSION  as `CUDA_VERSION` would be, with its parts in HIPEXT_CUDA_MAJOR and HIPEXT_CUDA_MINOR.
// Without them, everything here gives the truth.
#pragma once

#include <hip/hip_runtime_api.h>

#if defined(HIPEXT_PROFILE) && defined(__HIP__)
#define __hipext_NVCC__ 1
#define __hipext_CUDACC_VER_MAJOR__ HIPEXT_CUDA_MAJOR
#define __hipext_CUDACC_VER_MINOR__ HIPEXT_CUDA_MINOR
#define __hipext_CUDACC_VER_BUILD__ 0
#define __hipext_CUDACC_RELAXED_CONSTEXPR__ 1
#define __hipext_CUDACC_EXTENDED_LAMBDA__ 1
#define __hipext_CUDA_ARCH_LIST__ HIPEXT_PROFILE
#if defined(__HIP_DEVICE_COMPILE__)
#define __hipext_CUDA_ARCH__ HIPEXT_PROFILE
#else
// `hipext run` reads this name from the binary, to tell the package's Python of the same GPU.
#define HIPEXT_MARK_OF(arch) hipext_profile_##arch
#define HIPEXT_MARK(arch) HIPEXT_MARK_OF(arch)
extern "C" __attribute__((used, visibility("default"))) inline void HIPEXT_MARK(HIPEXT_PROFILE)() {}
#undef HIPEXT_MARK
#undef HIPEXT_MARK_OF
#endif
#endif

#if defined(HIPEXT_PROFILE)
#define HIPEXT_LANES(...) 32
#define HIPEXT_PROPERTIES(...) ::hipext::compat::answered_copy(__VA_ARGS__)
#define HIPEXT_NEEDS_THE_REAL_WAVE \
  _Pragma("GCC error \"this helper of torch's takes a warp for a whole wave, which has 64 lanes on some AMD GPUs\"")

// These are C as well, and static, since another extension in this process may have heard of another GPU.
static inline void hipext_answer(hipDeviceProp_t* device) {
  device->major = HIPEXT_PROFILE / 100;
  device->minor = HIPEXT_PROFILE / 10 % 10;
  device->warpSize = HIPEXT_LANES();
  // Some releases of HIP leave the first at zero, and give the whole GPU's sum for the second.
  if (!device->sharedMemPerBlockOptin) device->sharedMemPerBlockOptin = device->sharedMemPerBlock;
  device->sharedMemPerMultiprocessor = device->maxSharedMemoryPerMultiProcessor;
}

static inline hipError_t __hipext_cudaGetDeviceProperties(hipDeviceProp_t* properties, int device) {
  const hipError_t error = hipGetDeviceProperties(properties, device);
  if (error == hipSuccess) hipext_answer(properties);
  return error;
}

static inline hipError_t __hipext_cudaDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
  const hipError_t error = hipDeviceGetAttribute(value, attribute, device);
  if (error != hipSuccess) return error;
  if (attribute == hipDeviceAttributeComputeCapabilityMajor) *value = HIPEXT_PROFILE / 100;
  if (attribute == hipDeviceAttributeComputeCapabilityMinor) *value = HIPEXT_PROFILE / 10 % 10;
  if (attribute == hipDeviceAttributeWarpSize) *value = HIPEXT_LANES();
  if (attribute == hipDeviceAttributeSharedMemPerBlockOptin && !*value) {
    return hipDeviceGetAttribute(value, hipDeviceAttributeMaxSharedMemoryPerBlock, device);
  }
  return error;
}

static inline hipError_t __hipext_cudaDeviceComputeCapability(int* major, int* minor, int device) {
  const hipError_t error = __hipext_cudaDeviceGetAttribute(major, hipDeviceAttributeComputeCapabilityMajor, device);
  if (error != hipSuccess) return error;
  return __hipext_cudaDeviceGetAttribute(minor, hipDeviceAttributeComputeCapabilityMinor, device);
}

static inline hipError_t __hipext_cudaFuncGetAttributes(struct hipFuncAttributes* attributes, const void* kernel) {
  const hipError_t error = hipFuncGetAttributes(attributes, kernel);
  if (error == hipSuccess) attributes->ptxVersion = attributes->binaryVersion = HIPEXT_PROFILE / 10;
  return error;
}

static inline hipError_t __hipext_cudaRuntimeGetVersion(int* version) {
  if (!version) return hipErrorInvalidValue;
  *version = HIPEXT_CUDA_VERSION;
  return hipSuccess;
}
#define __hipext_cudaDriverGetVersion __hipext_cudaRuntimeGetVersion

#if defined(__cplusplus)
template <class... Parameters>
static hipError_t __hipext_cudaFuncGetAttributes(hipFuncAttributes* attributes, void (*kernel)(Parameters...)) {
  return __hipext_cudaFuncGetAttributes(attributes, reinterpret_cast<const void*>(kernel));
}

namespace hipext::compat {

// torch's own properties keep the truth, since its kernels depend on them. A copy lasts as long as they do.
__attribute__((visibility("hidden"))) inline hipDeviceProp_t* answered_copy(const hipDeviceProp_t* original) {
  struct Copy {
    const hipDeviceProp_t* original;
    hipDeviceProp_t answered;
    Copy* next;
  };
  static Copy* copies = nullptr;
  Copy* const first = __atomic_load_n(&copies, __ATOMIC_ACQUIRE);
  for (Copy* copy = first; copy; copy = copy->next) {
    if (copy->original == original) return &copy->answered;
  }
  Copy* const copy = new Copy{original, *original, first};
  hipext_answer(&copy->answered);
  while (!__atomic_compare_exchange_n(&copies, &copy->next, copy, false, __ATOMIC_RELEASE, __ATOMIC_ACQUIRE)) {
  }
  return &copy->answered;
}

}  // namespace hipext::compat
#endif

#else
#define HIPEXT_LANES(...) __VA_ARGS__
#define HIPEXT_PROPERTIES(...) __VA_ARGS__
#define HIPEXT_NEEDS_THE_REAL_WAVE
#define __hipext_cudaGetDeviceProperties hipGetDeviceProperties
#define __hipext_cudaDeviceGetAttribute hipDeviceGetAttribute
#define __hipext_cudaDeviceComputeCapability hipDeviceComputeCapability
#define __hipext_cudaFuncGetAttributes hipFuncGetAttributes
#define __hipext_cudaRuntimeGetVersion hipRuntimeGetVersion
#define __hipext_cudaDriverGetVersion hipDriverGetVersion
#endif
