// A HIP runtime that runs no kernel. It describes a gfx942, and refuses the launches that HIP's own refuses there: more
// than 2^32 - 1 threads along an axis, more than 1,024 in a block, and more than 64 KB of shared memory.
#include <hip/hip_runtime_api.h>

namespace {

struct {
  dim3 blocks, threads;
  size_t shared_bytes;
  hipStream_t stream;
} pushed;
hipError_t last_error = hipSuccess;
int launches = 0;

}  // namespace

extern "C" {

int launches_so_far() { return launches; }

hipError_t __hipPushCallConfiguration(dim3 blocks, dim3 threads, size_t shared_bytes, hipStream_t stream) {
  pushed = {blocks, threads, shared_bytes, stream};
  return hipSuccess;
}

hipError_t __hipPopCallConfiguration(dim3* blocks, dim3* threads, size_t* shared_bytes, hipStream_t* stream) {
  *blocks = pushed.blocks, *threads = pushed.threads, *shared_bytes = pushed.shared_bytes, *stream = pushed.stream;
  return hipSuccess;
}

hipError_t hipLaunchKernel(const void*, dim3 blocks, dim3 threads, void**, size_t shared_bytes, hipStream_t) {
  const size_t count = size_t{threads.x} * threads.y * threads.z, along_x = size_t{blocks.x} * threads.x;
  if (!count || count > 1024 || !along_x || along_x >> 32) return last_error = hipErrorInvalidConfiguration;
  if (shared_bytes > 65536) return last_error = hipErrorInvalidValue;
  ++launches;
  return hipSuccess;
}

hipError_t hipFuncSetAttribute(const void*, hipFuncAttribute, int bytes) {
  return bytes > 65536 ? last_error = hipErrorInvalidValue : hipSuccess;
}

hipError_t hipGetLastError() {
  const hipError_t error = last_error;
  last_error = hipSuccess;
  return error;
}

hipError_t hipGetDevice(int* device) { return *device = 0, hipSuccess; }

hipError_t hipGetDeviceProperties(hipDeviceProp_t* device, int) {
  *device = {};
  device->major = 9, device->minor = 4, device->warpSize = 64;
  device->multiProcessorCount = 304, device->sharedMemPerBlock = 65536;
  return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int) {
  switch (attribute) {
    case hipDeviceAttributeComputeCapabilityMajor:
      return *value = 9, hipSuccess;
    case hipDeviceAttributeComputeCapabilityMinor:
      return *value = 4, hipSuccess;
    case hipDeviceAttributeWarpSize:
      return *value = 64, hipSuccess;
    case hipDeviceAttributeMaxSharedMemoryPerBlock:
      return *value = 65536, hipSuccess;
    default:
      return last_error = hipErrorInvalidValue;
  }
}

hipError_t hipFuncGetAttributes(hipFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->maxThreadsPerBlock = 1024;
  return hipSuccess;
}

}  // extern "C"

// torch's, which keeps one copy of the properties.
namespace at::cuda {

hipDeviceProp_t* getCurrentDeviceProperties() {
  static hipDeviceProp_t device;
  static const hipError_t once = hipGetDeviceProperties(&device, 0);
  return once == hipSuccess ? &device : nullptr;
}

int warp_size() { return getCurrentDeviceProperties()->warpSize; }

}  // namespace at::cuda
