// The operators that CUB had until CUDA 13. They lie in a namespace of their own, so that a project's definition of
// `cub::Sum` outranks them.
#pragma once

#ifndef USE_ROCM  // hipCUB still has them.
#include <cub/version.cuh>

#if CUB_MAJOR_VERSION >= 3 && !defined(CUB_WRAPPED_NAMESPACE) && !defined(THRUST_CUB_WRAPPED_NAMESPACE)
#include <cuda/functional>
#include <cuda/std/functional>

namespace hipext::old_cub {

using Sum = ::cuda::std::plus<>;
using Difference = ::cuda::std::minus<>;
using Division = ::cuda::std::divides<>;
using Equality = ::cuda::std::equal_to<>;
using Inequality = ::cuda::std::not_equal_to<>;
using Max = ::cuda::maximum<>;
using Min = ::cuda::minimum<>;

}  // namespace hipext::old_cub

namespace cub {
using namespace ::hipext::old_cub;
}
#endif
#endif
