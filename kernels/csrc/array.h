// What device files know of a tensor. Python has checked its shape and dtype, and has allocated the outputs.
#pragma once

#include <cstdint>

namespace kernels {

enum class Dtype { float16, bfloat16, float32, other };

struct Array {
  static constexpr int kMostDimensions = 5;

  void* data = nullptr;  // Null for `None`.
  Dtype dtype = Dtype::other;
  int32_t device = 0;
  int64_t size[kMostDimensions] = {};
  int64_t stride[kMostDimensions] = {};

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

}  // namespace kernels
