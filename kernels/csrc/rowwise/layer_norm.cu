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
  return weight ? each([](float a, float b) { return a * b; }, values, row.across(weight, column)) : values;
}

template <class T>
__global__ void __launch_bounds__(kMostRowThreads)
    layer_norm_kernel(Rows rows, const T* x, const T* weight, const T* bias, float epsilon, T* y, Moments* saved) {
  const Row<T> row(rows, x);
  const float share = 1.f / rows.width;
  const float mean = share * row.sum(elementwise([](float x) { return x; }));
  const float variance = share * row.sum(elementwise([=](float x) { return (x - mean) * (x - mean); }));
  const Moments moments{mean, rsqrtf(variance + epsilon)};
  if (row.leads()) saved[row.index()] = moments;
  row.write(y, [&](auto column, auto x) {
    x = weighted(row, weight, column, each([&](float x) { return moments.normal(x); }, x));
    return bias ? each([](float a, float b) { return a + b; }, x, row.across(bias, column)) : x;
  });
}

template <class T>
__global__ void __launch_bounds__(kMostRowThreads)
    input_gradient_kernel(Rows rows, const T* grad, const T* x, const T* weight, const Moments* saved, T* grad_x) {
  const Row<T, 2> row(rows, grad, x);
  const Moments moments = saved[lesser(row.index(), rows.count - 1)];
  const auto term = [&](auto function) {
    return [=, &row](auto column, auto grad, auto x) { return each(function, weighted(row, weight, column, grad), x); };
  };
  const float share = 1.f / rows.width;
  const float shift = share * row.sum(term([](float grad, float) { return grad; }));
  const float slope = share * row.sum(term([=](float grad, float x) { return grad * moments.normal(x); }));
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

}  // namespace

void layer_norm(In x, In weight, In bias, double epsilon, Out y, Out moments) {
  with_float_type(x.dtype, [&](auto type) {
    using T = decltype(type);
    launch_rows<T, 1>("layer_norm", layer_norm_kernel<T>, x, x.as<T>(), weight.as<T>(), bias.as<T>(), float(epsilon),
                      y.as<T>(), moments.as<Moments>());
  });
}

void layer_norm_backward(In grad, In x, In weight, In moments, Out grad_x, Out partial) {
  with_float_type(x.dtype, [&](auto type) {
    using T = decltype(type);
    launch_rows<T, 2>("layer_norm_backward", input_gradient_kernel<T>, x, grad.as<T>(), x.as<T>(), weight.as<T>(),
                      moments.as<Moments>(), grad_x.as<T>());
    if (!partial.data) return;
    constexpr int threads = 128;
    const int64_t width = x.size[1], columns = width % kPackSize<T> ? 1 : kPackSize<T>;
    hipext::launch("layer_norm_backward",
                   columns == 1 ? parameter_gradient_kernel<T, 1> : parameter_gradient_kernel<T, kPackSize<T>>,
                   x.device, {{blocks(ceil_div(width, threads * columns)), blocks(partial.size[1])}, threads},
                   x.size[0], width, grad.as<T>(), x.as<T>(), moments.as<Moments>(), partial.as<float>());
  });
}

}  // namespace kernels
