#include <hipext/launch.h>

#include "kernel.h"

__global__ void axpy_kernel(float a, const float* x, const float* y, float* out, int64_t count) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) out[i] = a * x[i] + y[i];
}

void launch_axpy(float a, const float* x, const float* y, float* out, int64_t count, int32_t device) {
  constexpr int threads = 256;
  if (count == 0) return;
  axpy_kernel<<<(count + threads - 1) / threads, threads, 0, hipext::current_stream(device)>>>(a, x, y, out, count);
  hipext::check_launch("axpy");
}
