// What every kernel uses. With tile.cuh, the only file of the portable kernels that tells the vendors apart.
#pragma once

#include <hipext/half.h>
#include <hipext/launch.h>
#include <hipext/wave.h>

#include <atomic>
#include <cmath>
#include <utility>

#include "array.h"

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
// Moves a branch out of the main loop's way.
#define SELDOM(condition) __builtin_expect(bool(condition), false)

namespace kernels {

using hipext::bfloat16;
using hipext::float16;
using hipext::from_float;
using hipext::to_float;
using hipext::wave_size;

constexpr float kLog2E = 1.4426950408889634f;

// NVIDIA's GPUs from 8.0 on copy to shared memory in the background, and have more of it.
#if !defined(__HIP__) && (!defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800)
#define HAS_ASYNC_COPY
constexpr int kSharedBytes = 99 * 1024;
#else
constexpr int kSharedBytes = 64 * 1024;
#endif
constexpr bool kRoomy = kSharedBytes > 64 * 1024;

template <class A, class B>
__host__ __device__ constexpr auto ceil_div(A count, B step) {
  return (count + step - 1) / step;
}

template <class T>
__host__ __device__ constexpr T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
__host__ __device__ constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

// A grid's extent. A count that would wrap is refused.
inline unsigned blocks(int64_t count) {
  if (count > INT32_MAX) throw std::runtime_error("the input needs more blocks than a grid has");
  return static_cast<unsigned>(count);
}

// Runs `count` blocks, in several launches if one grid cannot hold them. The kernel's first parameter is what to add to
// `blockIdx.x`.
template <class... Parameters, class... Arguments>
void launch_blocks(const char* name, void (*kernel)(unsigned, Parameters...), int32_t device, int64_t count,
                   unsigned threads, size_t shared_bytes, const Arguments&... arguments) {
  const unsigned total = blocks(count), most = hipext::most_blocks(threads);
  for (unsigned first = 0; first < total; first += most) {
    hipext::launch(name, kernel, device, {lesser(most, total - first), threads, shared_bytes}, first, arguments...);
  }
}

#if !defined(__HIP__)
// What the kernel that this device runs was compiled for, such as 80. It may be an older GPU's PTX. The answer is kept
// for all kernels of one type, so they must be built for the same targets.
template <class Kernel>
int ptx_version(Kernel* kernel, int32_t device) {
  constexpr int kMostDevices = 128;  // torch's index of a device has seven bits.
  static std::atomic<int> versions[kMostDevices];
  if (!versions[device]) {
    cudaFuncAttributes attributes{};
    cudaFuncGetAttributes(&attributes, kernel);
    hipext::check_launch("a kernel");
    versions[device] = attributes.ptxVersion;
  }
  return versions[device];
}
#endif

// As `launch_blocks`, but from NVIDIA's 9.0 on the kernel may start while the one before it still runs (programmatic
// dependent launch). It must call `await_earlier_kernel` before it touches memory.
template <class... Parameters, class... Arguments>
void launch_dependent(const char* name, void (*kernel)(unsigned, Parameters...), int32_t device, int64_t count,
                      unsigned threads, const Arguments&... arguments) {
#if !defined(__HIP__)
  if (count && ptx_version(kernel, device) >= 90) {
    cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{blocks(count), threads, 0, hipext::current_stream(device), &early, 1};
    cudaLaunchKernelEx(&config, kernel, 0u, arguments...);
    return hipext::check_launch(name);
  }
#endif
  launch_blocks(name, kernel, device, count, threads, 0, arguments...);
}

DEVICE void let_dependent_start() {
#if !defined(__HIP__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void await_earlier_kernel() {
#if !defined(__HIP__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Calls `body` with a value of the element type.
template <class Body>
void with_half_type(Dtype dtype, Body body) {
  if (dtype == Dtype::float16) return body(float16());
  if (dtype == Dtype::bfloat16) return body(bfloat16());
  throw std::runtime_error("no kernel has that dtype");
}

template <class Body>
void with_float_type(Dtype dtype, Body body) {
  dtype == Dtype::float32 ? body(float()) : with_half_type(dtype, body);
}

DEVICE int lane() { return threadIdx.x % wave_size; }

// Tells the compiler that all lanes agree, so that what follows from the value stays in scalar registers. Every lane
// must take part.
DEVICE int uniform(int value) {
#if defined(__HIP__)
  return __builtin_amdgcn_readfirstlane(value);
#else
  return __shfl_sync(0xffffffffu, value, 0);
#endif
}

DEVICE int wave() {
#if defined(__HIP__)
  return uniform(threadIdx.x / wave_size);
#else
  return threadIdx.x / wave_size;
#endif
}

// Every lane of the wave must take part.
DEVICE bool in_any_lane(bool condition) {
#if defined(__HIP__)
  return __builtin_amdgcn_ballot_w64(condition);
#else
  return __any_sync(0xffffffffu, condition);
#endif
}

// `__syncthreads` for shared memory alone. On RDNA that also waits for global loads and stores, and empties a cache.
DEVICE void sync_shared() {
#if defined(__AMDGCN__) && __clang_major__ >= 20
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
#else
  __syncthreads();
#endif
}

// AMD's compiler moves no instruction across this. Left alone, it starts so many reads early that registers spill.
DEVICE void schedule_barrier() {
#if defined(__AMDGCN__)
  __builtin_amdgcn_sched_barrier(0);
#endif
}

// The same value, but AMD's compiler computes it before this point, and what follows from it after.
template <class T>
DEVICE T pinned(T value) {
#if defined(__AMDGCN__)
  asm volatile("" : "+v"(value));
#endif
  return value;
}

template <class To, class From>
DEVICE To bit_cast(From from) {
  return __builtin_bit_cast(To, from);
}

// Values that move to and from memory together.
template <class T, int N, bool Paired = sizeof(T) == 2 && N % 2 == 0>
struct alignas(lesser<int>(sizeof(T) * N, 16)) Pack {
  T values[N];

  DEVICE T& operator[](int i) { return values[i]; }
  DEVICE const T& operator[](int i) const { return values[i]; }
  DEVICE void set(int i, T value) { values[i] = value; }
};

// 16-bit values stay two to a word. A compiler would take an array of them apart and put it together again.
template <class T, int N>
struct Pack<T, N, true> {
  Pack<uint32_t, N / 2> words;

  DEVICE T operator[](int i) const { return bit_cast<T>(uint16_t(words[i / 2] >> i % 2 * 16)); }

  DEVICE void set(int i, T value) {
    const uint32_t bits = bit_cast<uint16_t>(value);
    words[i / 2] = i % 2 ? (words[i / 2] & 0xffff) | bits << 16 : (words[i / 2] & 0xffff0000) | bits;
  }
};

template <int N, class T>
DEVICE Pack<T, N> load(const T* from) {
  return *reinterpret_cast<const Pack<T, N>*>(from);
}

// From global memory. Where AMD's compiler cannot tell, it uses a load that every read of shared memory waits for.
DEVICE Pack<uint32_t, 4> load_global(const void* from) {
#if defined(__AMDGCN__)
  using Words = uint32_t __attribute__((vector_size(16)));
  return bit_cast<Pack<uint32_t, 4>>(*(const Words __attribute__((address_space(1)))*)from);
#else
  return load<4>(static_cast<const uint32_t*>(from));
#endif
}

// Asks for 128 bytes to be brought into the L2. Most AMD GPUs have no such instruction.
DEVICE void prefetch([[maybe_unused]] const void* from) {
#if !defined(__HIP__)
  asm volatile("prefetch.global.L2 [%0];" ::"l"(from));
#endif
}

template <class T, int N>
DEVICE void store(T* to, Pack<T, N> pack) {
  *reinterpret_cast<Pack<T, N>*>(to) = pack;
}

template <class T, int N>
DEVICE Pack<float, N> widen(const Pack<T, N>& pack) {
  Pack<float, N> wide;
  UNROLL for (int i = 0; i < N; ++i) {
    if constexpr (std::is_same_v<T, bfloat16> && N % 2 == 0) {
      wide[i] = bit_cast<float>(i % 2 ? pack.words[i / 2] & 0xffff0000 : pack.words[i / 2] << 16);
    } else {
      wide[i] = to_float(pack[i]);
    }
  }
  return wide;
}

template <class T, int N>
DEVICE Pack<T, N> narrow(const Pack<float, N>& wide) {
  Pack<T, N> pack;
  if constexpr (sizeof(T) == 2 && N % 2 == 0) {
    UNROLL for (int i = 0; i < N / 2; ++i) pack.words[i] = hipext::pack_pair<T>(wide[2 * i], wide[2 * i + 1]);
  } else {
    UNROLL for (int i = 0; i < N; ++i) pack[i] = from_float<T>(wide[i]);
  }
  return pack;
}

// The low halves of two words, or their high halves, as one word.
DEVICE uint32_t halves_of(uint32_t first, uint32_t second, bool high) {
#if defined(__HIP__)
  return __builtin_amdgcn_perm(second, first, high ? 0x07060302 : 0x05040100);
#else
  return __byte_perm(first, second, high ? 0x7632 : 0x5410);
#endif
}

// As `narrow`, for results of arithmetic on 16-bit inputs. Most AMD GPUs round to bf16 in software, and half of that
// work guards NaNs that have low bits set, which such arithmetic never makes.
template <class T, int N>
DEVICE Pack<T, N> narrow_results(const Pack<float, N>& wide) {
#if defined(__HIP__) && !defined(__gfx950__)
  if constexpr (sizeof(T) == 2) {
    constexpr bool kIsBfloat16 = std::is_same_v<T, bfloat16>;
    // To nearest even: bf16 in a word's high half, and fp16 in its low one.
    const auto round = [](float value) -> uint32_t {
      const uint32_t bits = bit_cast<uint32_t>(value);
      return kIsBfloat16 ? bits + 0x7fff + (bits >> 16 & 1) : bit_cast<uint16_t>(from_float<float16>(value));
    };
    Pack<T, N> pack;
    UNROLL for (int i = 0; i < N / 2; ++i) {
      pack.words[i] = halves_of(round(wide[2 * i]), round(wide[2 * i + 1]), kIsBfloat16);
    }
    return pack;
  }
#endif
  return narrow<T>(wide);
}

// Hopper's swizzled layouts need this alignment.
struct alignas(1024) SharedUnit {};

// The launch's shared memory.
template <class Layout>
DEVICE Layout& shared() {
  extern __shared__ SharedUnit shared_memory[];
  return *reinterpret_cast<Layout*>(shared_memory);
}

// A block's shared memory, for which its launch must ask with `kDynamicBytes`. On AMD it is static, so that the
// compiler knows how many waves fit a SIMD. CUDA allows that only up to 48 KB, and the simulator watches dynamic
// memory.
#if defined(__HIP__) && !defined(KERNELS_SIMULATED)
template <class Layout>
constexpr size_t kDynamicBytes = 0;

template <class Layout>
DEVICE Layout& block_memory() {
  __shared__ Pack<uint32_t, 4> memory[ceil_div(sizeof(Layout), 16)];
  return *reinterpret_cast<Layout*>(memory);
}
#else
template <class Layout>
constexpr size_t kDynamicBytes = sizeof(Layout);

template <class Layout>
DEVICE Layout& block_memory() {
  static_assert(sizeof(Layout) <= kSharedBytes);
  return shared<Layout>();
}
#endif

// One instruction each, good to about two units in the last place.
DEVICE float quick_exp2(float x) {
#if defined(__HIP__)
  return __builtin_amdgcn_exp2f(x);
#else
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#endif
}

DEVICE float quick_log2(float x) {
#if defined(__HIP__)
  return __builtin_amdgcn_logf(x);
#else
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#endif
}

DEVICE float quick_reciprocal(float x) {
#if defined(__HIP__)
  return __builtin_amdgcn_rcpf(x);
#else
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#endif
}

DEVICE float sigmoid(float x) { return quick_reciprocal(1 + quick_exp2(-kLog2E * x)); }

// The floats that one lane adds to at a time.
#if defined(__HIP__)
constexpr int kAtomicRun = 1;
#else
constexpr int kAtomicRun = 4;
#endif

// To global memory that torch allocated. The run that starts with value i goes to `to + i * wave_size`.
template <int N>
DEVICE void add_atomically(float* to, const float (&values)[N]) {
#if defined(__AMDGCN__) && \
    (defined(__GFX10__) || defined(__gfx900__) || defined(__gfx906__) || defined(__gfx9_generic__))
  // These GPUs add by compare-and-swap. All the first attempts travel together, and few need a second.
  float seen[N];
  bool added[N];
  UNROLL for (int i = 0; i < N; ++i) {
    seen[i] = __hip_atomic_load(to + i * wave_size, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  }
  UNROLL for (int i = 0; i < N; ++i) {
    const uint32_t before = bit_cast<uint32_t>(seen[i]), after = bit_cast<uint32_t>(seen[i] + values[i]);
    added[i] = atomicCAS(reinterpret_cast<uint32_t*>(to + i * wave_size), before, after) == before;
  }
  UNROLL for (int i = 0; i < N; ++i) {
    if (!added[i]) unsafeAtomicAdd(to + i * wave_size, values[i]);
  }
#elif defined(__HIP__)
  UNROLL for (int i = 0; i < N; ++i) unsafeAtomicAdd(to + i * wave_size, values[i]);
#elif __CUDA_ARCH__ >= 900
  UNROLL for (int i = 0; i < N; i += 4) {
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to + i * wave_size), "f"(values[i]),
                 "f"(values[i + 1]), "f"(values[i + 2]), "f"(values[i + 3]));
  }
#else
  UNROLL for (int i = 0; i < N; ++i) atomicAdd(to + i / 4 * 4 * wave_size + i % 4, values[i]);
#endif
}

// Data that is read once should not push the rest out of the caches.
enum class Reuse { likely, never };

#if !defined(__HIP__) && defined(HAS_ASYNC_COPY)

DEVICE uint64_t evict_first() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

DEVICE Pack<uint32_t, 4> load_once(const void* from) {
  Pack<uint32_t, 4> words;
  asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(from), "l"(evict_first()));
  return words;
}

// Starts a copy of 16 bytes to shared memory, or of zeros unless `valid`.
template <Reuse reuse = Reuse::likely>
DEVICE void start_copy(void* to, const void* from, bool valid = true) {
  const uint32_t address = __cvta_generic_to_shared(to), bytes = valid ? 16 : 0;
  if constexpr (reuse == Reuse::never) {
    asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, %3;" ::"r"(address), "l"(from),
                 "r"(bytes), "l"(evict_first()));
  } else {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(bytes));
  }
}

// Closes a batch of this thread's copies.
DEVICE void end_batch() { asm volatile("cp.async.commit_group;"); }

// Waits for all of this thread's batches but the latest `Pending`.
template <int Pending = 0>
DEVICE void await_batches() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

#else

// These GPUs take no hints, and finish a copy at once.
DEVICE Pack<uint32_t, 4> load_once(const void* from) { return load<4>(static_cast<const uint32_t*>(from)); }

template <Reuse = Reuse::likely>
DEVICE void start_copy(void* to, const void* from, bool valid = true) {
  store(static_cast<uint32_t*>(to), valid ? load_once(from) : Pack<uint32_t, 4>{});
}

DEVICE void end_batch() {}

template <int Pending = 0>
DEVICE void await_batches() {}

#endif

}  // namespace kernels
