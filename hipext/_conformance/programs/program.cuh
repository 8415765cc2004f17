// What all the programs share. Each is a kernel that runs as one block of 16 x 15 threads: seven warps and a half.
// Every thread reports the same number of values, one row of the output for each.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

constexpr int kColumns = 16, kLines = 15, kThreads = kColumns * kLines;
constexpr int kMostRows = 1024;

template <class To, class From>
__device__ inline To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

// The same for a thread and a seed on every machine.
__device__ inline uint32_t noise(uint32_t thread, uint32_t seed) {
  uint32_t x = (thread + 1) * 0x9e3779b1u + seed * 0x85ebca77u;
  x = (x ^ x >> 15) * 0x2c1b3c6du;
  return x ^ x >> 13;
}

struct Report {
  uint32_t* values;
  uint32_t* lines;  // For each row, the line of source that wrote it.
  int thread, row;

  __device__ void word(int line, uint32_t value) {
    lines[row] = line;
    values[row++ * kThreads + thread] = value;
  }

  // No vendor promises which NaN a function returns.
  __device__ void put(int line, float value) { word(line, value != value ? 0x7fffffffu : bits_as<uint32_t>(value)); }
  __device__ void put(int line, double value) { put(line, value != value ? ~uint64_t{0} : bits_as<uint64_t>(value)); }
  __device__ void put(int line, __half value) { word(line, plain(value, 0x7c00)); }
  __device__ void put(int line, __nv_bfloat16 value) { word(line, plain(value, 0x7f80)); }
  __device__ void put(int line, __half2 value) { word(line, plain_pair(value, 0x7c00)); }
  __device__ void put(int line, __nv_bfloat162 value) { word(line, plain_pair(value, 0x7f80)); }

  template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
  __device__ void put(int line, T value) {
    word(line, uint32_t(value));
    if constexpr (sizeof(T) == 8) word(line, uint32_t(uint64_t(value) >> 32));
  }

  template <class T>
  __device__ static uint32_t plain(T value, uint32_t infinity) {
    const uint32_t bits = bits_as<uint16_t>(value);
    return (bits & 0x7fff) > infinity ? 0x7fff : bits;
  }

  template <class T>
  __device__ static uint32_t plain_pair(T value, uint32_t infinity) {
    const uint32_t bits = bits_as<uint32_t>(value);
    return plain(uint16_t(bits), infinity) | plain(uint16_t(bits >> 16), infinity) << 16;
  }
};

#define PUT(...) report.put(__LINE__, __VA_ARGS__)

// Fills `memory` with the values, the lines and the scratch. Gives the runtime's complaint, if it has one.
inline const char* run_on_the_gpu(void (*program)(uint32_t*, uint32_t*, uint32_t*), uint32_t* memory) {
  constexpr size_t bytes = (kThreads + 2) * kMostRows * sizeof *memory;
  uint32_t* device;
  cudaError_t error = cudaMalloc(&device, bytes);
  if (error == cudaSuccess) error = cudaMemset(device, 0, bytes);
  if (error != cudaSuccess) return cudaGetErrorString(error);
  program<<<1, dim3(kColumns, kLines)>>>(device, device + kThreads * kMostRows, device + (kThreads + 1) * kMostRows);
  error = cudaGetLastError();
  if (error == cudaSuccess) error = cudaMemcpy(memory, device, bytes, cudaMemcpyDeviceToHost);
  (void)cudaFree(device);
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

// `scratch` is zeroed global memory of kMostRows words.
#define PROGRAM(name)                                                                                                 \
  __device__ __forceinline__ void name##_body(Report& report, int thread, uint32_t* scratch);                         \
  extern "C" __global__ __launch_bounds__(kThreads) void name(uint32_t* values, uint32_t* lines, uint32_t* scratch) { \
    Report report{values, lines, int(threadIdx.y * blockDim.x + threadIdx.x), 0};                                     \
    name##_body(report, report.thread, scratch);                                                                      \
  }                                                                                                                   \
  extern "C" const char* run_##name(uint32_t* memory) { return run_on_the_gpu(name, memory); }                        \
  __device__ __forceinline__ void name##_body(Report& report, int thread, uint32_t* scratch)
