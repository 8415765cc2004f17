#pragma once

#include "launchers.h"

namespace kernels {

// The width is a multiple of 32 and the depth of 128. The group size is 32, 64, 128 or the whole depth.
void gptq_tensor_core(Rows x, Dense qweight, Dense qzeros, Dense scales, Dense bias, int64_t zero_offset, bool hopper,
                      Rows y);

// The same for many rows, on Hopper only.
void gptq_prefill(Rows x, Dense qweight, Dense qzeros, Dense scales, Dense bias, int64_t zero_offset, Rows y);

}  // namespace kernels
