// Stands in for the primitives of <cuda_pipeline.h>. A copy is done at once, so there is nothing to wait for.
#pragma once

#include <hipext/compat/base.h>

#if defined(__HIP__)
// `bytes` is 4, 8 or 16, and both addresses are aligned to it. The last `zeros` bytes are not read.
template <class = void>
HIPEXT_DEVICE void __pipeline_memcpy_async(void* to, const void* from, size_t bytes, size_t zeros = 0) {
  __builtin_memcpy(__builtin_assume_aligned(to, 4), __builtin_assume_aligned(from, 4), bytes - zeros);
  __builtin_memset(static_cast<char*>(to) + bytes - zeros, 0, zeros);
}

template <class = void>
HIPEXT_DEVICE void __pipeline_commit() {}

template <class = void>
HIPEXT_DEVICE void __pipeline_wait_prior(size_t) {}
#endif
