// Loads, stores, atomics and copies, in each state space.
#include <cuda/pipeline>

#include "ptx.cuh"

namespace {

__constant__ uint32_t ptx_constants[4] = {11, 22, 33, 44};

__device__ inline uint4 four_words(int thread, int seed) {
  const uint32_t word = noise(thread % 6, seed);
  return make_uint4(word | 0x8080, ~word, word >> 8 & 0x7f7f7f, word * 3 >> 2);
}

}  // namespace

#define PUT_WORDS(words) PUT((words).x), PUT((words).y), PUT((words).z), PUT((words).w)
#define PUT_LOAD(modifiers) PUT_B32("ld" modifiers ".b32 %0, [%1+4];", "l"(global))
#define PUT_STORE(modifiers)                                                                   \
  asm volatile("st" modifiers ".b32 [%0 + 8], %1;" ::"l"(global), "r"(report.row) : "memory"); \
  PUT(global->z)

PROGRAM(ptx_loads_and_stores) {
  __shared__ uint4 tile[kThreads];
  uint4* const global = reinterpret_cast<uint4*>(scratch) + thread;
  *global = four_words(thread, 0), tile[thread] = four_words(thread, 1);
  __syncthreads();
  const uint32_t shared = __cvta_generic_to_shared(tile + thread);

  PUT_B32("ld.global.u8 %0, [%1+1];", "l"(global));
  PUT_B32("ld.global.s8 %0, [%1+1];", "l"(global));
  PUT_B16("ld.global.b8 %0, [%1];", "l"(global));
  PUT_B16("ld.global.u16 %0, [%1+2];", "l"(global));
  PUT_B32("ld.global.b16 %0, [%1];", "l"(global));
  PUT_B64("ld.global.s16 %0, [%1];", "l"(global));
  PUT_B64("ld.global.s32 %0, [%1+-12];", "l"(global + 1));
  PUT_B64("ld.global.u32 %0, [%1+%2];", "l"(global), "n"(4));
  PUT_B64("ld.global.u64 %0, [%1];", "l"(global));
  PUT_B64("ld.global.s64 %0, [%1+8];", "l"(global));
  PUT_B64("ld.b64 %0, [%1];", "l"(tile + thread));
  PUT_F32("ld.shared.f32 %0, [%1+8];", "r"(shared));
  PUT_F64("ld.shared::cta.f64 %0, [%1+8];", "r"(shared));
  PUT_B32("ld.volatile.shared.u32 %0, [%1];", "l"(__cvta_generic_to_shared(tile + thread)));
  PUT_B32("ld.acquire.cta.shared.u32 %0, [%1];", "r"(shared));
  PUT_B32("ld.const.u32 %0, [%1];", "l"(__cvta_generic_to_constant(ptx_constants + thread % 4)));
  PUT_B32("ldu.global.u32 %0, [%1];", "l"(scratch));
  __syncthreads();  // Thread 0 will write there.
  PUT_LOAD(".weak.global.ca");
  PUT_LOAD(".global.cg");
  PUT_LOAD(".global.cs");
  PUT_LOAD(".global.lu");
  PUT_LOAD(".global.cv");
  PUT_LOAD(".volatile.global");
  PUT_LOAD(".relaxed.cta");
  PUT_LOAD(".relaxed.sys.global");
  PUT_LOAD(".global.acquire.gpu");
  PUT_LOAD(".global.nc.L1::no_allocate.L2::256B");
  PUT_LOAD(".global.L1::evict_normal.L2::64B");
  PUT_LOAD(".global.L1::evict_unchanged.L2::128B");
  PUT_LOAD(".global.L1::evict_first");
  PUT_LOAD(".global.L1::evict_last");
  PUT_B32(
      "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
      "ld.global.L2::cache_hint.b32 %0, [%1], policy; }",
      "l"(global));
  PUT_B32(
      "{ .reg .b64 policy; createpolicy.fractional.L2::evict_last.L2::evict_unchanged.b64 policy, 0.5;"
      "createpolicy.fractional.L2::evict_normal.b64 policy; st.global.L2::cache_hint.b32 [%1+12], 5, policy;"
      "prefetch.global.L2 [%1]; prefetch.L1 [%1]; prefetch.global.L2::evict_last [%1];"
      "prefetch.global.L2::evict_normal [%1]; prefetchu.L1 [%1]; ld.global.b32 %0, [%1+12]; }",
      "l"(global));
  PUT_B32("{ .reg .pred p; setp.ne.b32 p, %2, 0; mov.b32 %0, 0; @p ld.global.u32 %0, [%1]; }",
          "l"(thread % 2 ? global : nullptr), "r"(thread % 2));

  uint4 words;
  asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(global));
  PUT_WORDS(words);
  asm volatile("ld.volatile.shared.v4.s8 {%0, %1, _, %2}, [%3];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z)
               : "r"(shared));
  PUT_WORDS(words);
  PUT_B64("{ .reg .b64 t; ld.global.cg.v2.b64 {t, %0}, [%1]; sub.u64 %0, %0, t; }", "l"(global));
  PUT_B32("{ .reg .b16 x, y; ld.relaxed.gpu.global.v2.u16 {x, y}, [%1]; mov.b32 %0, {y, x}; }", "l"(global));

  PUT_STORE("");
  PUT_STORE(".weak.global.wb");
  PUT_STORE(".global.cg");
  PUT_STORE(".global.cs");
  PUT_STORE(".global.wt");
  PUT_STORE(".volatile.global");
  PUT_STORE(".relaxed.cta.global");
  PUT_STORE(".global.release.gpu");
  PUT_STORE(".release.sys");
  PUT_STORE(".global.L1::no_allocate");
  PUT_STORE(".global.L1::evict_normal");
  PUT_STORE(".global.L1::evict_unchanged");
  PUT_STORE(".global.L1::evict_first");
  PUT_STORE(".global.L1::evict_last");
  asm volatile(
      "st.global.u8 [%0], %1; st.global.s8 [%0+1], 7; st.global.b8 [%0+3], %1; st.global.s16 [%0+6], %1;"
      "st.global.f64 [%0+8], 1.5;" ::"l"(global),
      "r"(words.w)
      : "memory");
  PUT_WORDS(*global);
  asm volatile("st.global.cg.v4.f32 [%0], {%1, 0.5, %1, 0f40000000};" ::"l"(global), "f"(thread % 4 * 0.5f) : "memory");
  PUT_WORDS(*global);
  asm volatile(
      "st.shared.v2.u16 [%0], {%1, 3}; st.release.cta.shared::cta.s32 [%0+4], -2; st.shared.u64 [%0+8], %2;" ::"r"(
          shared),
      "h"(uint16_t(words.w)), "l"(uint64_t{words.w} << 20)
      : "memory");
  PUT_WORDS(tile[thread]);
  asm volatile("st.volatile.shared.v2.s64 [%0], {%1, -1}; st.b16 [%2], 1; st.u32 [%2+8], 2;" ::"r"(shared),
               "l"(uint64_t{words.w} << 12), "l"(tile + thread)
               : "memory");
  PUT_WORDS(tile[thread]);
  asm volatile("st.global.b64 [%0], %1;" ::"l"(global), "l"(uint64_t{words.w} << 8) : "memory");
  asm volatile("membar.cta; membar.gl; membar.sys; fence.sc.cta; fence.acq_rel.gpu; fence.sys; nanosleep.u32 20;" ::
                   : "memory");
  PUT_WORDS(*global);

  uint32_t own[4] = {1, 2, 3, 4};
  asm volatile("st.local.u32 [%0], 9;" ::"l"(__cvta_generic_to_local(own + thread % 4)) : "memory");
  PUT_B32("{ .reg .u64 t; cvta.to.local.u64 t, %1; ld.local.u32 %0, [t+4]; }", "l"(own));
  PUT(*static_cast<uint32_t*>(__cvta_local_to_generic(__cvta_generic_to_local(own + 2))));
  PUT_B32("{ .reg .u64 t; .reg .u32 s; cvta.to.shared.u64 t, %1; cvt.u32.u64 s, t; ld.shared.u32 %0, [s+4]; }",
          "l"(tile + thread));
#define PUT_ROUND_TRIP(space, pointer) \
  PUT_B32("{ .reg .u64 t; cvta.to." space ".u64 t, %1; cvta." space ".u64 t, t; ld.u32 %0, [t]; }", "l"(pointer))
  PUT_ROUND_TRIP("shared", tile + thread);
  PUT_ROUND_TRIP("shared::cta", tile + thread);
  PUT_ROUND_TRIP("global", global);
  PUT_ROUND_TRIP("local", own);
  PUT_ROUND_TRIP("const", ptx_constants + 1);
#undef PUT_ROUND_TRIP
  PUT(shared - uint32_t(__cvta_generic_to_shared(tile)));
  PUT(static_cast<uint4*>(__cvta_shared_to_generic(shared))->y);
  PUT(static_cast<uint4*>(__cvta_global_to_generic(__cvta_generic_to_global(global)))->y);
  PUT(*static_cast<uint32_t*>(__cvta_constant_to_generic(__cvta_generic_to_constant(ptx_constants + 3))));
  const void* const either = thread % 3 ? global : tile + thread;
  PUT(__isShared(either));
  PUT_B32("{ .reg .pred p; isspacep.shared p, %1; selp.u32 %0, 1, 0, p; }", "l"(either));
}

// Each thread has a place of its own. The result is what the instruction found, and then what it left.
#define PUT_ATOMIC(put, Type, form, first, ...) \
  *reinterpret_cast<Type*>(place) = first;      \
  asm volatile("" ::: "memory");                \
  put("atom" form, "l"(place), __VA_ARGS__);    \
  asm volatile("" ::: "memory");                \
  PUT(*reinterpret_cast<Type*>(place))
#define PUT_ATOMIC_32(form) PUT_ATOMIC(PUT_B32, uint32_t, form " %0, [%1], %2;", a.b32, "r"(b.b32))
#define PUT_ATOMIC_64(form) PUT_ATOMIC(PUT_B64, uint64_t, form " %0, [%1], %2;", a.b64, "l"(b.b64))
#define PUT_REDUCED(Type, form, first, ...)                                   \
  *reinterpret_cast<Type*>(place) = first;                                    \
  asm volatile("red" form " [%0], %1;" ::"l"(place), __VA_ARGS__ : "memory"); \
  PUT(*reinterpret_cast<Type*>(place))

PROGRAM(ptx_atomics) {
  const PtxOperands a(thread % 62, 0), b(thread % 62, 1);
  uint32_t* const place = scratch + 2 * thread;
  PUT_ATOMIC_32(".add.u32");
  PUT_ATOMIC_32(".global.add.s32");
  PUT_ATOMIC_32(".relaxed.cta.global.min.u32");
  PUT_ATOMIC_32(".acquire.gpu.global.min.s32");
  PUT_ATOMIC_32(".release.sys.global.max.u32");
  PUT_ATOMIC_32(".acq_rel.gpu.max.s32");
  PUT_ATOMIC_32(".inc.u32");
  PUT_ATOMIC_32(".dec.u32");
  PUT_ATOMIC_32(".and.b32");
  PUT_ATOMIC_32(".or.b32");
  PUT_ATOMIC_32(".xor.b32");
  PUT_ATOMIC_32(".exch.b32");
  PUT_ATOMIC_64(".add.u64");
  PUT_ATOMIC_64(".min.u64");
  PUT_ATOMIC_64(".min.s64");
  PUT_ATOMIC_64(".max.u64");
  PUT_ATOMIC_64(".max.s64");
  PUT_ATOMIC_64(".and.b64");
  PUT_ATOMIC_64(".or.b64");
  PUT_ATOMIC_64(".xor.b64");
  PUT_ATOMIC_64(".exch.b64");
  PUT_ATOMIC(PUT_B16, uint16_t, ".cas.b16 %0, [%1], %2, 5;", a.b16, "h"(b.b16));
  PUT_ATOMIC(PUT_B32, uint32_t, ".acq_rel.gpu.global.cas.b32 %0, [%1], %2, 5;", a.b32, "r"(b.b32));
  PUT_ATOMIC(PUT_B64, uint64_t, ".release.cta.cas.b64 %0, [%1], %2, 5;", a.b64, "l"(b.b64));
  // Whether a sum of floats flushes subnormal numbers depends on the memory, and on the GPU.
  const float x = fabsf(a.f32) < 1e-30f ? 0 : a.f32, y = fabsf(b.f32) < 1e-30f ? 0 : b.f32;
  PUT_ATOMIC(PUT_F32, float, ".add.f32 %0, [%1], %2;", x, "f"(y));
  PUT_ATOMIC(PUT_F64, double, ".add.f64 %0, [%1], %2;", a.f64, "d"(b.f64));
  PUT_ATOMIC(PUT_F16, __half, ".add.noftz.f16 %0, [%1], %2;", bits_as<__half>(a.f16), "h"(b.f16));
  PUT_ATOMIC(PUT_F16X2, __half2, ".add.noftz.f16x2 %0, [%1], %2;", bits_as<__half2>(a.f16x2), "r"(b.f16x2));
  PUT_REDUCED(uint32_t, ".relaxed.gpu.global.add.s32", a.b32, "r"(b.b32));
  PUT_REDUCED(uint32_t, ".release.sys.min.s32", a.b32, "r"(b.b32));
  PUT_REDUCED(uint32_t, ".cta.inc.u32", a.b32, "r"(b.b32));
  PUT_REDUCED(uint32_t, ".dec.u32", a.b32, "r"(b.b32));
  PUT_REDUCED(uint32_t, ".and.b32", a.b32, "r"(b.b32));
  PUT_REDUCED(uint32_t, ".or.b32", a.b32, "r"(b.b32));
  PUT_REDUCED(uint64_t, ".xor.b64", a.b64, "l"(b.b64));
  PUT_REDUCED(uint64_t, ".max.u64", a.b64, "l"(b.b64));
  PUT_REDUCED(uint64_t, ".min.s64", a.b64, "l"(b.b64));
  PUT_REDUCED(float, ".global.add.f32", x, "f"(y));
  PUT_REDUCED(double, ".global.add.f64", a.f64, "d"(b.f64));
  PUT_REDUCED(__half, ".global.add.noftz.f16", bits_as<__half>(a.f16), "h"(b.f16));
  PUT_REDUCED(__half2, ".global.add.noftz.f16x2", bits_as<__half2>(a.f16x2), "r"(b.f16x2));

  // All the threads meet at a few places.
  __shared__ uint32_t totals[4];
  if (thread < 4) totals[thread] = 0;
  __syncthreads();
  asm volatile(
      "{ .reg .b32 old; red.shared.add.u32 [%0], %1; atom.shared::cta.inc.u32 old, [%0+4], 100;"
      "red.shared::cta.add.f32 [%0+8], 0.5; atom.shared.add.noftz.f16x2 old, [%0+12], %2; }" ::"r"(
          uint32_t(__cvta_generic_to_shared(totals))),
      "r"(thread), "r"(0x3c004000)
      : "memory");
  __syncthreads();
  PUT(totals[thread % 4]);
}

#define PUT_COPY(text, ...)                                                   \
  tile[thread] = make_uint4(1, 2, 3, 4);                                      \
  __syncthreads();                                                            \
  asm volatile(text::"r"(shared), __VA_ARGS__);                               \
  asm volatile("cp.async.commit_group; cp.async.wait_group 0;" ::: "memory"); \
  __syncthreads();                                                            \
  PUT_WORDS(tile[thread ^ 1]);                                                \
  __syncthreads()

PROGRAM(ptx_copies) {
  __shared__ uint4 tile[kThreads];
  uint4* const global = reinterpret_cast<uint4*>(scratch) + thread;
  *global = four_words(thread, 0);
  const uint32_t shared = __cvta_generic_to_shared(tile + thread);
  PUT_COPY("cp.async.ca.shared.global [%0+4], [%1+8], 4;", "l"(global));
  PUT_COPY("cp.async.ca.shared::cta.global.L2::64B [%0+8], [%1], %2;", "l"(global), "n"(8));
  PUT_COPY("cp.async.ca.shared.global.L2::128B [%0], [%1], 16; cp.async.wait_all;", "l"(global));
  PUT_COPY("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;", "l"(global), "r"(thread % 17));
  PUT_COPY("cp.async.ca.shared.global [%0], [%1], 8, %2;", "l"(global), "r"(thread % 9));
  PUT_COPY("cp.async.ca.shared.global [%0], [%1], 4, 3;", "l"(global));
  PUT_COPY("cp.async.cg.shared.global [%0], [%1], 16, %2;", "l"(thread % 3 ? global : nullptr),
           "r"(thread % 3 ? 16 : 0));
  PUT_COPY("{ .reg .pred p; setp.ne.b32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p; }", "l"(global),
           "r"(thread % 3));
  PUT_COPY("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16; }",
           "l"(thread % 3 ? global : nullptr), "r"(thread % 3));

  cuda::pipeline<cuda::thread_scope_thread> pipeline = cuda::make_pipeline();
  pipeline.producer_acquire();
  cuda::memcpy_async(&tile[thread].x, &global->z, cuda::aligned_size_t<8>(8), pipeline);
  pipeline.producer_commit();
  pipeline.producer_acquire();
  cuda::memcpy_async(&tile[thread].z, &global->x, 8, pipeline);
  pipeline.producer_commit();
  pipeline.consumer_wait();
  PUT(tile[thread].x);
  pipeline.consumer_release();
  cuda::pipeline_consumer_wait_prior<0>(pipeline);
  __syncthreads();
  PUT_WORDS(tile[thread ^ 1]);
}
