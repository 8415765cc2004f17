#include <cuda_bf16.h>

__global__ void halve(__nv_bfloat16* x) { x[threadIdx.x] = __float2bfloat16_rn(__bfloat162float(x[threadIdx.x]) / 2); }

void launch(__nv_bfloat16* x) { halve<<<1, WIDTH>>>(x); }
