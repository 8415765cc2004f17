// `<<<>>>` drops the runtime's answer, and many packages never ask for it. So a launch that CUDA would have run, and
// that HIP refuses, throws here. The link sends the runtime's functions through these with `--wrap`.
#pragma once

#if !defined(__HIP_DEVICE_COMPILE__)
#include <cxxabi.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

#define HIPEXT_HIDDEN __attribute__((visibility("hidden")))

// The kernels that have code only for a newer NVIDIA GPU than the profile's. A build that finds some defines this.
extern "C" HIPEXT_HIDDEN __attribute__((weak)) const char* const hipext_empty_kernels[];

namespace hipext::launches {

struct Kernel {
  const void* handle;
  const char* name;
  const Kernel* next;
};

HIPEXT_HIDDEN inline const Kernel *all = nullptr, *empty = nullptr;

inline const Kernel* find(const Kernel* kernel, const void* handle) {
  while (kernel && kernel->handle != handle) kernel = kernel->next;
  return kernel;
}

template <class... Numbers>
[[noreturn]] HIPEXT_HIDDEN void refuse(const void* handle, const char* format, Numbers... numbers) {
  const Kernel* const kernel = find(all, handle);
  char* const readable = kernel ? abi::__cxa_demangle(kernel->name, nullptr, nullptr, nullptr) : nullptr;
  const char* const name = !kernel                              ? "of another library"
                           : readable && kernel->name[0] == '_' ? readable
                                                                : kernel->name;
  char message[1024];
  const int length = snprintf(message, sizeof message, "the kernel %.600s was not launched: ", name);
  snprintf(message + length, sizeof message - length, format, numbers...);
  free(readable);
#if defined(__cpp_exceptions)
  throw std::runtime_error(message);
#else
  fprintf(stderr, "%s\n", message);
  abort();
#endif
}

inline bool cuda_would_run(dim3 blocks, dim3 threads, size_t shared_bytes) {
  const unsigned long long count = 1ull * threads.x * threads.y * threads.z;
  const bool has_grid = blocks.x - 1 < 0x7fffffff && blocks.y - 1 < 65535 && blocks.z - 1 < 65535;
  return has_grid && count - 1 < 1024 && threads.z <= 64 && shared_bytes <= 227 * 1024;
}

struct SharedMemory {
  size_t bytes;
  int limit;

  bool is_too_much() const { return limit > 0 && bytes > size_t(limit); }
};

HIPEXT_HIDDEN inline SharedMemory shared_memory(const void* handle, size_t dynamic_bytes) {
  hipFuncAttributes kernel = {};
  int device = 0, limit = 0;
  (void)hipFuncGetAttributes(&kernel, handle);
  (void)hipGetDevice(&device);
  (void)hipDeviceGetAttribute(&limit, hipDeviceAttributeMaxSharedMemoryPerBlock, device);
  return {dynamic_bytes + kernel.sharedSizeBytes, limit};
}

[[noreturn]] HIPEXT_HIDDEN inline void explain(const void* handle, dim3 threads, size_t shared_bytes,
                                               hipError_t error) {
  hipFuncAttributes kernel = {};
  (void)hipFuncGetAttributes(&kernel, handle);
  const SharedMemory memory = shared_memory(handle, shared_bytes);
  (void)hipGetLastError();  // Or the next check, anywhere, would report it again.
  const int count = threads.x * threads.y * threads.z;
  if (memory.is_too_much()) {
    refuse(handle, "it asks for %zu bytes of shared memory, and this GPU allows a block %d.", memory.bytes,
           memory.limit);
  }
  if (kernel.maxThreadsPerBlock > 0 && count > kernel.maxThreadsPerBlock) {
    refuse(handle, "it asks for %d threads a block, and its limit on this GPU is %d.", count,
           kernel.maxThreadsPerBlock);
  }
  refuse(handle, "HIP refused blocks of %d threads with %zu bytes of shared memory: %s.", count, memory.bytes,
         hipGetErrorString(error));
}

template <class Launch>
HIPEXT_HIDDEN hipError_t checked(const void* handle, dim3 blocks, dim3 threads, size_t shared_bytes, Launch launch) {
  if (!cuda_would_run(blocks, threads, shared_bytes)) return launch();
  if (find(empty, handle)) {
    refuse(handle, "it has code only for a newer NVIDIA GPU, and %s.", "would compute nothing here");
  }
  if (1ull * blocks.x * threads.x > 0xffffffff) {
    refuse(handle, "it asks for %u blocks of %u threads along x, and HIP's limit is 4294967295 threads there.",
           blocks.x, threads.x);
  }
  const hipError_t error = launch();
  if (error != hipSuccess && error != hipErrorNoDevice) explain(handle, threads, shared_bytes, error);
  return error;
}

// A package may ask for much and then settle for less, so this cannot throw. One that gives up says "invalid argument".
HIPEXT_HIDDEN inline void tell_of_too_much_shared_memory(const void* handle, int dynamic_bytes) {
  const SharedMemory memory = shared_memory(handle, dynamic_bytes);
  static bool has_told = false;
  if (memory.is_too_much() && !__atomic_exchange_n(&has_told, true, __ATOMIC_RELAXED)) {
    fprintf(stderr, "hipext: a kernel asks for %zu bytes of shared memory, and this GPU allows a block %d.\n",
            memory.bytes, memory.limit);
  }
}

}  // namespace hipext::launches

// A wrapper is made in every file, and the linker keeps one.
#define HIPEXT_WRAP(name, Bytes)                                                                                  \
  extern "C" __attribute__((weak)) hipError_t __real_##name(const void*, dim3, dim3, void**, Bytes, hipStream_t); \
  extern "C" HIPEXT_HIDDEN __attribute__((used)) inline hipError_t __wrap_##name(                                 \
      const void* handle, dim3 blocks, dim3 threads, void** arguments, Bytes shared_bytes, hipStream_t stream) {  \
    return hipext::launches::checked(handle, blocks, threads, shared_bytes, [&] {                                 \
      return __real_##name(handle, blocks, threads, arguments, shared_bytes, stream);                             \
    });                                                                                                           \
  }
HIPEXT_WRAP(hipLaunchKernel, size_t)
HIPEXT_WRAP(hipLaunchKernel_spt, size_t)
HIPEXT_WRAP(hipLaunchCooperativeKernel, unsigned)
#undef HIPEXT_WRAP

extern "C" __attribute__((weak)) hipError_t __real_hipFuncSetAttribute(const void*, hipFuncAttribute, int);

extern "C" HIPEXT_HIDDEN __attribute__((used)) inline hipError_t __wrap_hipFuncSetAttribute(const void* handle,
                                                                                            hipFuncAttribute attribute,
                                                                                            int value) {
  const hipError_t error = __real_hipFuncSetAttribute(handle, attribute, value);
  if (error != hipErrorInvalidValue || attribute != hipFuncAttributeMaxDynamicSharedMemorySize || value < 0)
    return error;
  hipext::launches::tell_of_too_much_shared_memory(handle, value);
  return __real_hipFuncSetAttribute(handle, attribute, value);  // So that it is HIP's last error again.
}

extern "C" void __real___hipRegisterFunction(void**, const void*, char*, const char*, int, void*, void*, void*, void*,
                                             void*);

// The loader calls this, one kernel after another.
extern "C" HIPEXT_HIDDEN __attribute__((used)) inline void __wrap___hipRegisterFunction(
    void** module, const void* handle, char* function, const char* name, int limit, void* thread, void* block,
    void* threads, void* blocks, void* lanes) {
  using namespace hipext::launches;
  all = new Kernel{handle, name, all};
  for (const char* const* listed = hipext_empty_kernels; listed && *listed; ++listed) {
    if (!strcmp(*listed, name)) empty = new Kernel{handle, name, empty};
  }
  __real___hipRegisterFunction(module, handle, function, name, limit, thread, block, threads, blocks, lanes);
}

#undef HIPEXT_HIDDEN
#endif
