// Inline PTX on ROCm. hipext puts this before each device file that has some.
//
// `ptx/statement.h` shows what becomes of a statement, and `ptx/form.h` how an instruction is defined. The families
// follow the chapter "Instructions" of NVIDIA's manual of PTX.
#pragma once
#pragma GCC system_header

#if !defined(HIPEXT_NO_COMPAT)
#include <hipext/ptx/operands.h>

#if defined(__HIP__)
#include <hip/hip_runtime.h>
#include <hipext/ptx/addresses.h>

// With no debugger, `brkpt` ends the kernel as `trap` does.
template <class = void>
HIPEXT_DEVICE void __brkpt() {
  __builtin_trap();
}
#endif

#if defined(__HIP_DEVICE_COMPILE__)
#include <hipext/ptx/approximations.h>
#include <hipext/ptx/atomics.h>
#include <hipext/ptx/bits.h>
#include <hipext/ptx/comparisons.h>
#include <hipext/ptx/conversions.h>
#include <hipext/ptx/copies.h>
#include <hipext/ptx/floats.h>
#include <hipext/ptx/integers.h>
#include <hipext/ptx/matrices.h>
#include <hipext/ptx/memory.h>
#include <hipext/ptx/statement.h>
#include <hipext/ptx/synchronization.h>
#include <hipext/ptx/video.h>
#endif
#endif
