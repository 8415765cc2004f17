// What device files know of a tensor. Python has checked its shape and dtype, and has allocated the outputs.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>

namespace kernels {

enum class Dtype { float16, bfloat16, float32, other };

struct Array {
  static constexpr int kMaxDimensions = 5;

  void* data = nullptr;  // Null for `None`.
  Dtype dtype = Dtype::other;
  int32_t device = 0;
  int64_t size[kMaxDimensions] = {};
  int64_t stride[kMaxDimensions] = {};

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

// A launcher asks for a layout by the type of its parameter. A tensor that lies otherwise is copied first.

// Contiguous, and starting on 16 bytes.
struct DenseArray : Array {};
// The same, of any rank, and seen as (rows, last dimension).
struct DenseRows : DenseArray {};
// Of 16-bit values. Only the last dimension is contiguous, and each run of it starts on 16 bytes.
struct AlignedArray : Array {};

// Uninitialised, dense memory from torch's allocator. It may be dropped as soon as the kernels that use it have been
// launched, since torch reuses it only for later work on the same stream.
class Workspace : public DenseArray {
 public:
  Workspace() = default;
  Workspace(int32_t device, Dtype dtype, std::initializer_list<int64_t> sizes);

 private:
  std::shared_ptr<void> tensor_;
};

}  // namespace kernels
