// Arithmetic that the CPU lacks, or does in another way. Approximate instructions give the nearest float here.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "simulator.h"

using namespace simulator;

namespace {

// AMD's minimum and maximum put -0 below +0, which LLVM's leave open.
template <class T>
T least(T a, T b) {
  return b != b || a < b || (a == b && std::signbit(double(a))) ? a : b;
}

template <class T>
T most(T a, T b) {
  return b != b || a > b || (a == b && !std::signbit(double(a))) ? a : b;
}

// The approximate instructions on floats take a subnormal for zero, and never give one.
float flushed(float value) { return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.f, value) : value; }
double widened(float value) { return flushed(value); }
double radians(float turns) { return std::remainder(double(turns), 1.0) * 2 * std::numbers::pi; }

template <class T>
bool define_for(const std::string& type) {
  for (const char* name : {"minnum", "minimumnum"}) define(name + type, [](T a, T b) { return least(a, b); });
  for (const char* name : {"maxnum", "maximumnum"}) define(name + type, [](T a, T b) { return most(a, b); });
  define("amdgcn.fmed3" + type, [](T a, T b, T c) {
    return a != a || b != b || c != c ? least(least(a, b), c) : most(least(a, b), least(most(a, b), c));
  });
  define("amdgcn.frexp.mant" + type, [](T value) {
    int exponent;
    return T(std::frexp(double(value), &exponent));
  });
  return define("canonicalize" + type, [](T value) { return value != value ? T(value + value) : value; });
}

[[maybe_unused]] const bool is_defined =
    define_for<_Float16>(".f16") && define_for<float>(".f32") && define_for<double>(".f64");

// The first 1,201 bits of 2 / pi, as in the manuals' V_TRIG_PREOP_F64.
constexpr uint32_t kTwoByPi[] = {0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab,
                                 0xdebbc561, 0xb7246e3a, 0x424dd2e0, 0x06492eea, 0x09d1921c, 0xfe1deb1c, 0xb129a73e,
                                 0xe88235f5, 0x2ebb4484, 0xe99c7026, 0xb45f7e41, 0x3991d639, 0x835339f4, 0x9c845f8b,
                                 0xbdf9283b, 0x1ff897ff, 0xde05980f, 0xef2f118b, 0x5a0a6d1f, 0x6d367ecf, 0x27cb09b7,
                                 0x4f463f66, 0x9e5fea2d, 0x7527bac7, 0xebe5f17b, 0x3d0739f7, 0x8a5292ea, 0x6bfb5fb1,
                                 0x1f8d5d08, 0x56033046, 0xfc7b0000};

}  // namespace

INTRINSIC("amdgcn.trig.preop.f64", [](double value, int segment) {
  const int exponent = read_as<uint64_t>(&value) >> 52 & 0x7ff;
  const int shift = (segment & 31) * 53 + std::max(exponent - 1077, 0);
  uint64_t bits = 0;
  for (int bit = shift; bit < shift + 53; ++bit) {
    bits = bits << 1 | (bit < 1201 && kTwoByPi[bit / 32] >> (31 - bit % 32) & 1);
  }
  return std::ldexp(double(bits), -53 - shift + (exponent >= 1968 ? 128 : 0));
});

// It is rounded once. For the CPU, LLVM would round it to `float` first.
INTRINSIC("fma.f16", [](_Float16 a, _Float16 b, _Float16 c) { return _Float16(double(a) * double(b) + double(c)); });
INTRINSIC("amdgcn.rcp.f16", [](_Float16 value) { return _Float16(1 / double(value)); });
INTRINSIC("amdgcn.rsq.f16", [](_Float16 value) { return _Float16(1 / std::sqrt(double(value))); });
INTRINSIC("amdgcn.rcp.f32", [](float value) { return flushed(1 / widened(value)); });
INTRINSIC("amdgcn.rsq.f32", [](float value) { return flushed(1 / std::sqrt(widened(value))); });
INTRINSIC("amdgcn.sqrt.f32", [](float value) { return flushed(std::sqrt(widened(value))); });
INTRINSIC("amdgcn.exp2.f32", [](float value) { return flushed(std::exp2(widened(value))); });
INTRINSIC("amdgcn.log.f32", [](float value) { return flushed(std::log2(widened(value))); });
INTRINSIC("amdgcn.sin.f32", [](float turns) { return float(std::sin(radians(turns))); });
INTRINSIC("amdgcn.cos.f32", [](float turns) { return float(std::cos(radians(turns))); });
INTRINSIC("amdgcn.rcp.f64", [](double value) { return 1 / value; });
INTRINSIC("amdgcn.rsq.f64", [](double value) { return 1 / std::sqrt(value); });
