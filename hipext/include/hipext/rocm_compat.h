// CUDA's functions on ROCm, with CUDA's results. hipext puts this before every ROCm device file, and before the host
// files that need it. Define HIPEXT_NO_COMPAT to leave it out.
//
// There are two kinds of function here:
//  - One that HIP lacks has CUDA's name.
//  - One for which HIP gives other results is named `__hipext_...`, and hipext renames its uses in the project's own
//    files. The headers of torch and ROCm keep HIP's.
// All are templates, so that a function from the project, or one that a later HIP adds, wins over them.
#pragma once
#pragma GCC system_header

#if defined(__HIP__) && !defined(HIPEXT_NO_COMPAT)
#include <hipext/compat/exceptions.h>  // Before any header of the standard library.
#endif

#if defined(__HIP__) && !defined(HIPEXT_NO_COMPAT)
#include <hipext/compat/hip_runtime.h>
#endif

#if defined(__HIP__)
#include <hip/hip_runtime.h>
#include <hipext/compat/launches.h>
#endif

#ifndef HIPEXT_NO_COMPAT
#include <hipext/compat/half_arithmetic.h>
#include <hipext/compat/half_comparisons.h>
#include <hipext/compat/half_conversions.h>
#include <hipext/compat/min_max.h>
#include <hipext/compat/profile.h>
#include <hipext/compat/runtime_overloads.h>

#ifdef HIPEXT_OLD_GEMM_OVERLOADS
#include <hipext/compat/blas.h>
#endif

#if defined(__HIP__)
#include <hipext/compat/atomics.h>
#include <hipext/compat/integers.h>
#include <hipext/compat/locks.h>
#include <hipext/compat/mathematics.h>
#include <hipext/compat/memory.h>
#include <hipext/compat/rounding.h>
#include <hipext/compat/runtime.h>
#include <hipext/compat/shifts.h>
#include <hipext/compat/simd.h>
#include <hipext/compat/torch_warps.h>
#include <hipext/compat/warp.h>
#endif
#endif
