#include "kernel.cuh"

__global__ void scale(float* x) { *x *= kScale; }

void launch(float* x, cudaStream_t stream) { scale<<<1, 1, 0, stream>>>(x); }
