// Attention's tensors, as TMA sees them.
#pragma once

#include "attention/scores.cuh"
#include "hopper.cuh"

namespace kernels::attention {

using namespace hopper;

// Boxes of `rows` × 64, with zeros past a sequence's end, where stores are dropped too.
//
// For packed sequences, that end must be the map's. So the map starts a whole tensor too early, and its batch index
// counts rows: with the row index shifted to end at the map's last, the two add up to the right address.
inline CUtensorMap tensor_map(const Problem& p, const Heads& heads, int rows) {
  static const auto encode = [] {
    void* function = nullptr;
    if (cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault) || !function) {
      throw std::runtime_error("the driver has no tensor maps");
    }
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  const bool packed = p.query_starts;
  const auto bytes = [](int64_t stride, int count) { return count > 1 ? cuuint64_t(2 * stride) : 16; };
  const cuuint64_t row_bytes = bytes(heads.row_stride, heads.rows);
  const cuuint64_t sizes[] = {cuuint64_t(p.head_size), cuuint64_t(heads.rows), cuuint64_t(heads.heads),
                              cuuint64_t(packed ? heads.rows + 1 : heads.batches)};
  const cuuint64_t strides[] = {row_bytes, bytes(heads.head_stride, heads.heads),
                                packed ? row_bytes : bytes(heads.batch_stride, heads.batches)};
  const cuuint32_t box[] = {64, cuuint32_t(rows), 1, 1}, ones[] = {1, 1, 1, 1};
  CUtensorMap map;
  if (encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, static_cast<char*>(heads.data) - packed * heads.rows * row_bytes,
             sizes, strides, box, ones, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)) {
    throw std::runtime_error("the driver refused a tensor's layout");
  }
  return map;
}

// Of a row in the sequence that has `length` rows from `start` on.
DEVICE Corner corner(const Problem& p, const Heads& heads, int batch, int start, int length, int row, int head) {
  return p.query_starts ? Corner{heads.rows - length + row, head, start + length} : Corner{row, head, batch};
}

}  // namespace kernels::attention
