// wgmma: a matrix product by a warpgroup, which reads its operands straight from shared memory.
#pragma once

#include "hopper/sync.cuh"
#include "tile.cuh"

namespace kernels::hopper {

using tile::Accumulator;

// How wgmma finds an operand in shared memory. In a transposed one, the depth runs down the rows. All but the swizzle
// count in units of 16 bytes:
//
//   bits   62-63: the swizzle   32-45: from eight rows to the next   16-29: from a slab to the next   0-13: the address
template <bool Transposed>
struct MatrixDescriptor {
  uint32_t low;

  DEVICE MatrixDescriptor advanced(int bytes) const { return {low + bytes / 16}; }
  DEVICE uint64_t bits() const {
    constexpr uint64_t kSwizzle128 = 1, kEightRows = 8 * 128 / 16;
    return kSwizzle128 << 62 | kEightRows << 32 | low;
  }
};

// wgmma runs asynchronously, in batches. A thread must not touch its accumulators until `wgmma_wait` has seen them.
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// The compiler moves no use of these accumulators across this.
template <int N>
DEVICE void fence_registers(Accumulator (&accumulators)[N]) {
  UNROLL for (int j = 0; j < N; ++j) {
    UNROLL for (int i = 0; i < Accumulator::kSize; ++i) asm volatile("" : "+f"(accumulators[j][i])::"memory");
  }
}

// Waits for all batches but the latest `Pending`.
template <int Pending, class... Accumulators>
DEVICE void wgmma_wait(Accumulators&... accumulators) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  (fence_registers(accumulators), ...);
}

// `asm` wants each register by itself, so these macros list an accumulator of 16 to 128 columns: as constraints, and as
// placeholders. `WGMMA(columns, the operands' placeholders, their constraints…)` is the whole instruction.
#define WGMMA_OUTPUTS_16(mode, s)                                                                       \
  mode((s)[0][0]), mode((s)[0][1]), mode((s)[0][2]), mode((s)[0][3]), mode((s)[0][4]), mode((s)[0][5]), \
      mode((s)[0][6]), mode((s)[0][7])
#define WGMMA_OUTPUTS_32(mode, s) WGMMA_OUTPUTS_16(mode, s), WGMMA_OUTPUTS_16(mode, s + 1)
#define WGMMA_OUTPUTS_64(mode, s) WGMMA_OUTPUTS_32(mode, s), WGMMA_OUTPUTS_32(mode, s + 2)
#define WGMMA_OUTPUTS_128(mode, s) WGMMA_OUTPUTS_64(mode, s), WGMMA_OUTPUTS_64(mode, s + 4)
#define WGMMA_NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define WGMMA_NAMES_32 WGMMA_NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define WGMMA_NAMES_64 WGMMA_NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define WGMMA_NAMES_128                                              \
  WGMMA_NAMES_64                                                     \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47" \
  ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define WGMMA_AS(type, mode, width, rest, ...)                                                                         \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." type "." type " {" WGMMA_NAMES_##width "}, " rest \
                                                                                                            ";"        \
               : WGMMA_OUTPUTS_##width(mode, accumulators)                                                             \
               : __VA_ARGS__)
#define WGMMA_IN(mode, ...)                   \
  if constexpr (std::is_same_v<T, float16>) { \
    WGMMA_AS("f16", mode, __VA_ARGS__);       \
  } else {                                    \
    WGMMA_AS("bf16", mode, __VA_ARGS__);      \
  }
#define WGMMA(...)              \
  if constexpr (Accumulate) {   \
    WGMMA_IN("+f", __VA_ARGS__) \
  } else {                      \
    WGMMA_IN("=f", __VA_ARGS__) \
  }

// accumulators[m][n] (+)= Σ left[m][k] · right[n][k], for 64 rows and a depth of 16. Each warp has 16 of the rows. The
// left operand lies in registers here, and in shared memory in the next form.
template <bool Accumulate, class T, int N, bool Transposed>
DEVICE void wgmma(Accumulator (&accumulators)[N], const tile::LeftFragment<T>& left,
                  MatrixDescriptor<Transposed> right) {
#define WGMMA_INPUTS                                                                                 \
  "r"(left.words[0]), "r"(left.words[1]), "r"(left.words[2]), "r"(left.words[3]), "l"(right.bits()), \
      "n"(int(Accumulate)), "n"(int(Transposed))
  if constexpr (N == 2) {
    WGMMA(32, "{%16,%17,%18,%19}, %20, %21, 1, 1, %22", WGMMA_INPUTS)
  } else if constexpr (N == 4) {
    WGMMA(64, "{%32,%33,%34,%35}, %36, %37, 1, 1, %38", WGMMA_INPUTS)
  } else {
    static_assert(N == 8);
    WGMMA(128, "{%64,%65,%66,%67}, %68, %69, 1, 1, %70", WGMMA_INPUTS)
  }
#undef WGMMA_INPUTS
}

template <bool Accumulate, class T, int N, bool Transposed>
DEVICE void wgmma(Accumulator (&accumulators)[N], MatrixDescriptor<Transposed> left,
                  MatrixDescriptor<Transposed> right) {
#define WGMMA_INPUTS "l"(left.bits()), "l"(right.bits()), "n"(int(Accumulate)), "n"(int(Transposed))
  if constexpr (N == 4) {
    WGMMA(64, "%32, %33, %34, 1, 1, %35, %35", WGMMA_INPUTS)
  } else {
    static_assert(N == 8);
    WGMMA(128, "%64, %65, %66, 1, 1, %67, %67", WGMMA_INPUTS)
  }
#undef WGMMA_INPUTS
}

// One batch over `Steps` of the depth. `left(step)` and `right(step)` give the operands.
template <bool Accumulate, class T, int Steps, int N, class LeftOf, class RightOf>
DEVICE void wgmma_batch(Accumulator (&accumulators)[N], LeftOf left, RightOf right) {
  if constexpr (Accumulate) fence_registers(accumulators);
  wgmma_fence();
  wgmma<Accumulate, T>(accumulators, left(0), right(0));
  UNROLL for (int step = 1; step < Steps; ++step) wgmma<true, T>(accumulators, left(step), right(step));
  wgmma_commit();
}

}  // namespace kernels::hopper
