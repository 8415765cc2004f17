// The kernels of kernels.zip. Each needs another part of the replay, or is one that hipext has got wrong.
// After a change, record them again, as README.md says.
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <vector>

// Dynamic shared memory, a grid and a block of three dimensions, and warps of 32 lanes.
template <class Input, class Sum>
__global__ void block_sums(const Input* input, Sum* sums) {
  extern __shared__ unsigned char bytes[];
  Sum* const of_warps = reinterpret_cast<Sum*>(bytes);
  const int threads = blockDim.x * blockDim.y * blockDim.z;
  const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  Sum sum = input[block * threads + thread];
  for (int step = 16; step; step /= 2) sum += __shfl_down_sync(__activemask(), sum, step);
  if (thread % 32 == 0) of_warps[thread / 32] = sum;
  __syncthreads();
  if (thread) return;
  for (int warp = 1; warp < threads / 32; ++warp) sum += of_warps[warp];
  sums[block] = sum;
}

// On a whole wave of 64 lanes, the second warp would get the first one's value.
__global__ void broadcast(const int* input, int* output) {
  output[threadIdx.x] = __shfl_sync(__activemask(), input[threadIdx.x], 0);
}

// Three that C++ leaves undefined, and that nvcc compiles as they are meant.
__global__ void shuffle_of_unset(int* counters, int* output) {
  int first;
  if (threadIdx.x % 32 == 0) first = atomicAdd(counters + threadIdx.x / 32, 32);
  output[threadIdx.x] = __shfl_sync(__activemask(), first, 0) + threadIdx.x % 32;
}

__device__ int store_twice(int* to, int value) { *to = 2 * value; }

__global__ void missing_return(const int* input, int* output) {
  if (input[threadIdx.x] % 2) store_twice(output + threadIdx.x, input[threadIdx.x]);
}

__global__ void type_punning(const int* columns, float* output) {
  __shared__ float row[128];
  const int column = columns[threadIdx.x];  // The thread's own, which no compiler can know.
  row[threadIdx.x] = column + 1;
  reinterpret_cast<unsigned*>(row)[column] ^= 0x80000000u;
  output[threadIdx.x] = row[threadIdx.x];
}

// A structure as an argument, pointers that lie in memory, and variables that the host and the kernel set.
struct Rows {
  char count;
  const float* const* rows;
  float2 scale;
};
__constant__ float weights[3];
__device__ int positives = 5;

__global__ void weigh(short bias, Rows rows, float* output) {
  float sum = bias;
  for (int row = 0; row < rows.count; ++row) sum += weights[row] * fabsf(rows.rows[row][threadIdx.x]);
  output[threadIdx.x] = sum * rows.scale.x + rows.scale.y;
  if (rows.rows[0][threadIdx.x] > 0) atomicAdd(&positives, 1);
}

// One pointer to shared, private or global memory, in a function that is really called.
__device__ __noinline__ int sum_of_four(const int* values, int start) {
  return values[start % 4] + 2 * values[(start + 1) % 4] + (start > 3 ? sum_of_four(values, start / 4) : 0);
}

__global__ void address_spaces(const int* input, int* output) {
  __shared__ int shared[128];
  const int own[4] = {input[threadIdx.x], 7, int(threadIdx.x), -3};
  shared[threadIdx.x] = 3 * input[threadIdx.x];
  __syncthreads();
  const int* const places[] = {shared + threadIdx.x / 4, own, input + 8};
  output[threadIdx.x] = sum_of_four(places[input[threadIdx.x] % 3], threadIdx.x);
}

// Results that no two GPUs need agree on: by the order of atomics, and by a float's last bits.
__global__ void compact(const int* input, int* count, int* output) {
  const int value = input[blockIdx.x * blockDim.x + threadIdx.x];
  if (value % 3 == 0) output[atomicAdd(count, 1)] = value;
}

__global__ void cancel(const float* input, float* output) {
  const float x = input[threadIdx.x] / 1024;
  output[threadIdx.x] = __expf(x) - 1;
}

template <class T>
T* upload(const std::vector<T>& values) {
  T* memory;
  cudaMalloc(&memory, values.size() * sizeof(T));
  cudaMemcpy(memory, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice);
  return memory;
}

template <class T, class Make>
T* filled(int count, Make make) {
  std::vector<T> values;
  for (int index = 0; index < count; ++index) values.push_back(make(index));
  return upload(values);
}

template <class T>
T* unset(int count) {
  T* memory;
  cudaMalloc(&memory, count * sizeof(T));
  return memory;
}

int main() {
  const auto noise = [](int index) { return int(index * 2654435761u >> 22); };
  const auto fraction = [&](int index) { return (noise(index) - 500) / 37.f; };
  const int* const integers = filled<int>(1536, noise);
  const float* const floats = filled<float>(1536, fraction);
  const __half* const halves = filled<__half>(1536, [&](int index) { return __float2half(fraction(index)); });
  const dim3 grid(2, 3, 2), block(8, 4, 4);
  block_sums<<<grid, block, 32>>>(integers, unset<long long>(12));
  block_sums<<<grid, block, 16>>>(floats, unset<float>(12));
  block_sums<<<grid, block, 16>>>(halves, unset<float>(12));
  broadcast<<<1, 128>>>(integers, unset<int>(128));
  shuffle_of_unset<<<1, 128>>>(filled<int>(4, noise), unset<int>(128));
  missing_return<<<1, 128>>>(integers, unset<int>(128));
  type_punning<<<1, 128>>>(filled<int>(128, [](int index) { return index; }), unset<float>(128));
  const float host_weights[] = {0.5f, 2, 0.3f};
  cudaMemcpyToSymbol(weights, host_weights, sizeof host_weights);
  const Rows rows{3, upload<const float*>({floats, floats + 200, filled<float>(128, noise)}), {1.5f, 4}};
  weigh<<<1, 128>>>(9, rows, unset<float>(128));
  address_spaces<<<1, 128>>>(integers, unset<int>(128));
  compact<<<12, 128>>>(integers, upload<int>({0}), unset<int>(1536));
  cancel<<<1, 128>>>(floats, unset<float>(128));
  return cudaDeviceSynchronize();
}
