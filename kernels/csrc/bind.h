// Makes a torch operator of a function that takes arrays, on the stable ABI.
#pragma once

#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <type_traits>

#include "array.h"

namespace kernels {

using MaybeTensor = std::optional<torch::stable::Tensor>;

// `scalar_type()` would first ask torch for the numbers of many other dtypes.
inline Dtype dtype_of(const torch::stable::Tensor& tensor) {
  int32_t dtype;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(tensor.get(), &dtype));
  if (dtype == aoti_torch_dtype_float16()) return Dtype::float16;
  if (dtype == aoti_torch_dtype_bfloat16()) return Dtype::bfloat16;
  return dtype == aoti_torch_dtype_float32() ? Dtype::float32 : Dtype::other;
}

// Fills `array`, and says whether the tensor has that layout. Each question to torch is a call, so none comes twice.
template <class Layout>
bool read(const torch::stable::Tensor& tensor, Layout& array) {
  array.data = tensor.data_ptr();
  array.device = tensor.get_device_index();
  array.dtype = dtype_of(tensor);
  const auto sizes = tensor.sizes();
  const int last = int(sizes.size()) - 1;
  if constexpr (std::is_same_v<Layout, DenseRows>) {
    array.size[0] = 1;
    for (int i = 0; i < last; ++i) array.size[0] *= sizes[i];
    array.size[1] = array.stride[0] = sizes.empty() ? 1 : sizes.back();
    array.stride[1] = 1;
  } else {
    STD_TORCH_CHECK(sizes.size() <= Array::kMaxDimensions, "too many dimensions");
    const auto strides = tensor.strides();
    for (int i = 0; i <= last; ++i) {
      array.size[i] = sizes[i];
      array.stride[i] = strides[i];
    }
  }
  if constexpr (std::is_same_v<Layout, Array>) return true;
  if (reinterpret_cast<uintptr_t>(array.data) % 16) return false;
  if constexpr (std::is_base_of_v<DenseArray, Layout>) return tensor.is_contiguous();
  for (int i = 0; i < last; ++i) {
    if (array.size[i] > 1 && (array.stride[i] == 0 || array.stride[i] % 8)) return false;
  }
  return last < 0 || array.stride[last] == 1;
}

// Replaces `tensor` by a copy if it lacks that layout.
template <class Layout>
Layout describe(MaybeTensor& tensor) {
  Layout array;
  if (tensor && !read(*tensor, array)) {
    torch::stable::Tensor copy = torch::stable::new_empty(*tensor, tensor->sizes());
    tensor = torch::stable::copy_(copy, *tensor);
    read(*tensor, array);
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
