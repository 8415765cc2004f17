#pragma once

#include <hipext/launch.h>

#include "launch_shape.h"
#include "swiglu.h"

namespace swiglu {

template <class Body>
__global__ void for_each_element(int64_t count, Body body) {
  const int64_t stride = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += stride) body(i);
}

template <class Body>
void launch(int device, int64_t count, Body body) {
  const LaunchShape shape = launch_shape(device);
  for_each_element<<<shape.blocks, shape.threads, 0, hipext::current_stream(device)>>>(count, body);
  hipext::check_launch("swiglu");
}

}  // namespace swiglu
