#pragma once

#include <cstdint>

namespace kernels::gptq {

// Where groups lie in order, input k belongs to group `k >> group_log2`. They have 32, 64 or 128 inputs, or there is
// only one. The last may be short.
inline int group_log2(int64_t depth, int64_t groups) {
  if (groups == 1) return 31;
  if (depth <= 32 * groups) return 5;
  return depth <= 64 * groups ? 6 : 7;
}

}  // namespace kernels::gptq
