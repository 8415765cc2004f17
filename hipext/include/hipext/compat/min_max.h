// HIP's global `min` and `max` take only `int` on the host. On the device, they give a `double` for mixed signs.
#pragma once

#include <hipext/compat/base.h>

#include <algorithm>

namespace hipext::compat {

template <class Left, class Right>
using CommonNumber =
    std::enable_if_t<std::is_arithmetic_v<Left> && std::is_arithmetic_v<Right>, decltype(Left() + Right())>;

template <class Left, class Right>
constexpr bool differ_in_sign =
    std::is_integral_v<Left> && std::is_integral_v<Right> && std::is_signed_v<Left> != std::is_signed_v<Right>;

// What `std::min` and `std::max` become in a CUDA file. Code written for torch's hipify may also mix two types.
namespace standard {

using std::max;
using std::min;

#if defined(__HIP__) && __clang_major__ < 19
// That clang's own gives `b` where one is NaN.
constexpr const float& min(const float& a, const float& b) { return b < a ? b : a; }
constexpr const double& min(const double& a, const double& b) { return b < a ? b : a; }
#endif

template <class Left, class Right, std::enable_if_t<!std::is_same_v<Left, Right>, int> = 0>
constexpr auto min(Left a, Right b) -> decltype(+a + +b) {
  return std::min<decltype(+a + +b)>(a, b);
}

template <class Left, class Right, std::enable_if_t<!std::is_same_v<Left, Right>, int> = 0>
constexpr auto max(Left a, Right b) -> decltype(+a + +b) {
  return std::max<decltype(+a + +b)>(a, b);
}

}  // namespace standard
}  // namespace hipext::compat

#if defined(__HIP__)
// Marks a project's own. A host file gets it empty.
#define HIPEXT_OWN_TEMPLATE HIPEXT_OUTRANKS_HIP

// As `fmin` and `fmax`, these pass over a NaN.
#define HIPEXT_EXTREME(name, beats)                                                                                  \
  template <class Left, class Right, HIPEXT_RANKS_LAST>                                                              \
  HIPEXT_HOST_DEVICE hipext::compat::CommonNumber<Left, Right> name(Left a, Right b, None...) {                      \
    const hipext::compat::CommonNumber<Left, Right> first = a, second = b;                                           \
    return first beats second || second != second ? first : second;                                                  \
  }                                                                                                                  \
  template <class Left, class Right,                                                                                 \
            std::enable_if_t<hipext::compat::differ_in_sign<Left, Right> && sizeof(Left) == sizeof(Right), int> = 0> \
  HIPEXT_HOST_DEVICE hipext::compat::CommonNumber<Left, Right> name(Left a, Right b) HIPEXT_OUTRANKS_HIP {           \
    const hipext::compat::CommonNumber<Left, Right> first = a, second = b;                                           \
    return first beats second ? first : second;                                                                      \
  }                                                                                                                  \
  template <class = void>                                                                                            \
  HIPEXT_HOST_DEVICE unsigned u##name(unsigned a, unsigned b) {                                                      \
    return a beats b ? a : b;                                                                                        \
  }                                                                                                                  \
  template <class = void>                                                                                            \
  HIPEXT_HOST_DEVICE long long ll##name(long long a, long long b) {                                                  \
    return a beats b ? a : b;                                                                                        \
  }                                                                                                                  \
  template <class = void>                                                                                            \
  HIPEXT_HOST_DEVICE unsigned long long ull##name(unsigned long long a, unsigned long long b) {                      \
    return a beats b ? a : b;                                                                                        \
  }
HIPEXT_EXTREME(min, <)
HIPEXT_EXTREME(max, >)
#undef HIPEXT_EXTREME
#endif
