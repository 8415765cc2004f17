// Copies by the tensor memory accelerator (TMA), and the layout in shared memory that it and wgmma agree on.
#pragma once

#include <cuda.h>

#include "hopper/wgmma.cuh"

namespace kernels::hopper {

// Where a box starts in a tensor map of (batch, head, row, column).
struct TmaCoordinates {
  int row, head, batch;
};

// Contiguous bytes, which need no tensor map.
DEVICE void tma_bulk_load(void* to, const void* from, int bytes, Mbarrier& done) {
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

// A matrix in slabs of 64 columns, with the 128-byte swizzle. Piece i of 16 bytes in row r lies at i ^ (r % 8), so that
// eight rows of one column are in different banks:
//
//   row 0:  0 1 2 3 4 5 6 7
//   row 1:  1 0 3 2 5 4 7 6
//   row 2:  2 3 0 1 6 7 4 5, and so on
template <class T, int Rows, int Columns>
struct alignas(1024) SwizzledMatrix {
  static constexpr int kSlabs = Columns / 64, kSlabBytes = Rows * 128;
  T slabs[kSlabs][Rows][64];

  DEVICE void tma_load(const CUtensorMap& map, const TmaCoordinates& at, Mbarrier& done) {
    UNROLL for (int slab = 0; slab < kSlabs; ++slab) {
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], "
          "[%6];" ::"r"(shared_address(slabs[slab])),
          "l"(&map), "r"(64 * slab), "r"(at.row), "r"(at.head), "r"(at.batch), "r"(done.address())
          : "memory");
    }
  }

  // One warp sends 16 rows to global memory by way of this matrix.
  DEVICE void tma_store(int row, const Accumulator (&accumulators)[Columns / 16], const CUtensorMap& map,
                        const TmaCoordinates& at) {
    wait_tma_stores();
    UNROLL for (int j = 0; j < Columns / 16; ++j) put(row, j, tile::to_fragment<T>(accumulators[j]));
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
  static DEVICE void wait_tma_stores() {
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
    __syncwarp();
  }

  // A warp stores or loads the tile whose first row is `row`.
  DEVICE void put(int row, int column_tile, const tile::LeftFragment<T>& fragment) {
    store_matrices(lane_address(row, column_tile), fragment.words);
  }

  DEVICE tile::LeftFragment<T> get(int row, int column_tile) const {
    tile::LeftFragment<T> fragment;
    auto& words = fragment.words;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(lane_address(row, column_tile))
                 : "memory");
    return fragment;
  }

  // An operand that starts at `row`, with columns `16 * depth` onwards for its depth.
  DEVICE MatrixDescriptor<false> rows_from(int row, int depth) const {
    return MatrixDescriptor<false>{start() + 8 * row}.advanced(depth / 4 * kSlabBytes + depth % 4 * 32);
  }

  // A transposed operand that starts at that slab's first column, with rows `16 * depth` onwards for its depth.
  DEVICE MatrixDescriptor<true> columns_from(int slab, int depth) const {
    return MatrixDescriptor<true>{start() + kSlabBytes / 16 * slab}.advanced(depth * 16 * 128);
  }

 private:
  // The low word of the whole matrix's descriptor.
  DEVICE uint32_t start() const { return shared_address(slabs) / 16 + (kSlabBytes / 16 << 16); }

  DEVICE uint32_t lane_address(int row, int column_tile) const {
    const int piece = (column_tile % 4 * 2 + lane() / 16) ^ (lane() % 8);
    return shared_address(&slabs[column_tile / 4][row + lane() % 16][8 * piece]);
  }
};

}  // namespace kernels::hopper
