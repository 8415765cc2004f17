// What nvcc takes, and clang only after hipext has edited it.
#include "program.cuh"

struct Best {
  float score = -1;
  int place = -1;
};

template <class T>
struct Counted {
  T count;
  __device__ Counted() : count(99) {}
};

__shared__ Best of_the_file[2];

template <class T>
__device__ __forceinline__ T mirrored(int thread) {
  static __shared__ __align__(16) Counted<T> first[kThreads], second[2][kThreads];
  const auto fill = [=](T value) { first[thread].count = value, second[1][thread].count = 2 * value; };
  fill(thread);
  __syncthreads();
  return first[kThreads - 1 - thread].count + second[1][(thread + 1) % kThreads].count;
}

PROGRAM(shared_with_constructors) {
  __shared__ Best one;
  if (thread == 7) one = Best{2.5f, thread}, of_the_file[1].place = 11;
  __syncthreads();
  PUT(one.score), PUT(one.place), PUT(of_the_file[1].place), PUT(mirrored<int>(thread)), PUT(mirrored<float>(thread));
}

template <class T>
struct Span {
  T low, high;
  __host__ __device__ Span(T from, T to);
  __device__ T width() const;
  T middle() const;
  __host__ __device__ T operator()(T part) const;
  template <int n>
  __device__ T scaled(T by) const {
    return n * by * low;
  }
};

template <class T>
Span<T>::Span(T from, T to) : low(from), high(to) {}

template <class T>
T Span<T>::width() const {
  return high - low;
}

template <class T>
__host__ __device__ T Span<T>::middle() const {
  return (low + high) / 2;
}

template <class T>
T Span<T>::operator()(T part) const {
  return low + part;
}

__host__ __device__ inline int tripled(int value);
inline int tripled(int value) { return 3 * value; }

#define SCALED(span) span.scaled<4>(2)

template <class T>
__device__ __forceinline__ void measure(Report& report, T thread) {
  const Span<T> span(thread, 500);
  const Span<T>* const pointer = &span;
  PUT(span.width()), PUT(span.middle()), PUT(span(3)), PUT(tripled(thread));
  PUT(span.scaled<2>(3) + pointer->scaled<5>(1));
  const T through_a_macro = SCALED(span);
  PUT(through_a_macro);
}

PROGRAM(loose_declarations) {
  measure(report, thread);
#pragma unroll
  int sum = 0;
#pragma unroll
  for (int step = 0; step < 3; ++step) {
#pragma unroll
    if (step) sum += step * thread;
  }
  PUT(sum);
}

// HIP has functions of these names and parameters.
__device__ inline float powif(float base, int times);
__device__ inline float before_its_definition(float base) { return powif(base, 2); }
__device__ inline float powif(float base, int times) { return base * times; }
static __device__ float unsafeAtomicAdd(float* to, float value) { return value + 1; }
__host__ __device__ inline int __bitextract_u32(unsigned word, unsigned from, unsigned bits) { return word + bits; }

PROGRAM(own_helpers) {
  PUT(before_its_definition(thread)), PUT(powif(3.f, thread));
  PUT(unsafeAtomicAdd(reinterpret_cast<float*>(scratch), float(thread))), PUT(__bitextract_u32(thread, 1, 2));
}

// With a size, each is memory of its own, although the launch asks for none.
PROGRAM(sized_extern_shared) {
  extern __shared__ int rows[kLines][kColumns];
  extern __shared__ int last;
  rows[threadIdx.y][threadIdx.x] = thread;
  if (thread == kThreads - 1) last = -thread;
  __syncthreads();
  PUT(rows[thread % kLines][thread % kColumns]), PUT(last);
}

template <int bits>
struct Field {
  static __device__ unsigned mask() { return (1u << bits) - 1; }
  static __device__ unsigned above() { return ~0u << bits; }
};

#define LOW_BITS(count) (~0ull >> (64 - (count)))

PROGRAM(constant_shifts) {
  PUT(Field<32>::mask()), PUT(Field<33>::mask()), PUT(Field<5>::mask());
  PUT(Field<32>::above()), PUT(Field<5>::above());
  PUT(-8 >> 40), PUT(LOW_BITS(0)), PUT(LOW_BITS(40)), PUT(LOW_BITS(thread % 65));
  unsigned unused = thread;
  unused >>= 32;
}

struct Cost {
  int value;
  __host__ __device__ bool operator<(Cost other) const { return value < other.value; }
};

template <class T>
__host__ __device__ T min(T, T);

PROGRAM(declared_minimum) { PUT(min(Cost{thread}, Cost{100}).value); }

template <class T>
__host__ __device__ T min(T a, T b) {
  return b < a ? a : b;
}
