// Softmax over the last dimension, and its gradient.
#include "launchers.h"
#include "rowwise/row.cuh"

namespace kernels {
namespace {

template <class T>
__global__ void __launch_bounds__(kMaxRowThreads)
    softmax_kernel(unsigned first_block, RowShape rows, const T* x, T* y) {
  const Row<T> row(first_block + blockIdx.x, rows, x);
  const float maximum =
      row.reduce(-INFINITY, elementwise([](float x) { return x; }), [](float a, float b) { return fmaxf(a, b); });
  const auto weight = [=](float x) { return fast_exp2((x - maximum) * kLog2E); };
  const float inverse_sum = 1 / row.sum(elementwise(weight));
  row.write(y, elementwise([=](float x) { return weight(x) * inverse_sum; }));
}

template <class T>
__global__ void __launch_bounds__(kMaxRowThreads)
    softmax_backward_kernel(unsigned first_block, RowShape rows, const T* grad, const T* y, T* grad_x) {
  const Row<T, 2> row(first_block + blockIdx.x, rows, grad, y);
  const float mean = row.sum(elementwise([](float grad, float y) { return grad * y; }));
  row.write(grad_x, elementwise([=](float grad, float y) { return y * (grad - mean); }));
}

}  // namespace

void softmax(Rows x, Rows y) {
  with_float_type(x.dtype, [&](auto type) {
    using T = decltype(type);
    launch_rows<T, 1>("softmax", softmax_kernel<T>, x, x.as<T>(), y.as<T>());
  });
}

void softmax_backward(Rows grad, Rows y, Rows grad_x) {
  with_float_type(y.dtype, [&](auto type) {
    using T = decltype(type);
    launch_rows<T, 2>("softmax_backward", softmax_backward_kernel<T>, y, grad.as<T>(), y.as<T>(), grad_x.as<T>());
  });
}

}  // namespace kernels
