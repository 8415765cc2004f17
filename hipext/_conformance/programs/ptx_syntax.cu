// The ways to write an `asm` statement, and the instructions that only approximate.
#include "ptx.cuh"

#define PTX_SELECT(d, a, b, c, table) asm("lop3.b32 %0, %1, %2, %3, " #table ";" : "=r"(d) : "r"(a), "r"(b), "r"(c))
#define PTX_PAIR(array) "+r"(array[0]), "+r"(array[1])

namespace {

template <bool is_signed>
struct PtxType {
  static constexpr char name[] = {is_signed ? 's' : 'u', '3', '2', 0};
};

template <int number, bool is_signed>
__device__ uint32_t shifted_sum(uint32_t value) {
  asm("add.s32 %0, %0, %1; shr.%2 %0, %0, 3;" : "+r"(value) : "n"(number), "C"(PtxType<is_signed>::name));
  return value;
}

// No kernel reaches this.
__device__ inline void wait_for_the_group() { asm volatile("bar.sync 1, 64;" ::: "memory"); }

}  // namespace

PROGRAM(ptx_syntax) {
  const PtxOperands a(thread % 62, 0), b(thread % 62, 1);
  PUT_B32("add.s32 %0, %1, -17;", "r"(a.b32));
  PUT_B32("add.u32 %0,%1,0XfF00U;add.u32 %0,%0,017;add.u32 %0,%0,0b101;", "r"(a.b32));
  PUT_B64("xor.b64 %0, %1, 0x8000000000000001;", "l"(a.b64));
  PUT_B32("add.u32 %0, %1, WARP_SZ;", "r"(a.b32));
  PUT_F32("mul.rn.f32 %0, %1, 0f3FB8AA3B;", "f"(a.f32));
  PUT_F32("fma.rn.f32 %0, %1, -1.5, 0.1;", "f"(a.f32));
  PUT_F32("fma.rn.f32 %0, %1, 25e-2, 0.;", "f"(a.f32));
  PUT_F32("add.rn.f32 %0, %1, 0d3FD5555555555555;", "f"(a.f32));
  PUT_F64("fma.rn.f64 %0, %1, 0D4000000000000001, 1.7e3;", "d"(a.f64));
  PUT_B32("mov.b32 %0, 0f3F800000; xor.b32 %0, %0, %1;", "r"(a.b32));
  PUT_B32("// add.u32 %0, %1, 1;\n\t/* ; */ sub.u32 %0, %1, 1; // the end", "r"(a.b32));
  PUT_B32("{ .reg .u32 t<3>, %%x; add.u32 t0, %1, 1; add.u32 t2, t0, t0; not.b32 %%x, t2; mov.u32 %0, %%x; }",
          "r"(a.b32));
  PUT_B32("{ .reg.u32 t; mov.u32 t, %1; { .reg .u32 t; mov.u32 t, 5; mov.u32 %0, t; } add.u32 %0, %0, t; }",
          "r"(a.b32));
  PUT_B32("{ .reg .pred p; setp.lt.u32 p, %1, %2; @p mov.u32 %0, 1; @!p mov.u32 %0, 2; }", "r"(a.b32), "r"(b.b32));
  PUT_B32("{ .reg .b16 low, high; mov.b32 {low, high}, %1; mov.b32 %0, {high, low}; }", "r"(a.b32));
  PUT_B32("{ .reg .b8 b<4>; mov.b32 {b0, b1, b2, b3}, %1; mov.b32 %0, {b2, b0, b3, b1}; }", "r"(a.b32));
  PUT_B16("{ .reg .b8 b<2>; mov.b16 {b0, b1}, %1; mov.b16 %0, {b1, b0}; }", "h"(a.b16));
  PUT_B32("mov.b64 {_, %0}, %1;", "l"(a.b64));
  PUT_B16("mov.b64 {_, _, %0, _}, %1;", "l"(a.b64));
  PUT_B64("mov.b64 %0, {%1, %2};", "r"(a.b32), "r"(b.b32));
  PUT_B64("mov.b64 %0, {%1, %2, %2, 7};", "h"(a.b16), "h"(b.b16));
  PUT_B64("cvt.s64.s32 %0, %1;", "r"(-thread));
  PUT(shifted_sum<-5, true>(a.b32)), PUT(shifted_sum<1 << 20, false>(a.b32));

  float number;
  asm("mov.b32 %0, %1;" : "=f"(number) : "r"(0x40400000 + thread));
  PUT(number);
  uint32_t pair[] = {a.b32, b.b32}, chosen;
  PTX_SELECT(chosen, a.b32, b.b32, 0xff00ff, 0xe4);
  __asm__ __volatile__(
      "add.cc.u32 %0, %0, %1;"
#if 1
      "addc.u32 %1, %1, %2;"
#else
      "unknown;"
#endif
      : PTX_PAIR(pair)
      : "n"((0xf0 & 0xcc) | 0xaa)
      : "memory");
  asm volatile("" : "+r"(chosen), "+f"(number)::"memory");
  PUT(chosen), PUT(number), PUT(pair[0]), PUT(pair[1]);
  asm("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p mov.b32 %0, 9; }" : "+r"(chosen) : "r"(thread % 2));
  PUT(chosen);
  asm volatile("{ .reg .pred p; setp.lt.s32 p, %0, 0; @p trap; @p brkpt; }" ::"r"(thread));
}

namespace {

// Each is far from where these roundings would turn a small error into another value.
__device__ inline float leading_bits(float value, int count) {
  if (value != value) return value;
  const uint32_t last = 1u << (23 - count);
  return bits_as<float>((bits_as<uint32_t>(value) + last / 2) & -last);
}

__device__ inline float in_steps(float value, float steps) { return rintf(value * steps) + 0.0f; }

}  // namespace

#define PUT_ROUNDED(round, precision, text, ...) \
  PUT_RESULT(float, float, asm(text : "=f"(result) : __VA_ARGS__); result = round(result, precision))
#define PUT_WITH_AND_WITHOUT_FTZ(round, precision, name, operands, ...) \
  PUT_ROUNDED(round, precision, name ".f32 " operands, __VA_ARGS__);    \
  PUT_ROUNDED(round, precision, name ".ftz.f32 " operands, __VA_ARGS__)

PROGRAM(ptx_approximations) {
  constexpr uint32_t edges[] = {0,          0x80000000, 0x7f800000, 0xff800000, 0x7fc00000, 0x00400000, 0x80400000,
                                0x00800000, 0x7f000000, 0xc3020000, 0x43020000, 0x3f800000, 0xbf800000, 0x40400000,
                                0x3e800000, 0xc0200000, 0x41200000, 0x3f400000, 0x40e00000, 0xbe000000};
  const float x = bits_as<float>(edges[thread % 20]), y = bits_as<float>(edges[thread / 20 + thread / 180 * 2]);
  const float angle = thread % 20 == 8 ? 100.0f : x;
  PUT_WITH_AND_WITHOUT_FTZ(leading_bits, 12, "rcp.approx", "%0, %1;", "f"(x));
  PUT_WITH_AND_WITHOUT_FTZ(leading_bits, 10, "sqrt.approx", "%0, %1;", "f"(x));
  PUT_WITH_AND_WITHOUT_FTZ(leading_bits, 12, "rsqrt.approx", "%0, %1;", "f"(x));
  PUT_WITH_AND_WITHOUT_FTZ(leading_bits, 12, "ex2.approx", "%0, %1;", "f"(x));
  PUT_WITH_AND_WITHOUT_FTZ(in_steps, 1024, "lg2.approx", "%0, %1;", "f"(x));
  PUT_WITH_AND_WITHOUT_FTZ(in_steps, 200, "sin.approx", "%0, %1;", "f"(angle));
  PUT_WITH_AND_WITHOUT_FTZ(in_steps, 256, "cos.approx", "%0, %1;", "f"(angle));
  PUT_WITH_AND_WITHOUT_FTZ(leading_bits, 12, "div.approx", "%0, %1, %2;", "f"(x), "f"(y));
  PUT_WITH_AND_WITHOUT_FTZ(leading_bits, 12, "div.full", "%0, %1, %2;", "f"(x), "f"(y));
  PUT_ROUNDED(in_steps, 32, "tanh.approx.f32 %0, %1;", "f"(x));
#define PUT_OF_DOUBLE(name) \
  PUT_ROUNDED(leading_bits, 12, "{ .reg .f64 t; " name " t, %1; cvt.rn.f32.f64 %0, t; }", "d"(double(x)))
  PUT_OF_DOUBLE("rcp.approx.ftz.f64");
  PUT_OF_DOUBLE("rsqrt.approx.f64");
  PUT_OF_DOUBLE("rsqrt.approx.ftz.f64");
#undef PUT_OF_DOUBLE
#define PUT_OF_HALVES(round, precision, name)                                                                        \
  PUT_ROUNDED(round, precision, "{ .reg .b16 t; cvt.rn.f16.f32 t, %1; " name " t, t; cvt.f32.f16 %0, t; }", "f"(x)); \
  PUT_ROUNDED(round, precision,                                                                                      \
              "{ .reg .b32 t; .reg .b16 h; cvt.rn.f16x2.f32 t, %1, 1.0; " name                                       \
              "x2 t, t; mov.b32 {_, h}, t;"                                                                          \
              "cvt.f32.f16 %0, h; }",                                                                                \
              "f"(x));                                                                                               \
  PUT_ROUNDED(round, precision,                                                                                      \
              "{ .reg .b32 t; .reg .b16 h; cvt.rn.f16x2.f32 t, 1.0, %1; " name                                       \
              "x2 t, t; mov.b32 {h, _}, t;"                                                                          \
              "cvt.f32.f16 %0, h; }",                                                                                \
              "f"(x))
  PUT_OF_HALVES(leading_bits, 5, "ex2.approx.f16");
  PUT_OF_HALVES(in_steps, 32, "tanh.approx.f16");
#undef PUT_OF_HALVES
}
