#include <cuda_fp16.h>

__global__ void add(__half* x) { x[0] = x[0] + x[1]; }
