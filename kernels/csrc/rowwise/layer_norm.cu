// Layer normalisation. The input's gradient is computed by rows, and the parameters' gradients by columns.
#include "launchers.h"
#include "rowwise/row.cuh"

namespace kernels {
namespace {

struct Moments {
  float mean, inverse_deviation;

  DEVICE float normal(float x) const { return (x - mean) * inverse_deviation; }
};

template <class Row, class T, class Index, class Values>
DEVICE Values weighted(const Row& row, const T* weight, Index column, const Values& values) {
  return weight ? map([](float a, float b) { return a * b; }, values, row.across(weight, column)) : values;
}

template <class T>
__global__ void __launch_bounds__(kMaxRowThreads)
    layer_norm_kernel(unsigned first_block, RowShape rows, const T* x, const T* weight, const T* bias, float epsilon,
                      T* y, Moments* saved) {
  const Row<T> row(first_block + blockIdx.x, rows, x);
  const float inverse_width = 1.f / rows.width;
  const float mean = inverse_width * row.sum(elementwise([](float x) { return x; }));
  const float variance = inverse_width * row.sum(elementwise([=](float x) { return (x - mean) * (x - mean); }));
  const Moments moments{mean, rsqrtf(variance + epsilon)};
  if (row.leads()) saved[row.index()] = moments;
  row.write(y, [&](auto column, auto x) {
    x = weighted(row, weight, column, map([&](float x) { return moments.normal(x); }, x));
    return bias ? map([](float a, float b) { return a + b; }, x, row.across(bias, column)) : x;
  });
}

template <class T>
__global__ void __launch_bounds__(kMaxRowThreads)
    input_gradient_kernel(unsigned first_block, RowShape rows, const T* grad, const T* x, const T* weight,
                          const Moments* saved, T* grad_x) {
  const Row<T, 2> row(first_block + blockIdx.x, rows, grad, x);
  const Moments moments = saved[min(row.index(), rows.count - 1)];
  const auto term = [&](auto function) {
    return [=, &row](auto column, auto grad, auto x) { return map(function, weighted(row, weight, column, grad), x); };
  };
  const float inverse_width = 1.f / rows.width;
  const float shift = inverse_width * row.sum(term([](float grad, float) { return grad; }));
  const float slope = inverse_width * row.sum(term([=](float grad, float x) { return grad * moments.normal(x); }));
  row.write(grad_x, term([=](float grad, float x) {
              return (grad - shift - slope * moments.normal(x)) * moments.inverse_deviation;
            }));
}

// A thread sums `N` columns over every `gridDim.y`-th row.
template <class T, int N>
__global__ void parameter_gradient_kernel(int64_t count, int64_t width, const T* grad, const T* x, const Moments* saved,
                                          float* partial) {
  const int64_t column = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) * N;
  if (column >= width) return;
  Pack<float, N> of_weight{}, of_bias{};
#pragma unroll 4
  for (int64_t row = blockIdx.y; row < count; row += gridDim.y) {
    const auto grads = widen(load<N>(grad + row * width + column)), inputs = widen(load<N>(x + row * width + column));
    const Moments moments = saved[row];
    UNROLL for (int i = 0; i < N; ++i) {
      of_weight[i] += grads[i] * moments.normal(inputs[i]);
      of_bias[i] += grads[i];
    }
  }
  store(partial + blockIdx.y * width + column, of_weight);
  store(partial + (gridDim.y + blockIdx.y) * width + column, of_bias);
}

constexpr int kSumColumns = 16, kSumSlices = 32;

// Sums (2, parts, width) over its parts. Even blocks take the weight, and odd ones the bias.
__global__ void __launch_bounds__(kSumColumns* kSumSlices)
    sum_parts_kernel(unsigned first_block, int parts, int64_t width, const float* partial, float* sums) {
  const int own = threadIdx.x % kSumColumns, slice = threadIdx.x / kSumColumns;
  const unsigned block = first_block + blockIdx.x, parameter = block % 2;
  const int64_t column = int64_t{block / 2} * kSumColumns + own;
  float total = 0;
#pragma unroll 8
  for (int part = slice; part < parts && column < width; part += kSumSlices) {
    total += partial[(parameter * parts + part) * width + column];
  }
  __shared__ float of_slice[kSumSlices][kSumColumns];
  of_slice[slice][own] = total;
  __syncthreads();
  if (slice || column >= width) return;
  for (int other = 1; other < kSumSlices; ++other) total += of_slice[other][own];
  sums[parameter * width + column] = total;
}

template <class T>
void sum_parameter_gradients(Rows grad, Rows x, Rows moments, Out sums) {
  // The rows are cut into as many parts as fill the GPU. A part's sums are worth writing only for several rows.
  constexpr int kThreads = 128, kMinRows = 16, kColumnsPerMultiprocessor = 8192;
  constexpr int kBlockColumns = 1024;  // A narrower row takes a whole block too.
  const int64_t count = x.size[0], width = x.size[1], columns = width % kPackSize<T> ? 1 : kPackSize<T>;
  const int room = kColumnsPerMultiprocessor * hipext::device_limits(x.device).multiprocessors;
  const int parts = min(ceil_div(count, kMinRows), max<int64_t>(1, room / max<int64_t>(width, kBlockColumns)));
  const Workspace partial(x.device, Dtype::float32, {2, parts, width});
  hipext::launch("layer_norm_backward",
                 columns == 1 ? parameter_gradient_kernel<T, 1> : parameter_gradient_kernel<T, kPackSize<T>>, x.device,
                 {{grid_size(ceil_div(width, kThreads * columns)), grid_size(parts)}, kThreads}, count, width,
                 grad.as<T>(), x.as<T>(), moments.as<Moments>(), partial.as<float>());
  launch_blocks("layer_norm_backward", sum_parts_kernel, x.device, 2 * ceil_div(width, kSumColumns),
                kSumColumns * kSumSlices, 0, parts, width, partial.as<float>(), sums.as<float>());
}

}  // namespace

void layer_norm(Rows x, Dense weight, Dense bias, double epsilon, Rows y, Rows moments) {
  with_float_type(x.dtype, [&](auto type) {
    using T = decltype(type);
    launch_rows<T, 1>("layer_norm", layer_norm_kernel<T>, x, x.as<T>(), weight.as<T>(), bias.as<T>(), float(epsilon),
                      y.as<T>(), moments.as<Moments>());
  });
}

void layer_norm_backward(Rows grad, Rows x, Dense weight, Rows moments, Rows grad_x, Out grad_parameters) {
  with_float_type(x.dtype, [&](auto type) {
    using T = decltype(type);
    launch_rows<T, 2>("layer_norm_backward", input_gradient_kernel<T>, x, grad.as<T>(), x.as<T>(), weight.as<T>(),
                      moments.as<Moments>(), grad_x.as<T>());
    if (grad_parameters.size[0]) sum_parameter_gradients<T>(grad, x, moments, grad_parameters);
  });
}

}  // namespace kernels
