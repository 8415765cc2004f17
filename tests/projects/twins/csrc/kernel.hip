// Written by hand, under the name that hipify would give kernel.cu.
__global__ void handwritten_for_amd(float* x) { *x = 3; }
