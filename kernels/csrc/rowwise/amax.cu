// The largest absolute value. Each block reduces its share, and a second launch reduces their results.
#include "launchers.h"
#include "rowwise/row.cuh"

namespace kernels {
namespace {

// A streaming reduction needs many loads in flight, and these blocks fill a multiprocessor.
constexpr int kThreads = 256, kLoadsInFlight = 4, kBlocksPerMultiprocessor = 8;

// As integers, magnitudes keep their order and NaN lies above them all, so a NaN is never lost.
DEVICE uint32_t magnitude(float x) { return bit_cast<uint32_t>(x) & 0x7fffffff; }

// Each block writes the maximum of its share.
template <class T, class Result>
__global__ void __launch_bounds__(kThreads) amax_kernel(const T* x, int64_t count, Result* out) {
  constexpr int N = kPackSize<T>;
  const int64_t packs = count / N, stride = int64_t{gridDim.x} * kThreads * kLoadsInFlight;
  uint32_t maximum = threadIdx.x < count % N ? magnitude(to_float(x[packs * N + threadIdx.x])) : 0;
  for (int64_t first = int64_t{blockIdx.x} * kThreads * kLoadsInFlight + threadIdx.x; first < packs; first += stride) {
    Pack<T, N> loaded[kLoadsInFlight];
    UNROLL for (int i = 0; i < kLoadsInFlight; ++i) {
      loaded[i] = bit_cast<Pack<T, N>>(load_streaming(x + min(first + i * kThreads, packs - 1) * N));
    }
    UNROLL for (int j = 0; j < kLoadsInFlight; ++j) {
      const auto values = widen(loaded[j]);
      UNROLL for (int i = 0; i < N; ++i) maximum = max(maximum, magnitude(values[i]));
    }
  }
  __shared__ uint32_t of_wave[kThreads / wave_size];
  maximum = hipext::wave_reduce(maximum, [](uint32_t a, uint32_t b) { return max(a, b); });
  if (lane() == 0) of_wave[wave()] = maximum;
  __syncthreads();
  if (threadIdx.x) return;
  for (const uint32_t other : of_wave) maximum = max(maximum, other);
  out[blockIdx.x] = from_float<Result>(bit_cast<float>(maximum));
}

}  // namespace

void amax(Rows x, Out out) {
  with_float_type(x.dtype, [&](auto type) {
    using T = decltype(type);
    const int64_t count = x.size[0] * x.size[1], wanted = ceil_div(count, kThreads * kLoadsInFlight * kPackSize<T>);
    if (wanted == 1) {
      return hipext::launch("amax", amax_kernel<T, T>, x.device, {1, kThreads}, x.as<T>(), count, out.as<T>());
    }
    const int64_t parts =
        min<int64_t>(wanted, kBlocksPerMultiprocessor * hipext::device_limits(x.device).multiprocessors);
    const Workspace partial(x.device, Dtype::float32, {parts});
    hipext::launch("amax", amax_kernel<T, float>, x.device, {grid_size(parts), kThreads}, x.as<T>(), count,
                   partial.as<float>());
    hipext::launch("amax", amax_kernel<float, T>, x.device, {1, kThreads}, partial.as<float>(), parts, out.as<T>());
  });
}

}  // namespace kernels
