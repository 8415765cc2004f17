#pragma once

#include "launchers.h"

namespace kernels {

// The width is a multiple of 32 and the depth of 128. The group size is 32, 64, 128 or the whole depth.
// `work` asks for the kernel of Hopper alone, and has room for x with its height rounded up to 64.
void gptq_tensor_core(In x, In qweight, In qzeros, In scales, In bias, int64_t group_size, int64_t zero_offset,
                      Out work, Out y);

}  // namespace kernels
