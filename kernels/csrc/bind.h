// Makes a torch operator of a function that takes arrays, on the stable ABI.
#pragma once

#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <optional>
#include <type_traits>

#include "array.h"

namespace kernels {

using MaybeTensor = std::optional<torch::stable::Tensor>;

inline Array unwrap(const MaybeTensor& tensor) {
  using torch::headeronly::ScalarType;
  Array array;
  if (!tensor) return array;
  const ScalarType type = tensor->scalar_type();
  array.data = tensor->data_ptr();
  array.device = tensor->get_device_index();
  array.dtype = type == ScalarType::Half       ? Dtype::float16
                : type == ScalarType::BFloat16 ? Dtype::bfloat16
                : type == ScalarType::Float    ? Dtype::float32
                                               : Dtype::other;
  const auto sizes = tensor->sizes(), strides = tensor->strides();
  STD_TORCH_CHECK(sizes.size() <= Array::kMostDimensions, "too many dimensions");
  std::copy(sizes.begin(), sizes.end(), array.size);
  std::copy(strides.begin(), strides.end(), array.stride);
  return array;
}

template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
T unwrap(T value) {
  return value;
}

template <auto function>
struct Bound;

// The first array names the device.
template <class... Rest, void (*function)(const Array&, Rest...)>
struct Bound<function> {
  static void call(MaybeTensor first,
                   std::conditional_t<std::is_same_v<Rest, const Array&>, MaybeTensor, Rest>... rest) {
    const torch::stable::accelerator::DeviceGuard guard(first.value().get_device_index());
    function(unwrap(first), unwrap(rest)...);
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
