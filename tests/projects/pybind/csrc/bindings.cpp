#include <ATen/cuda/CUDAContextLight.h>
#include <c10/util/Exception.h>
#include <pybind11/pybind11.h>

int checked(int value) {
  TORCH_CHECK(value >= 0, "negative: ", std::to_string(value));
  return value;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("checked", &checked);
#ifdef USE_ROCM
  m.def("attend", [](int length) { return length; }, pybind11::arg("length"));
#else
  m.def("attend", [](int length, float softcap) { return length; }, pybind11::arg("length"), pybind11::arg("softcap"));
  m.def("paged", [] {});
#endif
}
