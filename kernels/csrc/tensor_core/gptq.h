#pragma once

#include "launchers.h"

namespace kernels {

// The width is a multiple of 32 and the depth of 128. The group size is 32, 64, 128 or the whole depth.
void gptq_tensor_core(In x, In qweight, In qzeros, In scales, In bias, int64_t group_size, int64_t zero_offset,
                      bool hopper, Out y);

}  // namespace kernels
