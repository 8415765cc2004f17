// However a source asks about its compiler, its GPU or its warp, the answers fit together.
#include <cinttypes>

#include "program.cuh"

#define IS_AT_LEAST(capability) (__CUDA_ARCH__ >= 10 * capability)
#define HAS_CUDA_11 (CUDART_VERSION >= 11000 && __CUDACC_VER_MAJOR__ >= 11)

#if defined(__CUDACC__)
#define THIS_COMPILER 1
#elif defined(__HIPCC__)
#define THIS_COMPILER 1
#endif

#ifdef __CUDACC__
#define FIRST_OF(thread) (thread)
#else
#define FIRST_OF(thread) 0
#endif

#ifdef __CUDA_ARCH__
#define COUNT_IN(bin) atomicAdd(bin, 1)
#else
#define COUNT_IN(bin) ++*(bin)
#endif

__host__ __device__ inline void count_in(uint32_t* bin) { COUNT_IN(bin); }

#if __CUDA_ARCH__ >= 800
__device__ inline void triple(int& value) { value *= 3; }
#else
__device__ inline void triple(int&) {}
#endif

// The macro's last letter is no start of a raw string.
// clang-format off
inline const char* pointer_format() { return "%" PRIxPTR"(device)"; }
// clang-format on

PROGRAM(profile_branches) {
  int taken = 0, value = thread;
#if IS_AT_LEAST(80)
  taken |= 1;
#endif
#if HAS_CUDA_11
  taken |= 2;
#endif
#if defined(__NVCC__) && defined(__CUDACC_RELAXED_CONSTEXPR__)
  taken |= 4;
#endif
  triple(value);
  PUT(taken), PUT(value), PUT(THIS_COMPILER + FIRST_OF(thread));
  count_in(scratch + thread % 3);
  __syncthreads();
  PUT(scratch[thread % 3]), PUT(__half2int_rn(__float2half(thread + 0.75f)));
}

#define EVERY_LANE 0xffffffffUL
#define SHUFFLE(kind, ...) __shfl_##kind##_sync(__VA_ARGS__)

PROGRAM(profile_warps) {
  const int value = noise(thread, 1) % 1000, plane = thread % 64;
  const uint64_t mask = uint64_t{1} << plane;
  PUT(__shfl_sync(__activemask(), value, 0)), PUT(mask);
  int first = 0, next = 0;
  if (thread < 224) first = __shfl_sync(EVERY_LANE, value, 0), next = SHUFFLE(down, ~0u, value, 20);
  PUT(first), PUT(next);
  for (int column = thread % warpSize; column < 100; column += warpSize) atomicAdd(scratch + thread / warpSize, column);
  __syncthreads();
  PUT(scratch[thread / 32]);
}
