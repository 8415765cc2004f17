// y = activation(x · weightᵀ + bias), for GPUs without matrix cores: each thread keeps a block of y in registers.
#include "device.cuh"
#include "launchers.h"

namespace kernels {
namespace {

// A block is 16 × 16 threads, and goes through the depth in slabs.
constexpr int kThreads = 256, kDepth = 16, kColumns = 128;
// Its rows of y. A tall block reuses the weights more, but would be mostly empty for up to half its height.
constexpr int kShortBlock = 16, kTallBlock = 128;

// In the order of `_ACTIVATIONS` in reference.py.
enum class Activation { none, relu, gelu, gelu_tanh, silu };

DEVICE float activate(Activation activation, float x) {
  switch (activation) {
    case Activation::relu:
      return x < 0 ? 0 : x;
    case Activation::gelu:
      return 0.5f * x * erfcf(-0.70710678f * x);
    case Activation::gelu_tanh:
      return x * sigmoid(1.59576912f * (x + 0.044715f * x * x * x));
    case Activation::silu:
      return x * sigmoid(x);
    default:
      return x;
  }
}

// Carries `Height` rows of a matrix to shared memory, `kDepth` columns at a time.
template <class T, int Height>
class SlabLoader {
 public:
  using Slab = float[kDepth][Height + 4];  // Transposed, and padded against bank conflicts.

  // Neighbouring threads read along whichever dimension is contiguous.
  DEVICE SlabLoader(const Array& matrix, int64_t first_row) {
    const bool along_depth = matrix.stride[1] == 1;
    row_ = along_depth ? threadIdx.x / kDepth : threadIdx.x % 16;
    depth_ = along_depth ? threadIdx.x % kDepth : threadIdx.x / 16;
    next_ = static_cast<const T*>(matrix.data) + (first_row + row_) * matrix.stride[0] + depth_ * matrix.stride[1];
    row_step_ = 16 * matrix.stride[0];
    depth_step_ = kDepth * matrix.stride[1];
    rows_left_ = min<int64_t>(matrix.size[0] - first_row, Height) - row_;
  }

  DEVICE void fetch(int64_t depth_left) {
    UNROLL for (int i = 0; i < Height / 16; ++i) {
      held_[i] = 16 * i < rows_left_ && depth_ < depth_left ? next_[i * row_step_] : from_float<T>(0);
    }
    next_ += depth_step_;
  }

  DEVICE void store_shared(Slab& slab) const {
    UNROLL for (int i = 0; i < Height / 16; ++i) slab[depth_][row_ + 16 * i] = to_float(held_[i]);
  }

 private:
  const T* next_;
  int64_t row_step_, depth_step_;
  int row_, depth_, rows_left_;
  T held_[Height / 16];
};

// Sixteen threads take runs of up to four in turn, so that their reads of shared memory do not collide.
template <int Count>
struct ThreadPositions {
  static constexpr int kRun = min(Count, 4);
  int thread;

  DEVICE int position(int i) const { return i / kRun * 16 * kRun + thread * kRun + i % kRun; }

  DEVICE Pack<float, Count> read(const float* line) const {
    Pack<float, Count> values;
    UNROLL for (int i = 0; i < Count; i += kRun) {
      const auto run = load<kRun>(line + position(i));
      UNROLL for (int j = 0; j < kRun; ++j) values[i + j] = run[j];
    }
    return values;
  }
};

template <class T, int Height>
__global__ void __launch_bounds__(kThreads, 2)
    linear_kernel(unsigned first_block, Array x, Array weight, const T* bias, Activation activation, T* y) {
  alignas(16) __shared__ typename SlabLoader<T, Height>::Slab x_slab;
  alignas(16) __shared__ typename SlabLoader<T, kColumns>::Slab weight_slab;
  const int64_t height = x.size[0], width = weight.size[0], depth = x.size[1];
  const unsigned block = first_block + blockIdx.x, across = ceil_div(width, kColumns);
  const int64_t top = int64_t{block / across} * Height, left = int64_t{block % across} * kColumns;
  SlabLoader<T, Height> xs(x, top);
  SlabLoader<T, kColumns> weights(weight, left);
  const ThreadPositions<Height / 16> rows{int(threadIdx.x / 16)};
  const ThreadPositions<kColumns / 16> columns{int(threadIdx.x % 16)};
  float accumulators[Height / 16][kColumns / 16] = {};

  xs.fetch(depth);
  weights.fetch(depth);
  for (int64_t left_over = depth; left_over > 0; left_over -= kDepth) {
    __syncthreads();
    xs.store_shared(x_slab);
    weights.store_shared(weight_slab);
    __syncthreads();
    xs.fetch(left_over - kDepth);
    weights.fetch(left_over - kDepth);
    UNROLL for (int k = 0; k < kDepth; ++k) {
      const auto a = rows.read(x_slab[k]);
      const auto b = columns.read(weight_slab[k]);
      UNROLL for (int i = 0; i < Height / 16; ++i) {
        UNROLL for (int j = 0; j < kColumns / 16; ++j) accumulators[i][j] += a[i] * b[j];
      }
    }
  }
  UNROLL for (int j = 0; j < kColumns / 16; ++j) {
    const int64_t column = left + columns.position(j);
    if (column >= width) continue;
    const float offset = bias ? to_float(bias[column]) : 0;
    UNROLL for (int i = 0; i < Height / 16; ++i) {
      const int64_t row = top + rows.position(i);
      if (row < height) y[row * width + column] = from_float<T>(activate(activation, accumulators[i][j] + offset));
    }
  }
}

}  // namespace

void linear(In x, In weight, Dense bias, int64_t activation, Rows y) {
  with_float_type(x.dtype, [&](auto type) {
    using T = decltype(type);
    const int rows = x.size[0] <= kTallBlock / 2 ? kShortBlock : kTallBlock;
    const auto kernel = rows == kShortBlock ? linear_kernel<T, kShortBlock> : linear_kernel<T, kTallBlock>;
    launch_blocks("linear", kernel, x.device, ceil_div(x.size[0], rows) * ceil_div(weight.size[0], kColumns), kThreads,
                  0, x, weight, bias.as<T>(), Activation(activation), y.as<T>());
  });
}

}  // namespace kernels
