// The inner loop of a product of matrices, and one stage of copies, to count their instructions.
#include <cstdint>

// Each warp has 4 x 4 tiles of 16 x 8, and so 16 products in a turn of the loop.
extern "C" __global__ __launch_bounds__(256) void products(const uint4* a, const uint2* b, float4* out, int turns) {
  float4 c[4][4] = {};
#pragma unroll 1
  for (int turn = 0; turn < turns; ++turn, a += 1024, b += 1024) {
    uint4 rows[4];
    uint2 columns[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) rows[i] = a[4 * threadIdx.x + i], columns[i] = b[4 * threadIdx.x + i];
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const uint4 x = rows[i / 4];
      const uint2 y = columns[i % 4];
      float4& sums = c[i / 4][i % 4];
      asm volatile(
          "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, "
          "%2, %3};"
          : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
          : "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w), "r"(y.x), "r"(y.y));
    }
  }
#pragma unroll
  for (int i = 0; i < 16; ++i) out[16 * threadIdx.x + i] = c[i / 4][i % 4];
}

extern "C" __global__ __launch_bounds__(256) void copies(const uint4* from, uint4* out, int count) {
  __shared__ uint4 tile[1024];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int index = 256 * i + threadIdx.x;
    asm volatile(
        "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(uint32_t(__cvta_generic_to_shared(tile + index))),
        "l"(from + index), "r"(index < count ? 16 : 0)
        : "memory");
  }
  asm volatile("cp.async.commit_group; cp.async.wait_group 0;" ::: "memory");
  __syncthreads();
  out[threadIdx.x] = tile[count ^ threadIdx.x];
}
