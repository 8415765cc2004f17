// 4-bit GPTQ in plain arithmetic: dequantizing, and the product for groups in any order or without matrix cores.
#include "gptq/quantized.cuh"

namespace kernels {
namespace {

using gptq::Quantized;

constexpr int kThreads = 256;
constexpr int kColumns = 4;                  // For each thread: one load of 16 bytes.
constexpr int kAcross = 8;                   // Threads side by side.
constexpr int kSlices = kThreads / kAcross;  // Each takes a stretch of the depth.

constexpr int kAhead = 4;     // A thread's loads of weights that are in flight together.
constexpr int kManyRows = 4;  // Of x for each block, unless x has only one.

// A thread's columns. It reads a group's scales and zeros again only when the group changes.
template <class T>
class Columns {
 public:
  DEVICE Columns(const Quantized<T>& matrix, int first) : matrix_(matrix), first_(first) {}

  DEVICE Pack<uint32_t, kColumns> words(int word_row) const {
    return load<kColumns>(matrix_.qweight + int64_t{word_row} * matrix_.width + first_);
  }

  // Calls `body(i, weights)` for the eight rows in those words.
  template <class Body>
  DEVICE void unpack(int word_row, const Pack<uint32_t, kColumns>& words, Body body) {
    if (!matrix_.g_idx) load_group(8 * word_row >> matrix_.group_log2);
    UNROLL for (int i = 0; i < 8; ++i) {
      if (matrix_.g_idx) load_group(matrix_.g_idx[8 * word_row + i]);
      Pack<float, kColumns> weights;
      UNROLL for (int j = 0; j < kColumns; ++j) weights[j] = (as_float(words[j] >> 4 * i) - zeros_[j]) * scales_[j];
      body(i, weights);
    }
  }

 private:
  // 2²³ plus the lowest four bits, with no conversion instruction.
  static DEVICE float as_float(uint32_t bits) { return bit_cast<float>((bits & 15) | 0x4b000000); }

  DEVICE void load_group(int group) {
    if (group == group_) return;
    group_ = group;
    // A group that does not exist gives NaN, and reads nothing.
    scales_ = {NAN, NAN, NAN, NAN};
    if (group < 0 || group >= matrix_.groups) return;
    const int64_t index = int64_t{group} * matrix_.width + first_;
    scales_ = widen(load<kColumns>(matrix_.scales + index));
    const uint32_t zeros = matrix_.qzeros[index / 8] >> 4 * (first_ % 8);
    UNROLL for (int j = 0; j < kColumns; ++j) zeros_[j] = as_float((zeros >> 4 * j) + matrix_.zero_offset);
  }

  const Quantized<T> matrix_;
  const int first_;
  int group_ = -1;
  Pack<float, kColumns> scales_{NAN, NAN, NAN, NAN}, zeros_{};
};

template <class T, int Height>
__global__ void __launch_bounds__(kThreads)
    gemm_kernel(const T* x, int height, Quantized<T> matrix, const T* bias, T* y) {
  constexpr int kBlockColumns = kAcross * kColumns;
  const int slice = threadIdx.x / kAcross, own = threadIdx.x % kAcross * kColumns;
  const int left = blockIdx.x * kBlockColumns, top = blockIdx.y * Height;
  const int word_rows = matrix.depth / 8, stretch = ceil_div(word_rows, kSlices);
  const int end = left + own < matrix.width ? min((slice + 1) * stretch, word_rows) : 0;
  Columns<T> columns(matrix, left + own);
  Pack<float, kColumns> accumulators[Height] = {};

  for (int first = slice * stretch; first < end; first += kAhead) {
    Pack<uint32_t, kColumns> words[kAhead];
    UNROLL for (int i = 0; i < kAhead; ++i) words[i] = columns.words(min(first + i, end - 1));
    UNROLL for (int step = 0; step < kAhead; ++step) {
      if (first + step >= end) break;
      Pack<float, 8> inputs[Height];
      UNROLL for (int row = 0; row < Height; ++row) {
        inputs[row] = widen(load<8>(x + int64_t{min(top + row, height - 1)} * matrix.depth + 8 * (first + step)));
      }
      columns.unpack(first + step, words[step], [&](int i, const Pack<float, kColumns>& weights) {
        UNROLL for (int row = 0; row < Height; ++row) {
          UNROLL for (int j = 0; j < kColumns; ++j) accumulators[row][j] += inputs[row][i] * weights[j];
        }
      });
    }
  }

  alignas(16) __shared__ float of_slice[kSlices][Height][kBlockColumns];
  UNROLL for (int row = 0; row < Height; ++row) store(&of_slice[slice][row][own], accumulators[row]);
  __syncthreads();
  static_assert(Height * kBlockColumns <= kThreads);
  const int row = threadIdx.x / kBlockColumns, column = threadIdx.x % kBlockColumns;
  if (row >= Height || top + row >= height || left + column >= matrix.width) return;
  float total = bias ? to_float(bias[left + column]) : 0;
  for (int i = 0; i < kSlices; ++i) total += of_slice[i][row][column];
  y[int64_t{top + row} * matrix.width + left + column] = from_float<T>(total);
}

template <class T>
__global__ void __launch_bounds__(kThreads) dequantize_kernel(unsigned first_block, Quantized<T> matrix, T* weight) {
  const int across = matrix.width / kColumns;
  const int64_t index = int64_t{first_block + blockIdx.x} * kThreads + threadIdx.x;
  const int word_row = index / across, first = index % across * kColumns;
  if (word_row >= matrix.depth / 8) return;
  Columns<T> columns(matrix, first);
  columns.unpack(word_row, columns.words(word_row), [&](int i, const Pack<float, kColumns>& weights) {
    store(weight + int64_t{8 * word_row + i} * matrix.width + first, narrow<T>(weights));
  });
}

}  // namespace

void gptq_gemm(Rows x, Dense qweight, Dense qzeros, Dense scales, Dense g_idx, Dense bias, int64_t zero_offset,
               Rows y) {
  with_half_type(x.dtype, [&](auto type) {
    using T = decltype(type);
    const Quantized<T> matrix(qweight, qzeros, scales, g_idx, zero_offset);
    const int height = x.size[0], rows = height == 1 ? 1 : kManyRows;
    hipext::launch(
        "gptq_gemm", rows == 1 ? gemm_kernel<T, 1> : gemm_kernel<T, kManyRows>, x.device,
        {{grid_size(ceil_div(matrix.width, kAcross * kColumns)), grid_size(ceil_div(height, rows))}, kThreads},
        x.as<T>(), height, matrix, bias.as<T>(), y.as<T>());
  });
}

void gptq_dequantize(Dense qweight, Dense qzeros, Dense scales, Dense g_idx, int64_t zero_offset, Out weight) {
  with_half_type(scales.dtype, [&](auto type) {
    using T = decltype(type);
    launch_blocks("gptq_dequantize", dequantize_kernel<T>, qweight.device,
                  ceil_div(qweight.size[0] * qweight.size[1], kColumns * kThreads), kThreads, 0,
                  Quantized<T>(qweight, qzeros, scales, g_idx, zero_offset), weight.as<T>());
  });
}

}  // namespace kernels
