// <cuda_fp8.h> of CUDA 12.4. The formats are the OCP's e4m3 and e5m2 on every target, so the conversions are written
// out: gfx942's instructions, and with them HIP's types there, have another bias and no negative zero.
#pragma once

#include <hip/hip_bf16.h>
#include <hip/hip_fp16.h>
#include <hip/hip_vector_types.h>
#include <hipext/compat/floats.h>

#define __CUDA_FP8_H__
#define __CUDA_FP8_TYPES_EXIST__

typedef unsigned char __nv_fp8_storage_t;
typedef unsigned short __nv_fp8x2_storage_t;
typedef unsigned int __nv_fp8x4_storage_t;
typedef enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE } __nv_saturation_t;
typedef enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 } __nv_fp8_interpretation_t;

namespace hipext::compat::fp8 {

using Kind = __nv_fp8_interpretation_t;

// To nearest even.
HIPEXT_HOST_DEVICE uint8_t encode(float value, __nv_saturation_t saturation, Kind kind) {
  const int fraction_bits = kind == __NV_E4M3 ? 3 : 2, bias = kind == __NV_E4M3 ? 7 : 15;
  const uint32_t largest = kind == __NV_E4M3 ? 0x7e : 0x7b;
  const uint32_t bits = bit_cast<uint32_t>(value), size = bits & 0x7fffffff;
  if (size > 0x7f800000) return 0x7f;
  const int dropped = 23 - fraction_bits;
  const uint32_t rounded = (size + (1u << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped;
  uint32_t code = rounded - ((127 - bias) << fraction_bits);
  if (size < uint32_t(128 - bias) << 23) {  // A subnormal's code counts the smallest numbers in it.
    code = uint32_t(__builtin_rintf(bit_cast<float>(size) * float(1 << (bias - 1 + fraction_bits))));
  }
  // The code after the largest is NaN in e4m3, and infinity in e5m2.
  if (code > largest) code = largest + (saturation == __NV_NOSAT);
  return code | (bits >> 24 & 0x80);
}

HIPEXT_HOST_DEVICE uint8_t encode(double value, __nv_saturation_t saturation, Kind kind) {
  // Only from a `double` does a NaN keep its sign.
  if (value != value) return (kind == __NV_E4M3 ? 0x7f : 0x7e) | (bit_cast<uint64_t>(value) >> 56 & 0x80);
  return encode(to_odd(float(value), value - float(value)), saturation, kind);
}

// A half holds every value of both formats.
HIPEXT_HOST_DEVICE uint16_t half_bits(uint8_t code, Kind kind) {
  const uint16_t size = code & 0x7f;
  if (size > (kind == __NV_E4M3 ? 0x7e : 0x7c)) return 0x7fff;
  if (kind == __NV_E5M2) return code << 8;
  return Format<__half>::nearest(256 * Format<__half>::widen(size << 7)) | (code & 0x80) << 8;
}

HIPEXT_HOST_DEVICE float decode(uint8_t code, Kind kind) { return Format<__half>::widen(half_bits(code, kind)); }

template <class Number>
HIPEXT_HOST_DEVICE uint16_t encode_pair(Number low, Number high, __nv_saturation_t saturation, Kind kind) {
  return encode(low, saturation, kind) | encode(high, saturation, kind) << 8;
}

// Of two halves or two bfloat16.
template <class T, class Pair>
HIPEXT_HOST_DEVICE uint16_t encode_packed(const Pair& pair, __nv_saturation_t saturation, Kind kind) {
  const uint32_t bits = bit_cast<uint32_t>(pair);
  return encode_pair(Format<T>::widen(uint16_t(bits)), Format<T>::widen(bits >> 16), saturation, kind);
}

HIPEXT_HOST_DEVICE uint32_t half2_bits(uint16_t codes, Kind kind) {
  return half_bits(uint8_t(codes), kind) | uint32_t{half_bits(codes >> 8, kind)} << 16;
}

}  // namespace hipext::compat::fp8

#define HIPEXT_TO_FP8(name, From, encoder, ...)                                                                   \
  HIPEXT_HOST_DEVICE auto __nv_cvt_##name(From x, __nv_saturation_t saturation, __nv_fp8_interpretation_t kind) { \
    return hipext::compat::fp8::encoder(__VA_ARGS__, saturation, kind);                                           \
  }
HIPEXT_TO_FP8(float_to_fp8, float, encode, x)
HIPEXT_TO_FP8(double_to_fp8, double, encode, x)
HIPEXT_TO_FP8(halfraw_to_fp8, __half_raw, encode, hipext::compat::Format<__half>::widen(x.x))
HIPEXT_TO_FP8(bfloat16raw_to_fp8, __hip_bfloat16_raw, encode, hipext::compat::Format<__hip_bfloat16>::widen(x.x))
HIPEXT_TO_FP8(float2_to_fp8x2, float2, encode_pair, x.x, x.y)
HIPEXT_TO_FP8(double2_to_fp8x2, double2, encode_pair, x.x, x.y)
HIPEXT_TO_FP8(halfraw2_to_fp8x2, __half2_raw, encode_packed<__half>, x)
HIPEXT_TO_FP8(bfloat16raw2_to_fp8x2, __hip_bfloat162_raw, encode_packed<__hip_bfloat16>, x)
#undef HIPEXT_TO_FP8

HIPEXT_HOST_DEVICE __half_raw __nv_cvt_fp8_to_halfraw(__nv_fp8_storage_t code, __nv_fp8_interpretation_t kind) {
  return hipext::compat::bit_cast<__half_raw>(hipext::compat::fp8::half_bits(code, kind));
}

HIPEXT_HOST_DEVICE __half2_raw __nv_cvt_fp8x2_to_halfraw2(__nv_fp8x2_storage_t codes, __nv_fp8_interpretation_t kind) {
  return hipext::compat::bit_cast<__half2_raw>(hipext::compat::fp8::half2_bits(codes, kind));
}

// They are structures, since packages declare them ahead. A constructor saturates.
#define HIPEXT_FP8_INTEGER(Name, Integer)                                                   \
  HIPEXT_HOST_DEVICE explicit Name(Integer value) : Name(float(value)) {}                   \
  HIPEXT_HOST_DEVICE explicit operator Integer() const {                                    \
    return hipext::compat::to_integer<Integer, hipext::compat::Rounding::rz>(float(*this)); \
  }

#define HIPEXT_FP8_TYPES(One, Two, Four, kind)                                                                    \
  struct One {                                                                                                    \
    __nv_fp8_storage_t __x;                                                                                       \
    One() = default;                                                                                              \
    HIPEXT_HOST_DEVICE explicit One(float value) : __x(__nv_cvt_float_to_fp8(value, __NV_SATFINITE, kind)) {}     \
    HIPEXT_HOST_DEVICE explicit One(double value) : __x(__nv_cvt_double_to_fp8(value, __NV_SATFINITE, kind)) {}   \
    HIPEXT_HOST_DEVICE explicit One(__half value) : One(hipext::compat::widen(value)) {}                          \
    HIPEXT_HOST_DEVICE explicit One(__hip_bfloat16 value) : One(hipext::compat::widen(value)) {}                  \
    HIPEXT_HOST_DEVICE explicit operator float() const { return hipext::compat::fp8::decode(__x, kind); }         \
    HIPEXT_HOST_DEVICE explicit operator double() const { return float(*this); }                                  \
    HIPEXT_HOST_DEVICE explicit operator bool() const { return __x & 0x7f; }                                      \
    HIPEXT_HOST_DEVICE explicit operator __half() const { return __nv_cvt_fp8_to_halfraw(__x, kind); }            \
    HIPEXT_HOST_DEVICE explicit operator __hip_bfloat16() const {                                                 \
      return hipext::compat::narrow<__hip_bfloat16, hipext::compat::Rounding::rn>(float(*this));                  \
    }                                                                                                             \
    HIPEXT_FP8_INTEGER(One, char)                                                                                 \
    HIPEXT_FP8_INTEGER(One, signed char)                                                                          \
    HIPEXT_FP8_INTEGER(One, unsigned char)                                                                        \
    HIPEXT_FP8_INTEGER(One, short)                                                                                \
    HIPEXT_FP8_INTEGER(One, unsigned short)                                                                       \
    HIPEXT_FP8_INTEGER(One, int)                                                                                  \
    HIPEXT_FP8_INTEGER(One, unsigned)                                                                             \
    HIPEXT_FP8_INTEGER(One, long)                                                                                 \
    HIPEXT_FP8_INTEGER(One, unsigned long)                                                                        \
    HIPEXT_FP8_INTEGER(One, long long)                                                                            \
    HIPEXT_FP8_INTEGER(One, unsigned long long)                                                                   \
  };                                                                                                              \
  struct Two {                                                                                                    \
    __nv_fp8x2_storage_t __x;                                                                                     \
    Two() = default;                                                                                              \
    HIPEXT_HOST_DEVICE explicit Two(float2 pair) : __x(__nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, kind)) {}   \
    HIPEXT_HOST_DEVICE explicit Two(double2 pair) : __x(__nv_cvt_double2_to_fp8x2(pair, __NV_SATFINITE, kind)) {} \
    HIPEXT_HOST_DEVICE explicit Two(__half2 pair)                                                                 \
        : __x(hipext::compat::fp8::encode_packed<__half>(pair, __NV_SATFINITE, kind)) {}                          \
    HIPEXT_HOST_DEVICE explicit Two(__hip_bfloat162 pair)                                                         \
        : __x(hipext::compat::fp8::encode_packed<__hip_bfloat16>(pair, __NV_SATFINITE, kind)) {}                  \
    HIPEXT_HOST_DEVICE explicit operator __half2() const { return __nv_cvt_fp8x2_to_halfraw2(__x, kind); }        \
    HIPEXT_HOST_DEVICE explicit operator float2() const {                                                         \
      using hipext::compat::fp8::decode;                                                                          \
      return float2(decode(__x, kind), decode(__x >> 8, kind));                                                   \
    }                                                                                                             \
  };                                                                                                              \
  struct Four {                                                                                                   \
    __nv_fp8x4_storage_t __x;                                                                                     \
    Four() = default;                                                                                             \
    HIPEXT_HOST_DEVICE explicit Four(float4 v) : Four(Two(float2(v.x, v.y)), Two(float2(v.z, v.w))) {}            \
    HIPEXT_HOST_DEVICE explicit Four(double4 v) : Four(Two(double2(v.x, v.y)), Two(double2(v.z, v.w))) {}         \
    HIPEXT_HOST_DEVICE explicit Four(__half2 low, __half2 high) : Four(Two(low), Two(high)) {}                    \
    HIPEXT_HOST_DEVICE explicit Four(__hip_bfloat162 low, __hip_bfloat162 high) : Four(Two(low), Two(high)) {}    \
    HIPEXT_HOST_DEVICE explicit operator float4() const {                                                         \
      using hipext::compat::fp8::decode;                                                                          \
      return float4(decode(__x, kind), decode(__x >> 8, kind), decode(__x >> 16, kind), decode(__x >> 24, kind)); \
    }                                                                                                             \
                                                                                                                  \
   private:                                                                                                       \
    HIPEXT_HOST_DEVICE Four(Two low, Two high) : __x(low.__x | uint32_t{high.__x} << 16) {}                       \
  };
HIPEXT_FP8_TYPES(__nv_fp8_e4m3, __nv_fp8x2_e4m3, __nv_fp8x4_e4m3, __NV_E4M3)
HIPEXT_FP8_TYPES(__nv_fp8_e5m2, __nv_fp8x2_e5m2, __nv_fp8x4_e5m2, __NV_E5M2)
#undef HIPEXT_FP8_TYPES
#undef HIPEXT_FP8_INTEGER
