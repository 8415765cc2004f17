// A project's own overloads are called, also where HIP or hipext has one of the same name.
#include "program.cuh"

// Not what HIP's operators do, so that the results tell them apart.
inline __host__ __device__ float2 operator/(float2 a, float2 b) { return make_float2(a.x / b.y, a.y / b.x); }
inline __host__ __device__ float3 operator*(const float3& a, const float3& b) { return {a.z * b.x, a.y, b.z}; }
inline __host__ __device__ void operator+=(float2& a, float2 b) { a.x += b.y, a.y += b.x; }
inline __host__ __device__ int2& operator*=(int2& a, const int2& b) { return a.x *= b.y, a; }
inline __host__ __device__ int2 operator-(const int2& a) { return make_int2(-a.y, -a.x); }

struct Wrapped {
  int value;
};

__device__ inline Wrapped __shfl_xor_sync(unsigned mask, Wrapped wrapped, int bits) {
  return {1000 + __shfl_xor_sync(mask, wrapped.value, bits)};
}

__device__ inline int min(Wrapped a, Wrapped b) { return 2000 + min(a.value, b.value); }

PROGRAM(own_overloads) {
  float2 pair = make_float2(thread, 3) / make_float2(2, 4);
  pair += make_float2(10, 20);
  PUT(pair.x), PUT(pair.y);
  const float3 triple = make_float3(1, 2, thread) * make_float3(4, 5, 6);
  PUT(triple.x), PUT(triple.y), PUT(triple.z);
  int2 whole = make_int2(thread, 7);
  whole *= make_int2(2, 3);
  PUT((-whole).x), PUT((-whole).y);
  PUT(__shfl_xor_sync(0xffffu << (thread & 16), Wrapped{thread}, 1).value);
  PUT(min(Wrapped{thread}, Wrapped{100}));
}

// HIP has a template for each of these calls that is the closer match, or as close.
typedef ushort4 Pixel;
using Turn = double2;
#define SHIFTING(symbol) \
  __device__ inline short2 operator symbol(short2 a, long bits) { return make_short2(a.y symbol bits, a.x); }
SHIFTING(<<)
SHIFTING(>>)

__device__ inline Pixel operator*(Pixel p, float gain) { return make_ushort4(p.x * gain, p.y * gain, p.z * gain, p.w); }
__device__ inline void operator/=(Pixel& p, double loss) { p.x /= loss; }
__device__ inline float2 operator/(float size, const short2& p) { return make_float2(size / p.x, size / p.y); }
__device__ inline bool operator==(const Pixel& a, const Pixel& b) { return a.x == b.x; }
__device__ inline Pixel& operator++(Pixel& p) { return p.w += 7, p; }

template <class T, class = std::enable_if_t<std::is_same_v<T, Turn>>>
__device__ inline T operator*(T a, T b) {
  return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x};
}

template <class T, class = std::enable_if_t<std::is_same_v<T, Turn>>>
__device__ inline T operator-(const T& a) {
  return {a.x, -a.y};
}

template <class T, class Step>
__device__ inline std::enable_if_t<std::is_same_v<T, Turn>> operator+=(T& a, const Step& step) {
  a.y += step;
}

namespace geometry {
__device__ inline char3 operator+(char3 a, float step) { return make_char3(a.x + 2 * step, a.y, a.z); }
}  // namespace geometry

PROGRAM(own_operators) {
  Pixel pixel = make_ushort4(thread, 10, 20, 30) * 1.5;
  PUT(pixel.x), PUT(pixel.y), PUT(pixel.w);
  pixel /= 0.25f;
  ++pixel;
  PUT(pixel.x), PUT(pixel.y), PUT(pixel.w), PUT(pixel == make_ushort4(12, 0, 0, 0));
  const short2 place = make_short2(4, 64 + thread);
  PUT(float((thread / place).x)), PUT((place << 2).x), PUT((place >> 1).y);
  Turn turn = -(make_double2(1, thread) * make_double2(3, 4));
  turn += 2;
  PUT(turn.x), PUT(turn.y);
  using namespace geometry;
  const char3 moved = make_char3(thread % 50, 1, 2) + 3;
  PUT(moved.x), PUT(moved.y);
}

// CUDA has no such atomics, and HIP has. These do something else, so that the results tell them apart.
__device__ inline float atomicMax(float* to, float value) { return atomicAdd(to, 2 * value); }
static __device__ void atomicMin(double* to, const double& value) { atomicAdd(to, 3 * value); }
__device__ inline unsigned long atomicOr(unsigned long* to, int value) { return *to += value; }

template <class T>
__device__ inline std::enable_if_t<std::is_floating_point_v<T>, T> atomicSub(T* to, T value) {
  return atomicAdd(to, -4 * value);
}

namespace locking {
__device__ inline float atomicCAS(float* to, float expected, float value) { return *to = expected + value; }
}  // namespace locking

PROGRAM(own_atomics) {
  using namespace locking;
  float* const single = reinterpret_cast<float*>(scratch) + thread;
  double* const wide = reinterpret_cast<double*>(scratch + 256) + thread;
  atomicMax(single, thread), atomicMax(single, 0.5);
  PUT(*single);
  atomicSub(single, 1.f);
  PUT(*single);
  PUT(atomicCAS(single, 1, thread));
  atomicMin(wide, thread);
  PUT(*wide);
  __shared__ unsigned long counts[kThreads];
  counts[thread] = 5;
  PUT(atomicOr(counts + thread, 5ul));
  atomicMax(scratch + 800, thread), atomicMin(reinterpret_cast<int*>(scratch) + 801, -thread);
  atomicSub(scratch + 802, 1), atomicOr(scratch + 803, 1u << thread % 20);
  __syncthreads();
  PUT(scratch[800 + thread % 4]);
}

__device__ inline unsigned flat(uint3 index, dim3 size) { return index.y * size.x + index.x; }

PROGRAM(indices_as_vectors) {
  const uint3 index = threadIdx, block = blockIdx;
  uint3 size;
  size = blockDim;
  const dim3 grid = gridDim, same = threadIdx;
  PUT(flat(index, blockDim)), PUT(flat(threadIdx, blockDim)), PUT(block.x + size.x * size.y + grid.z), PUT(same.y);
}

// They are plain structures, so the members that a list leaves out are zero.
PROGRAM(vectors_from_short_lists) {
  const float4 zeros = {0}, one{float(thread)};
  const int3 two = {thread, 2};
  uint2 later = make_uint2(1, 2);
  later = {5};
  PUT(zeros.w), PUT(one.x), PUT(one.y), PUT(two.y), PUT(two.z), PUT(later.x), PUT(later.y);
}
