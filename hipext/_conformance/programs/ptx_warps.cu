// Special registers, and the instructions by which the lanes of a warp meet.
#include "ptx.cuh"

#define PUT_REGISTER(name) PUT_RESULT(uint32_t, uint32_t, asm("mov.u32 %0, %%" name ";" : "=r"(result)))
#define PUT_DIMENSIONS(name) \
  PUT_REGISTER(name ".x");   \
  PUT_REGISTER(name ".y");   \
  PUT_REGISTER(name ".z")

PROGRAM(ptx_registers) {
  PUT_DIMENSIONS("tid");
  PUT_DIMENSIONS("ntid");
  PUT_DIMENSIONS("ctaid");
  PUT_DIMENSIONS("nctaid");
  PUT_REGISTER("laneid");
  PUT_REGISTER("lanemask_eq");
  PUT_REGISTER("lanemask_lt");
  PUT_REGISTER("lanemask_le");
  PUT_REGISTER("lanemask_gt");
  PUT_RESULT(uint32_t, uint32_t, asm("mov.u32 %0, %lanemask_ge;" : "=r"(result)));
}

#define PUT_SHUFFLE(mode)                                                                                        \
  PUT_B32("shfl.sync." mode ".b32 %0, %1, %2, %3, %4;", "r"(thread), "r"(distance), "r"(limits), "r"(mask));     \
  PUT_B32("{ .reg .pred p; shfl.sync." mode ".b32 %0|p, %1, %2, %3, %4; @p add.u32 %0, %0, 256; }", "r"(thread), \
          "r"(distance), "r"(limits), "r"(mask))
#define PUT_VOTE(mode, negation)                                                       \
  PUT_B32("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync." mode ".pred p, " negation \
          "p, %2; selp.u32 %0, 1, 0, p; }",                                            \
          "r"(holds), "r"(mask))
#define PUT_REDUCTION(operation) PUT_B32("redux.sync." operation " %0, %1, %2;", "r"(value), "r"(mask))

namespace {

__device__ __forceinline__ void shuffle_in_ptx(Report& report, int thread, uint32_t mask, int distance, int limits) {
  PUT_SHUFFLE("up");
  PUT_SHUFFLE("down");
  PUT_SHUFFLE("bfly");
  PUT_SHUFFLE("idx");
}

__device__ __forceinline__ void vote_in_ptx(Report& report, int thread, uint32_t mask) {
  const uint32_t holds = thread / 32 % 3 == 2 ? noise(thread, 0) % 2 : thread / 32 % 3;
  const uint32_t value = noise(thread % 96, 1), few = thread / 32 % 2 ? value % 3 : 7;
  const uint64_t wide = uint64_t{few} << 32;
  PUT_VOTE("all", "");
  PUT_VOTE("any", "");
  PUT_VOTE("uni", "");
  PUT_VOTE("all", "!");
  PUT_B32("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, %2; }", "r"(holds), "r"(mask));
  PUT_B32("match.any.sync.b32 %0, %1, %2;", "r"(few), "r"(mask));
  PUT_B32("match.any.sync.b64 %0, %1, %2;", "l"(wide), "r"(mask));
  PUT_B32("match.all.sync.b32 %0, %1, %2;", "r"(few), "r"(mask));
  PUT_B32("{ .reg .pred p; match.all.sync.b64 %0|p, %1, %2; @p xor.b32 %0, %0, 5; }", "l"(wide), "r"(mask));
  PUT_REDUCTION("add.u32");
  PUT_REDUCTION("add.s32");
  PUT_REDUCTION("min.u32");
  PUT_REDUCTION("min.s32");
  PUT_REDUCTION("max.u32");
  PUT_REDUCTION("max.s32");
  PUT_REDUCTION("and.b32");
  PUT_REDUCTION("or.b32");
  PUT_REDUCTION("xor.b32");
}

}  // namespace

PROGRAM(ptx_warps) {
  const uint32_t mask = thread < 224 ? ~0u : 0xffff;
  PUT_RESULT(uint32_t, uint32_t, asm volatile("activemask.b32 %0;" : "=r"(result)));
  if (thread < 224) {
    constexpr int limits[] = {0x1f, 0, 0x181f, 0x1800, 0x1c02, 0x100f, 0x0b, 0x7fffe01f};
#pragma unroll 1
    for (int index = 0; index < 8; ++index)
      shuffle_in_ptx(report, thread, mask, thread / 32 * 6 + index % 2, limits[index]);
  } else {
    report.row += 64;
  }
  vote_in_ptx(report, thread, mask);

  // The two warps of a wave part, and then the lanes of one warp.
  if (thread / 32 % 2) {
    shuffle_in_ptx(report, thread, mask, 3, 0x101f);
  } else {
    shuffle_in_ptx(report, thread, mask, thread % 5, 0x181f);
  }
  if (thread % 4 == 1 && thread / 32 != 2) {
    vote_in_ptx(report, thread, mask & 0x22222222);
  } else {
    report.row += 18;
  }

  __shared__ int words[kThreads];
#define PUT_ACROSS(barrier, other)             \
  words[thread] = thread + report.row;         \
  asm volatile(barrier::"r"(mask) : "memory"); \
  PUT(words[other]);                           \
  __syncthreads()
  PUT_ACROSS("bar.warp.sync %0;", thread ^ 5);
  PUT_ACROSS("bar.sync 0;", kThreads - 1 - thread);
  PUT_ACROSS("bar.cta.sync 0;", kThreads - 1 - thread);
  PUT_ACROSS("barrier.sync 0;", kThreads - 1 - thread);
  PUT_ACROSS("barrier.cta.sync.aligned 0;", kThreads - 1 - thread);
#undef PUT_ACROSS
}
