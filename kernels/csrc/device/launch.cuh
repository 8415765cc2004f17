// Launching kernels: grids of any size, dependent launches, and the choice of a kernel by dtype.
#pragma once

#include <hipext/launch.h>

#include <atomic>

#include "array.h"
#include "device/basics.cuh"

namespace kernels {

// A number of blocks, as a grid's dimension. One that would overflow is refused.
inline unsigned grid_size(int64_t count) {
  if (count > INT32_MAX) throw std::runtime_error("the input needs more blocks than a grid has");
  return static_cast<unsigned>(count);
}

// Runs `count` blocks, in several launches if one grid cannot hold them. The kernel's first parameter is what to add to
// `blockIdx.x`.
template <class... Parameters, class... Arguments>
void launch_blocks(const char* name, void (*kernel)(unsigned, Parameters...), int32_t device, int64_t count,
                   unsigned threads, size_t shared_bytes, const Arguments&... arguments) {
  const unsigned total = grid_size(count), max_blocks = hipext::most_blocks(threads);
  for (unsigned first = 0; first < total; first += max_blocks) {
    hipext::launch(name, kernel, device, {min(max_blocks, total - first), threads, shared_bytes}, first, arguments...);
  }
}

#if !defined(__HIP__)
// The target that the device's code for this kernel was compiled for, such as 80. That may be an older GPU's, through
// PTX. The answer is cached for all kernels of one signature, so those must be built for the same targets.
template <class Kernel>
int ptx_version(Kernel* kernel, int32_t device) {
  constexpr int kMaxDevices = 128;  // torch's index of a device has seven bits.
  static std::atomic<int> versions[kMaxDevices];
  if (!versions[device]) {
    cudaFuncAttributes attributes{};
    cudaFuncGetAttributes(&attributes, kernel);
    hipext::check_launch("a kernel");
    versions[device] = attributes.ptxVersion;
  }
  return versions[device];
}
#endif

// As `launch_blocks`, but from NVIDIA's 9.0 on the kernel may start while the one before it still runs (programmatic
// dependent launch). It must call `grid_dependency_wait` before it touches memory.
template <class... Parameters, class... Arguments>
void launch_dependent(const char* name, void (*kernel)(unsigned, Parameters...), int32_t device, int64_t count,
                      unsigned threads, const Arguments&... arguments) {
#if !defined(__HIP__)
  if (count && ptx_version(kernel, device) >= 90) {
    cudaLaunchAttribute overlap{cudaLaunchAttributeProgrammaticStreamSerialization};
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{grid_size(count), threads, 0, hipext::current_stream(device), &overlap, 1};
    cudaLaunchKernelEx(&config, kernel, 0u, arguments...);
    return hipext::check_launch(name);
  }
#endif
  launch_blocks(name, kernel, device, count, threads, 0, arguments...);
}

// Lets a kernel that `launch_dependent` has queued behind this one start.
DEVICE void trigger_dependent_launch() {
#if !defined(__HIP__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Waits until the kernel before this one has finished.
DEVICE void grid_dependency_wait() {
#if !defined(__HIP__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// These call `body` with a value of the C++ type that `dtype` stands for.
template <class Body>
void with_half_type(Dtype dtype, Body body) {
  if (dtype == Dtype::float16) return body(float16());
  if (dtype == Dtype::bfloat16) return body(bfloat16());
  throw std::runtime_error("no kernel has that dtype");
}

template <class Body>
void with_float_type(Dtype dtype, Body body) {
  if (dtype == Dtype::float32) return body(float());
  with_half_type(dtype, body);
}

}  // namespace kernels
