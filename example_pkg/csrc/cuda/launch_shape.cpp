#include "launch_shape.h"

#include <cuda_runtime_api.h>

swiglu::LaunchShape swiglu::launch_shape(int device) {
  constexpr int threads = 256;
  int multiprocessors = 1, resident_threads = threads;
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device);
  cudaDeviceGetAttribute(&resident_threads, cudaDevAttrMaxThreadsPerMultiProcessor, device);
  return {multiprocessors * (resident_threads / threads), threads};
}
