// Makes a torch operator of a function that takes arrays, on the stable ABI.
#pragma once

#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <optional>
#include <type_traits>

#include "array.h"

namespace kernels {

using MaybeTensor = std::optional<torch::stable::Tensor>;

inline Dtype dtype_of(const torch::stable::Tensor& tensor) {
  using torch::headeronly::ScalarType;
  const ScalarType type = tensor.scalar_type();
  if (type == ScalarType::Half) return Dtype::float16;
  if (type == ScalarType::BFloat16) return Dtype::bfloat16;
  return type == ScalarType::Float ? Dtype::float32 : Dtype::other;
}

template <class Layout>
bool has_layout(const torch::stable::Tensor& tensor) {
  if constexpr (std::is_same_v<Layout, Array>) return true;
  if (reinterpret_cast<uintptr_t>(tensor.data_ptr()) % 16) return false;
  if constexpr (std::is_base_of_v<DenseArray, Layout>) return tensor.is_contiguous();
  const auto sizes = tensor.sizes(), strides = tensor.strides();
  const int64_t element_bytes = tensor.element_size();
  for (size_t i = 0; i + 1 < sizes.size(); ++i) {
    if (sizes[i] > 1 && (strides[i] == 0 || strides[i] * element_bytes % 16)) return false;
  }
  return strides.empty() || strides.back() == 1;
}

// Replaces `tensor` by a copy if it lacks that layout.
template <class Layout>
Layout describe(MaybeTensor& tensor) {
  Layout array;
  if (!tensor) return array;
  if (!has_layout<Layout>(*tensor)) {
    torch::stable::Tensor copy = torch::stable::new_empty(*tensor, tensor->sizes());
    tensor = torch::stable::copy_(copy, *tensor);
  }
  array.data = tensor->data_ptr();
  array.device = tensor->get_device_index();
  array.dtype = dtype_of(*tensor);
  const auto sizes = tensor->sizes();
  if constexpr (std::is_same_v<Layout, DenseRows>) {
    int64_t rows = 1;
    for (size_t i = 0; i + 1 < sizes.size(); ++i) rows *= sizes[i];
    const int64_t width = sizes.empty() ? 1 : sizes.back();
    array.size[0] = rows;
    array.size[1] = width;
    array.stride[0] = width;
    array.stride[1] = 1;
  } else {
    STD_TORCH_CHECK(sizes.size() <= Array::kMaxDimensions, "too many dimensions");
    std::copy(sizes.begin(), sizes.end(), array.size);
    std::copy_n(tensor->strides().begin(), sizes.size(), array.stride);
  }
  return array;
}

// What torch passes for a launcher's parameter: a number as it is, and a tensor for an array.
template <class Parameter>
struct Argument {
  using Boxed = Parameter;
  static Parameter unbox(Parameter number) { return number; }
};

template <class Layout>
struct Argument<const Layout&> {
  using Boxed = MaybeTensor;
  static Layout unbox(MaybeTensor& tensor) { return describe<Layout>(tensor); }
};

template <auto function>
struct Bound;

// The first array names the device.
template <class First, class... Rest, void (*function)(First, Rest...)>
struct Bound<function> {
  static void call(MaybeTensor first, typename Argument<Rest>::Boxed... rest) {
    const torch::stable::accelerator::DeviceGuard guard(first.value().get_device_index());
    function(Argument<First>::unbox(first), Argument<Rest>::unbox(rest)...);
  }
};

}  // namespace kernels

#define KERNELS_BIND(library, function) library.impl(#function, TORCH_BOX(&kernels::Bound<&kernels::function>::call))

// On ROCm, torch's dispatch key is called CUDA too. A simulator's tensors lie on the CPU.
#if defined(KERNELS_SIMULATED)
#define KERNELS_IMPLEMENTATIONS(library) STABLE_TORCH_LIBRARY_IMPL(_hipext_kernels, CPU, library)
#else
#define KERNELS_IMPLEMENTATIONS(library) STABLE_TORCH_LIBRARY_IMPL(_hipext_kernels, CUDA, library)
#endif
