#include <cuda_runtime.h>

__global__ void scale(float* x) { *x *= FACTOR; }
