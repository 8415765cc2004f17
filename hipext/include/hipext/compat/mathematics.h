// CUDA's own mathematical functions have overloads for `float`. HIP computes them in `double`, and returns that.
#pragma once

#include <hipext/compat/host_mathematics.h>

#define HIPEXT_FOR_FLOAT(name)                                                               \
  template <class T, std::enable_if_t<std::is_same_v<T, float>, int> = 0, HIPEXT_RANKS_LAST> \
  HIPEXT_HOST_DEVICE float name(T value, None...) {                                          \
    return name##f(value);                                                                   \
  }
HIPEXT_FOR_FLOAT(rsqrt)
HIPEXT_FOR_FLOAT(rcbrt)
HIPEXT_FOR_FLOAT(exp10)
HIPEXT_FOR_FLOAT(sinpi)
HIPEXT_FOR_FLOAT(cospi)
HIPEXT_FOR_FLOAT(normcdf)
HIPEXT_FOR_FLOAT(normcdfinv)
HIPEXT_FOR_FLOAT(erfinv)
HIPEXT_FOR_FLOAT(erfcinv)
HIPEXT_FOR_FLOAT(erfcx)
HIPEXT_FOR_FLOAT(cyl_bessel_i0)
HIPEXT_FOR_FLOAT(cyl_bessel_i1)
#undef HIPEXT_FOR_FLOAT

template <class = void>
HIPEXT_HOST_DEVICE void sincos(float angle, float* sine, float* cosine) {
  sincosf(angle, sine, cosine);
}

template <class = void>
HIPEXT_HOST_DEVICE void sincospi(float turns, float* sine, float* cosine) {
  sincospif(turns, sine, cosine);
}

// Any result within the error of the exact function will do for CUDA's approximation.
template <class = void>
HIPEXT_DEVICE float __tanhf(float value) {
  return tanhf(value);
}
