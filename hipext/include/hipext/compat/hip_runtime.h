// HIP's runtime header. What it declares otherwise than CUDA gets another name, and is declared again.
#pragma once

#include <hip/hip_runtime_api.h>  // First, since its structures have members named `blockDim` and `gridDim`.
#include <hipext/compat/base.h>

#define threadIdx __hipext_hip_threadIdx
#define blockIdx __hipext_hip_blockIdx
#define blockDim __hipext_hip_blockDim
#define gridDim __hipext_hip_gridDim
#define atomicAdd __hipext_hip_atomicAdd
#define atomicSub __hipext_hip_atomicSub
#define atomicMin __hipext_hip_atomicMin
#define atomicMax __hipext_hip_atomicMax
#define atomicAnd __hipext_hip_atomicAnd
#define atomicOr __hipext_hip_atomicOr
#define atomicXor __hipext_hip_atomicXor
#define atomicExch __hipext_hip_atomicExch
#define atomicCAS __hipext_hip_atomicCAS
#include <hip/hip_runtime.h>
#undef threadIdx
#undef blockIdx
#undef blockDim
#undef gridDim
#undef atomicAdd
#undef atomicSub
#undef atomicMin
#undef atomicMax
#undef atomicAnd
#undef atomicOr
#undef atomicXor
#undef atomicExch
#undef atomicCAS

namespace hipext::compat {

// HIP's becomes only a `dim3`.
template <class OfHip>
struct Index : OfHip {
  HIPEXT_DEVICE operator uint3() const { return uint3(this->x, this->y, this->z); }
};

// An argument reaches this by a conversion, so any overload of the project's that takes it is the better match.
template <class T>
struct LastResort {
  T value;
  template <class From, std::enable_if_t<std::is_convertible_v<From, T>, int> = 0>
  HIPEXT_DEVICE LastResort(From&& from) : value(static_cast<From&&>(from)) {}
};

}  // namespace hipext::compat

#define HIPEXT_INDEX(name) \
  extern const __device__ __attribute__((weak)) hipext::compat::Index<std::decay_t<decltype(__hipext_hip_##name)>> name;
HIPEXT_INDEX(threadIdx)
HIPEXT_INDEX(blockIdx)
HIPEXT_INDEX(blockDim)
HIPEXT_INDEX(gridDim)
#undef HIPEXT_INDEX

// Warps sum with `if (leader) *p = 0; atomicAdd(p, x); if (leader) use(*p);`. LLVM would copy the atomic into both
// branches, and the leader would read its own term alone. It never copies a barrier, and this one is no instruction.
#if defined(HIPEXT_PROFILE)
#define HIPEXT_IN_STEP __builtin_amdgcn_wave_barrier()
#else
#define HIPEXT_IN_STEP (void)0
#endif

// CUDA's atomics are plain functions. HIP's others, such as `atomicMax` on a `float`, are what packages write
// themselves.
#define HIPEXT_ATOMIC_ON(name, T) \
  HIPEXT_DEVICE T name(T* address, T value) { return HIPEXT_IN_STEP, __hipext_hip_##name(address, value); }
#define HIPEXT_ATOMIC(name)                                                                              \
  HIPEXT_ATOMIC_ON(name, int)                                                                            \
  HIPEXT_ATOMIC_ON(name, unsigned)                                                                       \
  template <class T>                                                                                     \
  HIPEXT_DEVICE auto name(T* address, hipext::compat::NotDeduced<hipext::compat::LastResort<T>> operand) \
      -> decltype(__hipext_hip_##name(address, operand.value)) {                                         \
    return __hipext_hip_##name(address, operand.value);                                                  \
  }
#define HIPEXT_WIDE_ATOMIC(name) HIPEXT_ATOMIC(name) HIPEXT_ATOMIC_ON(name, unsigned long long)
#define HIPEXT_BITWISE_ATOMIC(name)                                               \
  HIPEXT_WIDE_ATOMIC(name)                                                        \
  template <class = void>                                                         \
  HIPEXT_DEVICE long long name(long long* address, long long value) {             \
    return name(reinterpret_cast<unsigned long long*>(address), uint64_t(value)); \
  }
HIPEXT_ATOMIC(atomicSub)
HIPEXT_WIDE_ATOMIC(atomicAdd)
HIPEXT_ATOMIC_ON(atomicAdd, float)
HIPEXT_ATOMIC_ON(atomicAdd, double)
HIPEXT_WIDE_ATOMIC(atomicExch)
HIPEXT_ATOMIC_ON(atomicExch, float)
HIPEXT_WIDE_ATOMIC(atomicMin)
HIPEXT_ATOMIC_ON(atomicMin, long long)
HIPEXT_WIDE_ATOMIC(atomicMax)
HIPEXT_ATOMIC_ON(atomicMax, long long)
HIPEXT_BITWISE_ATOMIC(atomicAnd)
HIPEXT_BITWISE_ATOMIC(atomicOr)
HIPEXT_BITWISE_ATOMIC(atomicXor)
#undef HIPEXT_BITWISE_ATOMIC
#undef HIPEXT_WIDE_ATOMIC
#undef HIPEXT_ATOMIC
#undef HIPEXT_ATOMIC_ON
#undef HIPEXT_IN_STEP

#define HIPEXT_COMPARE_AND_SWAP(T)                             \
  HIPEXT_DEVICE T atomicCAS(T* address, T expected, T value) { \
    return __hipext_hip_atomicCAS(address, expected, value);   \
  }
HIPEXT_COMPARE_AND_SWAP(int)
HIPEXT_COMPARE_AND_SWAP(unsigned)
HIPEXT_COMPARE_AND_SWAP(unsigned long long)
#undef HIPEXT_COMPARE_AND_SWAP

template <class T, class Operand = hipext::compat::LastResort<T>>
HIPEXT_DEVICE auto atomicCAS(T* address, hipext::compat::NotDeduced<Operand> expected,
                             hipext::compat::NotDeduced<Operand> next)
    -> decltype(__hipext_hip_atomicCAS(address, expected.value, next.value)) {
  return __hipext_hip_atomicCAS(address, expected.value, next.value);
}
