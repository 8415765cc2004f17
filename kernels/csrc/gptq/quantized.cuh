// 4-bit GPTQ weights, as checkpoints store them.
//
// A word of `qweight` (depth / 8, width) holds eight rows of one column. A word of `qzeros` (groups, width / 8) holds
// eight columns of one group. weight = (q − zero) · scale.
#pragma once

#include "device.cuh"
#include "gptq/groups.h"
#include "launchers.h"

namespace kernels::gptq {

template <class T>
struct Quantized {
  const uint32_t *qweight, *qzeros;
  const T* scales;
  const int32_t* g_idx;  // Null where the groups lie in order.
  int depth, width, groups, group_log2, zero_offset;

  Quantized(In qweight, In qzeros, In scales, In g_idx, int zero_offset)
      : qweight(qweight.as<uint32_t>()),
        qzeros(qzeros.as<uint32_t>()),
        scales(scales.as<T>()),
        g_idx(g_idx.as<int32_t>()),
        depth(8 * qweight.size[0]),
        width(qweight.size[1]),
        groups(scales.size[0]),
        group_log2(gptq::group_log2(depth, groups)),
        zero_offset(zero_offset) {}
};

}  // namespace kernels::gptq
