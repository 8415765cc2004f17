// CUDA's functions between generic addresses and those of a state space.
//
// A shared address is an offset into LDS, and fits 32 bits as on NVIDIA's GPUs. The others stay generic.
#pragma once

#include <hipext/compat/base.h>

#define HIPEXT_PTX_GLOBAL __attribute__((address_space(1)))
#define HIPEXT_PTX_SHARED __attribute__((address_space(3)))

namespace hipext::ptx {

HIPEXT_DEVICE uint32_t shared_address(const void* pointer) { return uintptr_t((HIPEXT_PTX_SHARED const void*)pointer); }

template <class T>
HIPEXT_DEVICE HIPEXT_PTX_SHARED T* shared_pointer(uint32_t address) {
  return (HIPEXT_PTX_SHARED T*)uintptr_t{address};
}

HIPEXT_DEVICE bool is_shared([[maybe_unused]] const void* pointer) {
#if defined(__HIP_DEVICE_COMPILE__)
  return __builtin_amdgcn_is_shared((const __attribute__((address_space(0))) void*)pointer);
#else
  return false;  // The host's pass only reads device code.
#endif
}

}  // namespace hipext::ptx

#define HIPEXT_PTX_CONVERSIONS(from_generic, to_generic, narrowed, widened) \
  template <class = void>                                                   \
  HIPEXT_DEVICE size_t from_generic(const void* pointer) {                  \
    return narrowed(pointer);                                               \
  }                                                                         \
  template <class = void>                                                   \
  HIPEXT_DEVICE void* to_generic(size_t address) {                          \
    return (void*)widened(address);                                         \
  }
HIPEXT_PTX_CONVERSIONS(__cvta_generic_to_shared, __cvta_shared_to_generic, hipext::ptx::shared_address,
                       hipext::ptx::shared_pointer<char>)
HIPEXT_PTX_CONVERSIONS(__cvta_generic_to_global, __cvta_global_to_generic, size_t, )
HIPEXT_PTX_CONVERSIONS(__cvta_generic_to_constant, __cvta_constant_to_generic, size_t, )
HIPEXT_PTX_CONVERSIONS(__cvta_generic_to_local, __cvta_local_to_generic, size_t, )
#undef HIPEXT_PTX_CONVERSIONS

template <class = void>
HIPEXT_DEVICE unsigned __isShared(const void* pointer) {
  return hipext::ptx::is_shared(pointer);
}
