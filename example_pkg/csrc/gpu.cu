// One source for both vendors. It includes none of torch's tensor headers, which on ROCm need rocThrust.
#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include "gpu_loop.cuh"

namespace swiglu {

using torch::headeronly::BFloat16;
using torch::headeronly::Half;

// One kernel for each element type of SWIGLU_DISPATCH.
template void launch(int, int64_t, Forward<double>);
template void launch(int, int64_t, Forward<float>);
template void launch(int, int64_t, Forward<Half>);
template void launch(int, int64_t, Forward<BFloat16>);
template void launch(int, int64_t, Backward<double>);
template void launch(int, int64_t, Backward<float>);
template void launch(int, int64_t, Backward<Half>);
template void launch(int, int64_t, Backward<BFloat16>);

}  // namespace swiglu
