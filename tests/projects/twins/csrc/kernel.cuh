#pragma once

#include <cuda_runtime.h>

constexpr float kScale = 2;
void launch(float* x, cudaStream_t stream);
