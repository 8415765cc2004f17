// Takes the place of <cuda/pipeline>, for the pipeline of one thread. A copy is done at once, so nothing has to wait.
#pragma once

#include <hipext/compat/base.h>

#include <cstddef>

namespace cuda {

enum thread_scope { thread_scope_system, thread_scope_device, thread_scope_block, thread_scope_thread };

template <size_t alignment>
struct aligned_size_t {
  static constexpr size_t align = alignment;
  size_t value;

  HIPEXT_HOST_DEVICE explicit constexpr aligned_size_t(size_t bytes) : value(bytes) {}
  HIPEXT_HOST_DEVICE constexpr operator size_t() const { return value; }
};

template <thread_scope scope>
class pipeline {
  static_assert(scope == thread_scope_thread, "hipext translates only the pipeline of one thread");

 public:
  HIPEXT_HOST_DEVICE void producer_acquire() {}
  HIPEXT_HOST_DEVICE void producer_commit() {}
  HIPEXT_HOST_DEVICE void consumer_wait() {}
  HIPEXT_HOST_DEVICE void consumer_release() {}
};

HIPEXT_HOST_DEVICE pipeline<thread_scope_thread> make_pipeline() { return {}; }

template <uint8_t prior>
HIPEXT_HOST_DEVICE void pipeline_consumer_wait_prior(pipeline<thread_scope_thread>&) {}

HIPEXT_HOST_DEVICE void memcpy_async(void* to, const void* from, size_t bytes, pipeline<thread_scope_thread>&) {
  __builtin_memcpy(to, from, bytes);
}

template <size_t alignment>
HIPEXT_HOST_DEVICE void memcpy_async(void* to, const void* from, aligned_size_t<alignment> bytes,
                                     pipeline<thread_scope_thread>&) {
  __builtin_memcpy(__builtin_assume_aligned(to, alignment), __builtin_assume_aligned(from, alignment), bytes);
}

}  // namespace cuda
