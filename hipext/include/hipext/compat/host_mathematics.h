// The mathematical functions that nvcc gives the host code of a `.cu` file.
#pragma once

#include <hipext/compat/base.h>

#include <cfloat>
#include <cmath>

// Without these, `sqrt(2.f)` is a `double` on the host. <math.h> has them too, but also a `lerp` that many packages
// have.
using std::acos, std::acosh, std::asin, std::asinh, std::atan, std::atan2, std::atanh, std::cbrt, std::ceil;
using std::copysign, std::cos, std::cosh, std::erf, std::erfc, std::exp, std::exp2, std::expm1, std::fabs, std::fdim;
using std::floor, std::fma, std::fmax, std::fmin, std::fmod, std::frexp, std::hypot, std::ilogb, std::isfinite;
using std::isinf, std::isnan, std::ldexp, std::lgamma, std::llrint, std::llround, std::log, std::log10, std::log1p;
using std::log2, std::logb, std::lrint, std::lround, std::modf, std::nearbyint, std::nextafter, std::pow;
using std::remainder, std::remquo, std::rint, std::round, std::scalbln, std::scalbn, std::signbit, std::sin, std::sinh;
using std::sqrt, std::tan, std::tanh, std::tgamma, std::trunc;

namespace hipext::compat {

// The least number from 0 to 28 that is large enough. Numbers with no sign are in the order of their bits.
template <class Test>
double least_number(Test is_large_enough) {
  uint64_t low = 0, high = bit_cast<uint64_t>(28.);
  while (low < high) {
    const uint64_t middle = (low + high) / 2;
    is_large_enough(bit_cast<double>(middle)) ? high = middle : low = middle + 1;
  }
  return bit_cast<double>(low);
}

inline double inverse_erfc(double y) {
  if (!(y > 0 && y < 2)) return y == 0 ? HUGE_VAL : y == 2 ? -HUGE_VAL : NAN;
  if (y > 1) return -inverse_erfc(2 - y);
  return least_number([=](double x) { return y < 0.5 ? std::erfc(x) <= y : std::erf(x) >= 1 - y; });
}

inline double inverse_erf(double y) {
  const double size = std::fabs(y);
  return std::copysign(
      size < 0.5 ? least_number([=](double x) { return std::erf(x) >= size; }) : inverse_erfc(1 - size), y);
}

// The angle is reduced before it is multiplied by pi, which keeps the zeros exact.
inline double sine_of_half_turns(double x) {
  const double within_a_turn = std::remainder(x, 2), size = std::fabs(within_a_turn);
  return std::copysign(std::sin(M_PI * std::fmin(size, 1 - size)), size == 1 ? x : within_a_turn);
}

inline double cosine_of_half_turns(double x) { return std::sin(M_PI * (0.5 - std::fabs(std::remainder(x, 2)))); }

}  // namespace hipext::compat

#define HIPEXT_ON_THE_HOST(name, result) \
  template <class = void>                \
  double name(double x) {                \
    return result;                       \
  }                                      \
  template <class = void>                \
  float name##f(float x) {               \
    return name<>(x);                    \
  }
HIPEXT_ON_THE_HOST(rsqrt, 1 / std::sqrt(x))
HIPEXT_ON_THE_HOST(rcbrt, 1 / std::cbrt(x))
HIPEXT_ON_THE_HOST(sinpi, hipext::compat::sine_of_half_turns(x))
HIPEXT_ON_THE_HOST(cospi, hipext::compat::cosine_of_half_turns(x))
HIPEXT_ON_THE_HOST(erfinv, hipext::compat::inverse_erf(x))
HIPEXT_ON_THE_HOST(erfcinv, hipext::compat::inverse_erfc(x))
HIPEXT_ON_THE_HOST(normcdf, std::erfc(-x* M_SQRT1_2) / 2)
HIPEXT_ON_THE_HOST(normcdfinv, -M_SQRT2* hipext::compat::inverse_erfc(2 * x))
#undef HIPEXT_ON_THE_HOST

template <class = void>
void sincospi(double x, double* sine, double* cosine) {
  *sine = sinpi(x), *cosine = cospi(x);
}

template <class = void>
void sincospif(float x, float* sine, float* cosine) {
  *sine = sinpif(x), *cosine = cospif(x);
}
