// Atomics, loads and stores with a hint for the cache, and asynchronous copies. No sum depends on the threads' order.
#include <cuda_pipeline.h>

#include <array>

#include "program.cuh"

PROGRAM(atomics) {
  // Neighbours in one word must not disturb each other.
  __half* const halves = reinterpret_cast<__half*>(scratch);
  __nv_bfloat16* const brains = reinterpret_cast<__nv_bfloat16*>(scratch + 8);
  __half2* const half_pairs = reinterpret_cast<__half2*>(scratch + 16);
  __nv_bfloat162* const brain_pairs = reinterpret_cast<__nv_bfloat162*>(scratch + 32);
  const int slot = thread % 15;
  atomicAdd(halves + slot, __float2half(thread % 7));
  atomicAdd(brains + slot, __float2bfloat16(thread % 7));
  atomicAdd(half_pairs + slot, __floats2half2_rn(thread % 7, -1));
  atomicAdd(brain_pairs + slot, __floats2bfloat162_rn(thread % 7, -1));
  __syncthreads();
  PUT(halves[slot]), PUT(brains[slot]), PUT(half_pairs[slot]), PUT(brain_pairs[slot]);

  // Each returns what was there, and a NaN does not make it try for ever.
  __shared__ __half own[kThreads];
  own[thread] = thread % 5 ? __float2half(thread * 0.37f) : __ushort_as_half(0x7fff);
  __syncthreads();
  PUT(atomicAdd(own + thread, __float2half(0.1f)));
  __syncthreads();
  PUT(own[thread]);
  unsigned short* const shorts = reinterpret_cast<unsigned short*>(scratch + 64);
  PUT(atomicCAS(shorts + thread, (unsigned short)(thread % 2), (unsigned short)(thread + 1)));
  __syncthreads();
  PUT(shorts[thread]);

  unsigned* const words = scratch + 256 + slot * 16;
  atomicAdd_block(words, thread), atomicSub_block(words + 1, thread), atomicMax_block(words + 2, thread);
  atomicMin_block(reinterpret_cast<int*>(words + 3), -thread), atomicOr_block(words + 4, thread);
  atomicXor_block(words + 5, thread), atomicInc_block(words + 6, 6), atomicDec_block(words + 7, 6);
  atomicExch_block(words + 8, slot), atomicCAS_block(words + 9, 0, slot + 1), atomicAnd_block(words + 10, thread);
  atomicAdd_block(reinterpret_cast<float*>(words + 11), 0.5f);
  atomicAdd(reinterpret_cast<float2*>(words + 12), make_float2(thread, -1));
  atomicAdd(reinterpret_cast<float4*>(words + 12), make_float4(1, 2, 3, thread));
  __syncthreads();
  for (int index = 0; index < 16; ++index) PUT(words[index]);
}

PROGRAM(loads_and_stores) {
  uint4* const quads = reinterpret_cast<uint4*>(scratch);
  uint32_t* const own = scratch + 4 * thread;
  const uint32_t* const other = scratch + 4 * (kThreads - 1 - thread);
  __stcg(quads + thread, make_uint4(thread, thread + 1, thread + 2, thread + 3));
  __syncthreads();
  PUT(__ldcg(reinterpret_cast<const uint4*>(other)).w), PUT(__ldcv(other)), PUT(__ldca(other + 1));
  PUT(__ldcs(other + 2)), PUT(__ldlu(other + 3)), PUT(__ldg(other));
  __syncthreads();
  __stwt(own, 5u * thread), __stcs(own + 1, 6u * thread), __stwb(own + 2, 7u * thread);
  __stcg(reinterpret_cast<__half*>(own + 3), __float2half(thread));
  __stwt(reinterpret_cast<unsigned char*>(own + 3) + 3, (unsigned char)thread);
  __nanosleep(100);
  __syncthreads();
  PUT(__ldcv(reinterpret_cast<const unsigned long long*>(other))), PUT(__ldcg(other + 2));
  PUT(__ldcv(reinterpret_cast<const __half*>(other + 3))),
      PUT(__ldcg(reinterpret_cast<const unsigned char*>(other) + 15));

  __shared__ uint4 copies[kThreads];
  __pipeline_memcpy_async(copies + thread, other, sizeof(uint4), thread % 2 * 8);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  PUT(copies[thread].y), PUT(copies[thread].z);

  const std::array<int, 3> three{thread, 2 * thread, 3 * thread};
  PUT(three.at(thread % 3));
}
