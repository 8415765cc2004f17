// Stands in for the headers of <cuda/std/> that repeat the standard library, whose `constexpr` functions clang lets
// device code call.
#pragma once

#include <algorithm>
#include <array>
#include <cassert>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <initializer_list>
#include <limits>
#include <optional>
#include <ratio>
#include <tuple>
#include <type_traits>
#include <utility>
#if __cplusplus >= 202002L
#include <bit>
#include <concepts>
#include <span>
#endif

namespace cuda::std {

using namespace ::std;

// NVIDIA's knows its 16-bit floats, for which the standard's would give zeros.
template <class T>
struct numeric_limits : ::std::numeric_limits<T> {
  static_assert(::std::numeric_limits<T>::is_specialized,
                "On ROCm, cuda::std::numeric_limits does not know this type.");
};

}  // namespace cuda::std
