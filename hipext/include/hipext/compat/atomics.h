// Atomics that HIP lacks. Its own `unsafeAtomicAdd` on halves does nothing in some kinds of memory, so these compare
// and swap.
#pragma once

#include <hipext/compat/half_arithmetic.h>
#include <hipext/compat/hip_runtime.h>

namespace hipext::compat {

// Returns the old value. It compares bits, since a NaN equals nothing.
template <class T, class Update>
HIPEXT_DEVICE T atomic_update(T* address, Update update) {
  using Bits = UnsignedOf<sizeof(T)>;
  Bits* const bits = reinterpret_cast<Bits*>(address);
  Bits old = __hip_atomic_load(bits, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  while (!__hip_atomic_compare_exchange_strong(bits, &old, bit_cast<Bits>(update(bit_cast<T>(old))), __ATOMIC_RELAXED,
                                               __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT)) {
  }
  return bit_cast<T>(old);
}

}  // namespace hipext::compat

#define HIPEXT_ATOMIC_ADD(Type, add)                                                                    \
  template <class T = Type>                                                                             \
  HIPEXT_DEVICE T atomicAdd(Type* address, const Type& value) {                                         \
    return hipext::compat::atomic_update<T>(address, [&](const T& old) { return add<T>(old, value); }); \
  }
HIPEXT_ATOMIC_ADD(__half, __hipext_hadd_rn)
HIPEXT_ATOMIC_ADD(__half2, __hipext_hadd2_rn)
HIPEXT_ATOMIC_ADD(__hip_bfloat16, __hipext_hadd_rn)
HIPEXT_ATOMIC_ADD(__hip_bfloat162, __hipext_hadd2_rn)
#undef HIPEXT_ATOMIC_ADD

// As in CUDA, each element is atomic by itself. Before 9.0 it has none of these, so packages have their own.
template <class = void>
HIPEXT_DEVICE float2 atomicAdd(float2* address, hipext::compat::LastResort<float2> operand) {
  const float2 value = operand.value;
  float* const to = reinterpret_cast<float*>(address);
  return {atomicAdd(to, value.x), atomicAdd(to + 1, value.y)};
}

template <class = void>
HIPEXT_DEVICE float4 atomicAdd(float4* address, hipext::compat::LastResort<float4> operand) {
  const float4 value = operand.value;
  float* const to = reinterpret_cast<float*>(address);
  return {atomicAdd(to, value.x), atomicAdd(to + 1, value.y), atomicAdd(to + 2, value.z), atomicAdd(to + 3, value.w)};
}

template <class = void>
HIPEXT_DEVICE unsigned short atomicCAS(unsigned short* address, unsigned short expected, unsigned short value) {
  __hip_atomic_compare_exchange_strong(address, &expected, value, __ATOMIC_RELAXED, __ATOMIC_RELAXED,
                                       __HIP_MEMORY_SCOPE_AGENT);
  return expected;
}

// What is atomic for the device is so for a block.
#define HIPEXT_BLOCK_ATOMIC(name)                              \
  template <class T, class... Values>                          \
  HIPEXT_DEVICE T name##_block(T* address, Values... values) { \
    return name(address, T(values)...);                        \
  }
HIPEXT_BLOCK_ATOMIC(atomicAdd)
HIPEXT_BLOCK_ATOMIC(atomicSub)
HIPEXT_BLOCK_ATOMIC(atomicMin)
HIPEXT_BLOCK_ATOMIC(atomicMax)
HIPEXT_BLOCK_ATOMIC(atomicAnd)
HIPEXT_BLOCK_ATOMIC(atomicOr)
HIPEXT_BLOCK_ATOMIC(atomicXor)
HIPEXT_BLOCK_ATOMIC(atomicInc)
HIPEXT_BLOCK_ATOMIC(atomicDec)
HIPEXT_BLOCK_ATOMIC(atomicExch)
HIPEXT_BLOCK_ATOMIC(atomicCAS)
#undef HIPEXT_BLOCK_ATOMIC
