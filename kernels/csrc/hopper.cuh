// Hopper's own instructions: mbarriers, copies by the tensor memory accelerator (TMA), and wgmma, which is a matrix
// product by a warpgroup of four warps. NVIDIA's PTX manual describes each under the name that its `asm` has.
#pragma once

#include <cuda.h>

#include "tile.cuh"

namespace kernels::hopper {

using tile::Accumulator;

constexpr int kWarpgroupThreads = 128;

DEVICE uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

DEVICE int warpgroup() { return uniform(threadIdx.x / kWarpgroupThreads); }

template <int Count>
DEVICE void set_max_registers() {
  if constexpr (Count < 128) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
  }
}

// Named barriers, which only some warps take part in. Number 0 is __syncthreads().
DEVICE void barrier_sync(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}
DEVICE void barrier_arrive(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// Lets TMA and the tensor cores see this thread's writes to shared memory.
DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

class Barrier {
 public:
  DEVICE void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals));
  }
  DEVICE void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory"); }

  DEVICE void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  DEVICE void wait(unsigned phase) {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }" ::"r"(
            address()),
        "r"(phase & 1)
        : "memory");
  }

  DEVICE uint32_t address() const { return shared_address(&state_); }

 private:
  uint64_t state_;
};

// The barriers of a ring of buffers, which a producer thread fills and consumer warps read. Both sides count their
// turns, and turn i uses stage i % Stages.
template <int Stages>
struct Pipeline {
  Barrier full[Stages], empty[Stages];

  DEVICE void init(int warps) {
    for (int stage = 0; stage < Stages; ++stage) full[stage].init(1), empty[stage].init(warps);
  }

  DEVICE Barrier& producer_acquire(unsigned turn, int bytes) {
    empty[turn % Stages].wait(turn / Stages + 1);
    full[turn % Stages].arrive_expecting(bytes);
    return full[turn % Stages];
  }

  DEVICE void consumer_wait(unsigned turn) { full[turn % Stages].wait(turn / Stages); }

  DEVICE void consumer_release(unsigned turn) {
    if (lane() == 0) empty[turn % Stages].arrive();
  }
};

// Where a box starts in a tensor map of (batch, head, row, column).
struct Corner {
  int row, head, batch;
};

DEVICE void start_bulk_copy(void* to, const void* from, int bytes, Barrier& done) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                   shared_address(to)),
               "l"(from), "r"(bytes), "r"(done.address())
               : "memory");
}

// Four 8×8 matrices, a word of each from every lane. Lane 8i + r says where row r of matrix i goes.
DEVICE void store_matrices(uint32_t address, const Pack<uint32_t, 4>& words) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(words[0]),
               "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

// How the tensor cores find an operand in shared memory. In a transposed one, the depth runs down the rows.
template <bool Transposed>
struct Descriptor {
  uint32_t low;

  DEVICE Descriptor advanced(int bytes) const { return {low + bytes / 16}; }
  // Eight rows are 1024 bytes, and swizzled by 128.
  DEVICE uint64_t bits() const { return uint64_t{1024 / 16 | 1u << 30} << 32 | low; }
};

// A matrix in slabs of 64 columns, with the 128-byte swizzle. Piece i of 16 bytes in row r lies at i ^ (r % 8), so that
// eight rows of one column are in different banks:
//
//   row 0:  0 1 2 3 4 5 6 7
//   row 1:  1 0 3 2 5 4 7 6
//   row 2:  2 3 0 1 6 7 4 5, and so on
template <class T, int Rows, int Columns>
struct alignas(1024) Swizzled {
  static constexpr int kSlabs = Columns / 64, kSlabBytes = Rows * 128;
  T slabs[kSlabs][Rows][64];

  DEVICE void tma_load(const CUtensorMap& map, const Corner& at, Barrier& done) {
    UNROLL for (int slab = 0; slab < kSlabs; ++slab) {
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], "
          "[%6];" ::"r"(shared_address(slabs[slab])),
          "l"(&map), "r"(64 * slab), "r"(at.row), "r"(at.head), "r"(at.batch), "r"(done.address())
          : "memory");
    }
  }

  // One warp sends 16 rows to global memory by way of this matrix.
  DEVICE void tma_store(int row, const Accumulator (&sums)[Columns / 16], const CUtensorMap& map, const Corner& at) {
    finish_stores();
    UNROLL for (int j = 0; j < Columns / 16; ++j) put(row, j, tile::rounded<T>(sums[j]));
    fence_async_proxy();
    __syncwarp();
    if (lane()) return;
    UNROLL for (int slab = 0; slab < kSlabs; ++slab) {
      asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];" ::"l"(&map),
                   "r"(64 * slab), "r"(at.row), "r"(at.head), "r"(at.batch), "r"(shared_address(slabs[slab][row]))
                   : "memory");
    }
    asm volatile("cp.async.bulk.commit_group;");
  }

  // Waits until the warp's stores have left shared memory.
  static DEVICE void finish_stores() {
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
    __syncwarp();
  }

  DEVICE void put(int row, int column_tile, const tile::Left<T>& operand) {
    store_matrices(lane_address(row, column_tile), operand.words);
  }

  DEVICE tile::Left<T> get(int row, int column_tile) const {
    tile::Left<T> operand;
    auto& words = operand.words;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(lane_address(row, column_tile))
                 : "memory");
    return operand;
  }

  // From a row on, with step `depth` of 16 columns.
  DEVICE Descriptor<false> rows_from(int row, int depth) const {
    return Descriptor<false>{start() + 8 * row}.advanced(depth / 4 * kSlabBytes + depth % 4 * 32);
  }

  // From a slab's columns on, with step `depth` of 16 rows.
  DEVICE Descriptor<true> columns_from(int slab, int depth) const {
    return Descriptor<true>{start() + kSlabBytes / 16 * slab}.advanced(depth * 16 * 128);
  }

 private:
  DEVICE uint32_t start() const { return shared_address(slabs) / 16 + (kSlabBytes / 16 << 16); }

  DEVICE uint32_t lane_address(int row, int column_tile) const {
    const int piece = (column_tile % 4 * 2 + lane() / 16) ^ (lane() % 8);
    return shared_address(&slabs[column_tile / 4][row + lane() % 16][8 * piece]);
  }
};

// wgmma runs in the background, in batches. A thread must not touch its accumulators until `wgmma_wait` has seen them.
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// The compiler moves no use of these accumulators across this.
template <int N>
DEVICE void fence_registers(Accumulator (&sums)[N]) {
  UNROLL for (int j = 0; j < N; ++j) {
    UNROLL for (int i = 0; i < Accumulator::kSize; ++i) asm volatile("" : "+f"(sums[j][i])::"memory");
  }
}

// Waits for all batches but the latest `Pending`.
template <int Pending, class... Sums>
DEVICE void wgmma_wait(Sums&... sums) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  (fence_registers(sums), ...);
}

#define WGMMA_SUMS_16(mode, s)                                                                          \
  mode((s)[0][0]), mode((s)[0][1]), mode((s)[0][2]), mode((s)[0][3]), mode((s)[0][4]), mode((s)[0][5]), \
      mode((s)[0][6]), mode((s)[0][7])
#define WGMMA_SUMS_32(mode, s) WGMMA_SUMS_16(mode, s), WGMMA_SUMS_16(mode, s + 1)
#define WGMMA_SUMS_64(mode, s) WGMMA_SUMS_32(mode, s), WGMMA_SUMS_32(mode, s + 2)
#define WGMMA_SUMS_128(mode, s) WGMMA_SUMS_64(mode, s), WGMMA_SUMS_64(mode, s + 4)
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
               : WGMMA_SUMS_##width(mode, sums)                                                                        \
               : __VA_ARGS__)
#define WGMMA_IN(mode, ...)                   \
  if constexpr (std::is_same_v<T, float16>) { \
    WGMMA_AS("f16", mode, __VA_ARGS__);       \
  } else {                                    \
    WGMMA_AS("bf16", mode, __VA_ARGS__);      \
  }
#define WGMMA(...)              \
  if constexpr (Add) {          \
    WGMMA_IN("+f", __VA_ARGS__) \
  } else {                      \
    WGMMA_IN("=f", __VA_ARGS__) \
  }

// sums[m][n] (+)= Σ left[m][k] · right[n][k], for 64 rows and a depth of 16. Each warp has 16 of the rows.
template <bool Add, class T, int N, bool Transposed>
DEVICE void wgmma(Accumulator (&sums)[N], const tile::Left<T>& left, Descriptor<Transposed> right) {
#define WGMMA_INPUTS                                                                                                \
  "r"(left.words[0]), "r"(left.words[1]), "r"(left.words[2]), "r"(left.words[3]), "l"(right.bits()), "n"(int(Add)), \
      "n"(int(Transposed))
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

template <bool Add, class T, int N, bool Transposed>
DEVICE void wgmma(Accumulator (&sums)[N], Descriptor<Transposed> left, Descriptor<Transposed> right) {
#define WGMMA_INPUTS "l"(left.bits()), "l"(right.bits()), "n"(int(Add)), "n"(int(Transposed))
  if constexpr (N == 4) {
    WGMMA(64, "%32, %33, %34, 1, 1, %35, %35", WGMMA_INPUTS)
  } else {
    static_assert(N == 8);
    WGMMA(128, "%64, %65, %66, 1, 1, %67, %67", WGMMA_INPUTS)
  }
#undef WGMMA_INPUTS
}

// One batch over `Steps` of the depth. `left(step)` and `right(step)` give the operands.
template <bool Add, class T, int Steps, int N, class LeftOf, class RightOf>
DEVICE void wgmma_batch(Accumulator (&sums)[N], LeftOf left, RightOf right) {
  if constexpr (Add) fence_registers(sums);
  wgmma_fence();
  wgmma<Add, T>(sums, left(0), right(0));
  UNROLL for (int step = 1; step < Steps; ++step) wgmma<true, T>(sums, left(step), right(step));
  wgmma_commit();
}

}  // namespace kernels::hopper
