// Operands for the programs on inline PTX, and statements that report their result.
#pragma once

#include "program.cuh"

// One value of each of PTX's types. As `index` goes to 961, each value of set 0 meets each value of set 1.
struct PtxOperands {
  static constexpr int kKinds = 31, kEdges = 26;

  uint32_t b32, u32, s32, u8, s8, f16x2, bf16x2, noise, count, position, step;
  uint16_t b16, u16, s16, f16, bf16;
  uint64_t b64, u64, s64;
  float f32;
  double f64;

  __device__ __forceinline__ PtxOperands(int index, int set) {
    const int kind = set == 2 ? ::noise(index, 9) % kKinds : (index + set * 7 * (index / kKinds)) % kKinds;
    const int other = (kind * 3 + 5) % kKinds;
    noise = ::noise(index, set);
    b32 = u32 = s32 = u8 = s8 = word(kind);
    b16 = u16 = s16 = kind % 3 ? b32 : b32 >> 16;
    b64 = u64 = s64 = kind % 2 ? uint64_t(int64_t(int32_t(b32))) : uint64_t{b32} << 32 | word(other);
    if (kind == 6) b64 = u64 = s64 = INT64_MAX;
    if (kind == 8) b64 = u64 = s64 = INT64_MIN;
    f16 = half(kind), f16x2 = f16 | uint32_t{half(other)} << 16;
    bf16 = single(kind) >> 16, bf16x2 = bf16 | (single(other) & 0xffff0000);
    f32 = bits_as<float>(single(kind));
    // Beside a float, so that rounding twice shows.
    const uint64_t wide = bits_as<uint64_t>(double(f32));
    f64 = bits_as<double>(kind == 5 ? 1 : kind > 10 && index % 3 ? wide + (index % 3 == 1 ? 1 : -1) : wide);
    constexpr uint32_t counts[kKinds] = {0,  1,  2,  3,  4,  5,  7,  8,  9,  12, 15,  16,  17,  20,  23, 24,
                                         28, 30, 31, 32, 33, 40, 48, 63, 64, 65, 128, 255, 256, 260, ~0u};
    count = counts[kind], position = noise % 32, step = kind % 11 - 5;
  }

  __device__ __forceinline__ uint32_t word(int kind) const {
    constexpr uint32_t edges[kEdges] = {
        0,          1,          2,          0xffffffff, 0xfffffffe, 0x7fffffff, 0x7fff8000, 0x80000000, 0x80000001,
        0x7f,       0x80,       0xff,       0x100,      0x7fff,     0x8000,     0xffff,     0x10000,    0xffffff80,
        0xffff7fff, 0x00800000, 0x00ffffff, 0x01000001, 0x807f01ff, 0x7f80ff00, 0x12345678, 7};
    return kind < kEdges ? edges[kind] : noise >> (kind - kEdges) * 5;
  }

  __device__ __forceinline__ uint32_t single(int kind) const {
    constexpr uint32_t edges[kEdges] = {
        0,          0x80000000, 0x7f800000, 0xff800000, 0x7fc00000, 0x00000001, 0x807fffff, 0x00800000, 0x7f7fffff,
        0x3f800000, 0xbf800000, 0x3f7fffff, 0x3f000000, 0xbfc00000, 0x40200000, 0x437f8000, 0xc3008000, 0x477ff000,
        0x4f000000, 0xcf000001, 0x5f000000, 0x33000000, 0x3f801000, 0x3f818000, 0x00400000, 0xb8002000};
    return kind < kEdges ? edges[kind] : (noise & 0x807fffff) | (112 + (noise >> 23) % 36) << 23;
  }

  __device__ __forceinline__ uint16_t half(int kind) const {
    constexpr uint16_t edges[kEdges] = {0,      0x8000, 0x7c00, 0xfc00, 0x7e00, 0x0001, 0x83ff, 0x0400, 0x7bff,
                                        0x3c00, 0xbc00, 0x3bff, 0x3800, 0xbe00, 0x4100, 0x5bfc, 0xd804, 0x3c01,
                                        0x7800, 0xf801, 0x6400, 0x1000, 0x1001, 0x3e01, 0x0200, 0x8c00};
    return kind < kEdges ? edges[kind] : noise;
  }
};

// In `text`, %0 is the result.
#define PUT_RESULT(Bits, Shown, ...) \
  do {                               \
    Bits result;                     \
    __VA_ARGS__;                     \
    PUT(bits_as<Shown>(result));     \
  } while (false)
#define PUT_B16(text, ...) PUT_RESULT(uint16_t, uint16_t, asm volatile(text : "=h"(result) : __VA_ARGS__))
#define PUT_B32(text, ...) PUT_RESULT(uint32_t, uint32_t, asm volatile(text : "=r"(result) : __VA_ARGS__))
#define PUT_B64(text, ...) PUT_RESULT(uint64_t, uint64_t, asm volatile(text : "=l"(result) : __VA_ARGS__))
#define PUT_F32(text, ...) PUT_RESULT(float, float, asm volatile(text : "=f"(result) : __VA_ARGS__))
#define PUT_F64(text, ...) PUT_RESULT(double, double, asm volatile(text : "=d"(result) : __VA_ARGS__))
#define PUT_F16(text, ...) PUT_RESULT(uint16_t, __half, asm volatile(text : "=h"(result) : __VA_ARGS__))
#define PUT_F16X2(text, ...) PUT_RESULT(uint32_t, __half2, asm volatile(text : "=r"(result) : __VA_ARGS__))
#define PUT_BF16(text, ...) PUT_RESULT(uint16_t, __nv_bfloat16, asm volatile(text : "=h"(result) : __VA_ARGS__))
#define PUT_BF16X2(text, ...) PUT_RESULT(uint32_t, __nv_bfloat162, asm volatile(text : "=r"(result) : __VA_ARGS__))
