// Rarer ways to write a statement. Each row must equal the one after it, which is plain C++.
#include "program.cuh"

PROGRAM(spellings) {
  const uint32_t a = noise(thread, 0), b = noise(thread, 1);
  uint32_t d;
  // clang-format off
  asm("sub.u32 %0, %1, %2;" : "=r"(d) : "r"(a) "r"(b));
  PUT(d), PUT(a - b);
  asm inline volatile("sub.u32 %0, %1, %2;" : "=r"
      (d) : "r"(b) /* no comma */ "n"(3));
  PUT(d), PUT(b - 3);
  // clang-format on
  asm("mul.lo .u32 %0, %1, %2; xor\t.b32 %0, %0, 1;" : "=r"(d) : "r"(a), "r"(b));
  PUT(d), PUT(a * b ^ 1);
  asm(R"ptx({
    .reg .b32 t;  // (a comment)
    not.b32 t, %1; mov.b32 %0, t;
  })ptx"
      : "=r"(d)
      : "r"(a));
  PUT(d), PUT(~a);
  asm volatile(".pragma \"nounroll\";");

  __shared__ uint2 tile[kThreads];
  uint2* const global = reinterpret_cast<uint2*>(scratch) + thread;
  const uint32_t shared = __cvta_generic_to_shared(tile + thread);
  *global = make_uint2(a, b);
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_last.L2::evict_first.b64 %0, 0.5;" : "=l"(policy));
  asm volatile("cp.async.ca.shared.global.L2::cache_hint [%0], [%1], 8, %2; cp.async.wait_all;" ::"r"(shared),
               "l"(global), "l"(policy)
               : "memory");
  PUT(tile[thread].y), PUT(b);
  asm volatile(
      "cp.async.ca.shared.global.L2::cache_hint.L2::128B [%0], [%1], 8, %2, %3; cp.async.wait_all;" ::"r"(shared),
      "l"(global), "r"(thread % 3 * 4), "l"(policy)
      : "memory");
  PUT(tile[thread].x), PUT(thread % 3 ? a : 0);
  PUT(tile[thread].y), PUT(thread % 3 == 2 ? b : 0);
  asm volatile("red.global.add.L2::cache_hint.u32 [%1], 5, %2; atom.global.xor.L2::cache_hint.b32 %0, [%1], 9, %2;"
               : "=r"(d)
               : "l"(global), "l"(policy)
               : "memory");
  PUT(d), PUT(a + 5);
  PUT(global->x), PUT((a + 5) ^ 9);

  PUT(bits_as<uint32_t>(__ldg(reinterpret_cast<const __nv_bfloat162*>(&global->y)))), PUT(b);
}
