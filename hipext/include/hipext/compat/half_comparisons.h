// CUDA's operators on pairs hold where both halves do. HIP's `!=` holds where either does, its `<=` holds for NaN, and
// its comparisons of bfloat16 pairs look at the wrong halves.
#pragma once

#include <hipext/compat/floats.h>

#if defined(HIPEXT_PROFILE) && defined(__clang__)

namespace hipext::compat {

// The types are not complete yet.
template <class T>
HIPEXT_HOST_DEVICE float element_at(const void* where, int index) {
  uint16_t bits;
  __builtin_memcpy(&bits, static_cast<const char*>(where) + 2 * index, sizeof bits);
  return Format<T>::widen(bits);
}

}  // namespace hipext::compat

#define HIPEXT_COMPARISON(Type, One, symbol)                                                                        \
  HIPEXT_HOST_DEVICE bool operator symbol(const Type& a, const Type& b) HIPEXT_OUTRANKS_HIP {                       \
    using hipext::compat::element_at;                                                                               \
    const void *first = __builtin_addressof(a), *second = __builtin_addressof(b);                                   \
    const int last = std::is_same_v<Type, One> ? 0 : 1;                                                             \
    return element_at<One>(first, 0) symbol element_at<One>(second, 0) && element_at<One>(first, last)              \
                                                                              symbol element_at<One>(second, last); \
  }
// clang-format off
#if !defined(__HIP_NO_HALF_OPERATORS__)
HIPEXT_COMPARISON(__half2, __half, !=)
HIPEXT_COMPARISON(__half2, __half, <=)
HIPEXT_COMPARISON(__half2, __half, >=)
#endif
HIPEXT_COMPARISON(__hip_bfloat16, __hip_bfloat16, !=)
HIPEXT_COMPARISON(__hip_bfloat162, __hip_bfloat16, !=)
HIPEXT_COMPARISON(__hip_bfloat162, __hip_bfloat16, <)
HIPEXT_COMPARISON(__hip_bfloat162, __hip_bfloat16, <=)
HIPEXT_COMPARISON(__hip_bfloat162, __hip_bfloat16, >)
HIPEXT_COMPARISON(__hip_bfloat162, __hip_bfloat16, >=)
// clang-format on
#undef HIPEXT_COMPARISON

#endif
