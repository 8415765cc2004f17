// Tensor cores. The numbers are small, so that a sum is exact in any order.
//
// The last warp has 16 lanes and takes no part, so the one before it is alone in a wave of 64.
#include <mma.h>

#include "ptx.cuh"

namespace {

enum class Element { f16, bf16, tf32, byte };

// In round 1 the factors have subnormal numbers. In round 2 every other warp has an infinity and a NaN.
__device__ __forceinline__ uint32_t factor(Element element, int thread, int seed, int round) {
  const uint32_t bits = noise(thread % 96, seed);
  const float low = int(bits % 7) - 3, high = int(bits / 7 % 7) - 3;
  const bool is_tiny = round == 1 && seed == 0, is_zero = round == 1 && seed > 0 && seed < 4;
  const bool is_infinite = round == 2 && thread % 64 == 37 && seed == 0;
  const bool is_nan = round == 2 && thread % 64 == 58 && seed == 4;
  if (element == Element::byte) return round == 1 ? bits & 0x80808080 | 0x7f007f00 : bits & 0x83838383;
  if (is_zero) return 0;
  if (element == Element::tf32) {  // The last 13 bits are not read.
    return is_tiny       ? bits & 0x80700000
           : is_infinite ? 0x7f800000
           : is_nan      ? 0x7fc00000
                         : bits_as<uint32_t>(low) | bits >> 19;
  }
  if (element == Element::bf16) {
    if (is_tiny || is_infinite || is_nan) return is_tiny ? bits & 0x80708070 : is_nan ? 0x7fc0 : 0x7f80;
    return bits_as<uint32_t>(low) >> 16 | bits_as<uint32_t>(high);
  }
  if (is_tiny || is_infinite || is_nan) return is_tiny ? bits & 0x80038003 : is_nan ? 0x7e00 : 0x7c00;
  return bits_as<uint32_t>(__floats2half2_rn(low, high));
}

struct Factors {
  uint32_t a[4], b[2];

  __device__ __forceinline__ Factors(Element element, int thread, int round) {
    for (int index = 0; index < 4; ++index) a[index] = factor(element, thread, index, round);
    for (int index = 0; index < 2; ++index) b[index] = factor(element, thread, 4 + index, round);
  }
};

}  // namespace

#define MMA_FACTORS "r"(x.a[0]), "r"(x.a[1]), "r"(x.a[2]), "r"(x.a[3]), "r"(x.b[0]), "r"(x.b[1])
#define MMA_DEEP " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
#define MMA_SHALLOW " {%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};"

// The sign of a sum of zeros depends on its order.
#define PUT_FLOAT_MMA(element, text)                                                                         \
  do {                                                                                                       \
    const Factors x(Element::element, thread, round);                                                        \
    const float start = round == 1 ? 0 : thread % 3;                                                         \
    float c[] = {start, -start, 2 * start, start / 2};                                                       \
    if (takes_part)                                                                                          \
      asm volatile("mma.sync.aligned." text : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : MMA_FACTORS); \
    for (const float sum : c) PUT(sum + 0.0f);                                                               \
  } while (false)
#define PUT_HALF_MMA(text)                                                                         \
  do {                                                                                             \
    const Factors x(Element::f16, thread, round);                                                  \
    uint32_t c[] = {round == 1 ? 0 : 0x3c004000u, round == 1 ? 0 : 0xb8004200u};                   \
    if (takes_part) asm volatile("mma.sync.aligned." text : "+r"(c[0]), "+r"(c[1]) : MMA_FACTORS); \
    for (const uint32_t sums : c) PUT(__hadd2(bits_as<__half2>(sums), bits_as<__half2>(0)));       \
  } while (false)
#define PUT_INTEGER_MMA(text)                                                                                \
  do {                                                                                                       \
    const Factors x(Element::byte, thread, round);                                                           \
    int c[] = {thread % 3, -5, INT32_MAX - 9, INT32_MIN + 9};                                                \
    if (takes_part)                                                                                          \
      asm volatile("mma.sync.aligned." text : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3]) : MMA_FACTORS); \
    PUT(c[0] + 3 * c[1]), PUT(c[2]), PUT(c[3]);                                                              \
  } while (false)
#define PUT_FOR_SIGNS(shape, operands)                        \
  PUT_INTEGER_MMA(shape ".s32.s8.s8.s32" operands);           \
  PUT_INTEGER_MMA(shape ".s32.u8.s8.s32" operands);           \
  PUT_INTEGER_MMA(shape ".satfinite.s32.s8.u8.s32" operands); \
  PUT_INTEGER_MMA(shape ".s32.u8.u8.s32" operands)

// In round 3 the two warps of a wave part.
PROGRAM(ptx_float_products) {
#pragma unroll 1
  for (int round = 0; round < 4; ++round) {
    const bool takes_part = thread < 224 && (round < 3 || thread / 32 % 3 == 1);
    PUT_FLOAT_MMA(f16, "m16n8k16.row.col.f32.f16.f16.f32" MMA_DEEP);
    PUT_FLOAT_MMA(f16, "m16n8k8.row.col.f32.f16.f16.f32" MMA_SHALLOW);
    PUT_FLOAT_MMA(bf16, "m16n8k16.row.col.f32.bf16.bf16.f32" MMA_DEEP);
    PUT_FLOAT_MMA(bf16, "m16n8k8.row.col.f32.bf16.bf16.f32" MMA_SHALLOW);
    PUT_FLOAT_MMA(tf32, "m16n8k8.row.col.f32.tf32.tf32.f32" MMA_DEEP);
    PUT_FLOAT_MMA(tf32, "m16n8k4.row.col.f32.tf32.tf32.f32" MMA_SHALLOW);
    PUT_FLOAT_MMA(f16, "m16n8k16.row.col.f32.f16.f16.f32{%0, _, %2, _}, {%4, %5, %6, %7}, {%8, %9}, {%0, 0., %2, 0.};");
    PUT_HALF_MMA("m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};");
    PUT_HALF_MMA("m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3}, {%6}, {%0, %1};");
  }
}

PROGRAM(ptx_integer_products) {
#pragma unroll 1
  for (int round = 0; round < 2; ++round) {
    const bool takes_part = thread < 224 && (round == 0 || thread / 32 % 3 != 1);
    PUT_FOR_SIGNS("m16n8k32.row.col", MMA_DEEP);
    PUT_FOR_SIGNS("m16n8k16.row.col", MMA_SHALLOW);
    PUT_FOR_SIGNS("m8n8k16.row.col", " {%0, %2}, {%4}, {%8}, {%0, %2};");
    PUT_INTEGER_MMA("m16n8k32.row.col.satfinite.s32.s8.s8.s32" MMA_DEEP);
  }
}

#define PUT_MATRICES(text, address)                                                                                \
  do {                                                                                                             \
    uint32_t words[4] = {};                                                                                        \
    if (takes_part) asm volatile(text : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3]) : address); \
    for (const uint32_t word : words) PUT(word);                                                                   \
  } while (false)

PROGRAM(ptx_matrix_moves) {
  __shared__ __align__(16) uint16_t tile[64][8];
  for (int index = thread; index < 512; index += kThreads) tile[index / 8][index % 8] = index;
  __syncthreads();
  const uint16_t* const row = tile[(thread * 5 + thread / 32) % 63];
  const uint32_t shared = __cvta_generic_to_shared(row);
#pragma unroll 1
  for (int round = 0; round < 2; ++round) {
    const bool takes_part = thread < 224 && (round == 0 || thread / 32 % 3 == 1);
    PUT_MATRICES("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%4];", "r"(shared));
    PUT_MATRICES("ldmatrix.sync.aligned.m8n8.x2.shared::cta.b16 {%0, %1}, [%4+16];", "r"(shared));
    PUT_MATRICES("ldmatrix.sync.aligned.x4.m8n8.shared.b16 {%0, %1, %2, %3}, [%4];", "r"(shared));
    PUT_MATRICES("ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%0}, [%4];", "r"(shared));
    PUT_MATRICES("ldmatrix.sync.aligned.m8n8.x2.trans.b16 {%0, %1}, [%4];", "l"(row));
    PUT_MATRICES("ldmatrix.sync.aligned.trans.m8n8.x4.shared.b16{%0, %1, %2, %3}, [%4];", "r"(shared));
    PUT_MATRICES("movmatrix.sync.aligned.m8n8.trans.b16 %0, %4;", "r"(thread * 0x20002 + 0x10000));
  }
}

namespace {

namespace wmma = nvcuda::wmma;

template <class T>
__device__ __forceinline__ T from_integer(int number) {
  if constexpr (std::is_same_v<T, __half>)
    return __float2half(number);
  else if constexpr (std::is_same_v<T, __nv_bfloat16>)
    return __float2bfloat16(number);
  else
    return T(number);
}

template <class T>
__device__ __forceinline__ int to_integer(T number) {
  if constexpr (std::is_same_v<T, __half>)
    return __half2float(number);
  else if constexpr (std::is_same_v<T, __nv_bfloat16>)
    return __bfloat162float(number);
  else
    return number;
}

// Programs rely on which lane has which element, although NVIDIA does not promise it.
template <class Fragment>
__device__ __forceinline__ void put_fragment(Report& report, const Fragment& fragment) {
  PUT(int(Fragment::num_elements)), PUT(int(sizeof fragment));
#pragma unroll
  for (int index = 0; index < Fragment::num_elements; ++index) PUT(to_integer(fragment.x[index]));
}

template <int m, int n, int k, class Element, class Sum, class LayoutA, class LayoutB>
__device__ __forceinline__ void multiply_fragments(Report& report, int thread, void* memory) {
  using Stored = std::conditional_t<std::is_same_v<Element, wmma::precision::tf32>, float, Element>;
  constexpr int stride = 32, size = 32 * stride;
  Stored* const factors = static_cast<Stored*>(memory);
  Sum* const sums = static_cast<Sum*>(memory) + 2 * size;
  const auto layout = std::is_same_v<LayoutA, wmma::row_major> ? wmma::mem_row_major : wmma::mem_col_major;
  const int lowest = std::is_same_v<Element, unsigned char> ? 250 : -2;
  wmma::fragment<wmma::matrix_a, m, n, k, Element, LayoutA> a;
  wmma::fragment<wmma::matrix_b, m, n, k, Element, LayoutB> b;
  wmma::fragment<wmma::accumulator, m, n, k, Sum> c, d;
  // The first rounds show the row and the column of each element.
#pragma unroll 1
  for (int round = 0; round < 3; ++round) {
    __syncthreads();
    for (int index = thread; index < size; index += kThreads) {
      const int number = round == 0 ? index / stride : round == 1 ? index % stride : noise(index, 0) % 5;
      factors[index] = from_integer<Stored>(round < 2 ? number : number + lowest),
      sums[index] = from_integer<Sum>(number);
    }
    __syncthreads();
    wmma::fill_fragment(a, from_integer<Stored>(0)), wmma::fill_fragment(b, from_integer<Stored>(1));
    wmma::fill_fragment(c, from_integer<Sum>(2)), wmma::fill_fragment(d, from_integer<Sum>(3));
    if (thread < 96) {
      wmma::load_matrix_sync(a, factors, stride), wmma::load_matrix_sync(b, factors, stride);
      wmma::load_matrix_sync(c, sums, stride, layout);
      if (round == 2) wmma::mma_sync(d, a, b, c);
    }
    if (round < 2) put_fragment(report, a), put_fragment(report, b), put_fragment(report, c);
  }
  __syncthreads();
  if (thread / 32 == 1) wmma::store_matrix_sync(sums, d, stride, wmma::mem_row_major);
  if (thread / 32 == 2) wmma::store_matrix_sync(sums + size, d, stride, wmma::mem_col_major);
  __syncthreads();
  for (int index = thread % 128; index < m * n; index += 128) {
    PUT(to_integer(sums[index / n * stride + index % n])), PUT(to_integer(sums[size + index % n * stride + index / n]));
  }
}

}  // namespace

#define MULTIPLY_FRAGMENTS(m, n, k, Element, Sum, LayoutA, LayoutB) \
  multiply_fragments<m, n, k, Element, Sum, wmma::LayoutA, wmma::LayoutB>(report, thread, memory)

PROGRAM(ptx_fragments) {
  __shared__ __align__(32) float memory[4096];
  MULTIPLY_FRAGMENTS(16, 16, 16, __half, float, row_major, col_major);
  MULTIPLY_FRAGMENTS(16, 16, 16, __half, __half, col_major, row_major);
  MULTIPLY_FRAGMENTS(16, 16, 16, __nv_bfloat16, float, row_major, row_major);
  MULTIPLY_FRAGMENTS(16, 16, 8, wmma::precision::tf32, float, row_major, row_major);
  MULTIPLY_FRAGMENTS(16, 16, 8, wmma::precision::tf32, float, col_major, col_major);
  MULTIPLY_FRAGMENTS(16, 16, 16, signed char, int, row_major, col_major);
  MULTIPLY_FRAGMENTS(16, 16, 16, unsigned char, int, col_major, row_major);
  PUT(bits_as<uint32_t>(wmma::__float_to_tf32(PtxOperands(thread % 62, 0).f32)));
}

PROGRAM(ptx_oblong_fragments) {
  __shared__ __align__(32) float memory[4096];
  MULTIPLY_FRAGMENTS(32, 8, 16, __half, float, row_major, col_major);
  MULTIPLY_FRAGMENTS(8, 32, 16, __half, __half, col_major, row_major);
  MULTIPLY_FRAGMENTS(32, 8, 16, __nv_bfloat16, float, col_major, row_major);
  MULTIPLY_FRAGMENTS(8, 32, 16, __nv_bfloat16, float, row_major, col_major);
  MULTIPLY_FRAGMENTS(32, 8, 16, signed char, int, row_major, row_major);
  MULTIPLY_FRAGMENTS(8, 32, 16, signed char, int, col_major, col_major);
}
