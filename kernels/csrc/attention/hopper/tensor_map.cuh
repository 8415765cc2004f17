// Attention's tensors, as TMA sees them.
#pragma once

#include "attention/problem.h"
#include "hopper.cuh"

namespace kernels::attention {

using namespace hopper;

// Boxes of `rows` × 64, with zeros past a sequence's end, where stores are dropped too.
//
// TMA clips only at the end of a map's dimension, and packed sequences end anywhere. So their map's batch dimension has
// the stride of a row, and slides the sequence until it ends where the row dimension does. With N rows in all, the map
// starts N rows before the tensor, and row r of a sequence lies at:
//
//   row = N − length + r,   batch = start + length,   which is the tensor's row −N + row + batch = start + r
inline CUtensorMap tensor_map(const Problem& p, const Heads& heads, int rows) {
  static const auto encode = [] {
    void* function = nullptr;
    if (cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault) || !function) {
      throw std::runtime_error("the driver has no tensor maps");
    }
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  // The driver wants a context, and a new thread has none until it calls the runtime for more than a device's limits.
  [[maybe_unused]] static thread_local const cudaError_t bound = cudaSetDevice(p.device);
  const bool packed = p.cu_seqlens_q;
  // A dimension of one may have any stride, but the driver wants a multiple of 16 bytes.
  const auto bytes = [](int64_t stride, int count) { return count > 1 ? cuuint64_t(2 * stride) : 16; };
  const cuuint64_t row_bytes = bytes(heads.row_stride, heads.rows);
  const cuuint64_t sizes[] = {cuuint64_t(p.head_size), cuuint64_t(heads.rows), cuuint64_t(heads.heads),
                              cuuint64_t(packed ? heads.rows + 1 : heads.batches)};
  const cuuint64_t strides[] = {row_bytes, bytes(heads.head_stride, heads.heads),
                                packed ? row_bytes : bytes(heads.batch_stride, heads.batches)};
  const cuuint32_t box[] = {64, cuuint32_t(rows), 1, 1}, ones[] = {1, 1, 1, 1};
  char* const base = static_cast<char*>(heads.data) - (packed ? heads.rows * row_bytes : 0);
  CUtensorMap map;
  if (encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, base, sizes, strides, box, ones, CU_TENSOR_MAP_INTERLEAVE_NONE,
             CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)) {
    throw std::runtime_error("the driver refused a tensor's layout");
  }
  return map;
}

// The coordinates of a row in the sequence that has `length` rows from `start` on.
DEVICE TmaCoordinates tma_coordinates(const Problem& p, const Heads& heads, int batch, int start, int length, int row,
                                      int head) {
  return p.cu_seqlens_q ? TmaCoordinates{heads.rows - length + row, head, start + length}
                        : TmaCoordinates{row, head, batch};
}

}  // namespace kernels::attention
