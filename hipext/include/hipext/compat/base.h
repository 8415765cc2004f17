// What the other headers of this folder share.
#pragma once

#include <cstdint>
#include <type_traits>

#if defined(__HIP__)
#define HIPEXT_HOST_DEVICE __host__ __device__ inline __attribute__((always_inline))
#define HIPEXT_DEVICE __device__ inline __attribute__((always_inline))
#else
#define HIPEXT_HOST_DEVICE inline
#endif

// Ends the parameters of a template whose function ends in `None...`. That empty pack ranks it below a template of the
// project's that takes the same arguments.
#define HIPEXT_RANKS_LAST class... None, std::enable_if_t<sizeof...(None) == 0, int> = 0

// Between overloads that are otherwise equal, clang takes one with this mark.
#if defined(__clang__)
#define HIPEXT_OUTRANKS_HIP __attribute__((enable_if(true, "")))
#else
#define HIPEXT_OUTRANKS_HIP
#endif

namespace hipext::compat {

template <class To, class From>
HIPEXT_HOST_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

// A parameter of this type takes no part in deducing `T`.
template <class T>
using NotDeduced = std::enable_if_t<true, T>;

template <int bytes>
using UnsignedOf =
    std::conditional_t<bytes == 1, uint8_t,
                       std::conditional_t<bytes == 2, uint16_t, std::conditional_t<bytes == 4, uint32_t, uint64_t>>>;

}  // namespace hipext::compat
