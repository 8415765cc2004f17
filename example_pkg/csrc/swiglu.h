// swiglu(gate, up) = gate * sigmoid(gate) * up. The mathematics of one element, for every backend.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#if defined(__CUDACC__) || defined(__HIP__)
#define SWIGLU_ANYWHERE __host__ __device__
#else
#define SWIGLU_ANYWHERE
#endif

namespace swiglu {

template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class T>
struct Forward {
  const T* gate;
  const T* up;
  T* out;

  SWIGLU_ANYWHERE void operator()(int64_t i) const {
    const Wide<T> g = gate[i], u = up[i];
    out[i] = g * u / (1 + std::exp(-g));
  }
};

template <class T>
struct Backward {
  const T* grad;
  const T* gate;
  const T* up;
  T* grad_gate;
  T* grad_up;

  SWIGLU_ANYWHERE void operator()(int64_t i) const {
    const Wide<T> d = grad[i], g = gate[i], u = up[i], sigmoid = 1 / (1 + std::exp(-g));
    grad_gate[i] = d * u * sigmoid * (1 + g * (1 - sigmoid));
    grad_up[i] = d * g * sigmoid;
  }
};

// Calls `body(i)` for each `i` below `count`, in a kernel. `device` must be the current device.
template <class Body>
void launch(int device, int64_t count, Body body);

}  // namespace swiglu
