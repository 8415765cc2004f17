#pragma once

#include "launchers.h"

namespace kernels {

// Width, depth and the group size are multiples of 32. A group size is a power of two or the whole depth.
void gptq_tensor_core(In x, In qweight, In qzeros, In scales, In bias, int64_t group_size, int64_t zero_offset, Out y);

}  // namespace kernels
