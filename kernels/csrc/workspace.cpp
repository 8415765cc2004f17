// `Workspace`, on torch's stable ABI.
#include <torch/csrc/inductor/aoti_torch/c/shim.h>

#include <cstring>
#include <new>

#include "array.h"

namespace kernels {

Workspace::Workspace(int32_t device, Dtype dtype, std::initializer_list<int64_t> sizes) {
  this->device = device;
  this->dtype = dtype;
  int64_t elements = 1;
  for (int i = int(sizes.size()) - 1; i >= 0; --i) {
    size[i] = sizes.begin()[i];
    stride[i] = elements;
    elements *= size[i];
  }
#if defined(KERNELS_SIMULATED)
  const int32_t device_type = aoti_torch_device_type_cpu();
#else
  const int32_t device_type = aoti_torch_device_type_cuda();
#endif
  const int64_t bytes = elements * (dtype == Dtype::float16 || dtype == Dtype::bfloat16 ? 2 : 4);
  const int64_t byte_stride = 1;
  AtenTensorHandle tensor = nullptr;
  // The stable ABI does not pass torch's exception on. Python turns this one into `torch.OutOfMemoryError`.
  if (aoti_torch_empty_strided(1, &bytes, &byte_stride, aoti_torch_dtype_uint8(), device_type, device, &tensor)) {
    throw std::bad_alloc();
  }
  tensor_.reset(tensor, aoti_torch_delete_tensor_object);
  aoti_torch_get_data_ptr(tensor, &data);
#if defined(KERNELS_SIMULATED)
  if (bytes) memset(data, -1, bytes);  // NaN in every float type, so that reading what nothing wrote fails a test.
#endif
}

}  // namespace kernels
