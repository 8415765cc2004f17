// 4-bit GPTQ on NVIDIA's tensor cores, straight from a checkpoint's layout.
//
// The weights are mma's left operand and eight tokens its right one. A product does not care in which order it meets
// the depth, so a lane feeds it the eight values of its own word, and the matching 16 bytes of x. Nothing is repacked.
//
// A warp owns a strip of 32 columns. A block has as many strips as spread the matrix evenly over the GPU, and uses its
// other warps to slice the depth. So there is one launch, with no workspace and no atomics.
#include "tensor_core/gptq.h"
#include "tile.cuh"

namespace kernels {
namespace {

constexpr int kMostWarps = 16, kMostStrips = 8, kStages = 4;
using Words = Pack<uint32_t, 4>;

// A step is 32 of the depth. Many tokens leave shared memory for fewer steps.
template <int Octets>
constexpr int kSteps = Octets <= 2 ? 4 : 2;

template <int Octets>
struct WarpStage {
  Words weights[kSteps<Octets>][32];
  Words groups[kSteps<Octets>][5];  // 32 scales, then 32 zeros.
};

template <int Octets>
struct SliceStage {
  Words x[kSteps<Octets> * Octets][32];
};

template <class T>
struct Problem {
  const T *x, *scales, *bias;
  const uint32_t *qweight, *qzeros;
  T* y;
  int height, width, depth, group_log2, zero_offset, strips, slices;
};

// With these bits set, the lowest four of each half count in ones: from 1024 in fp16 and from 128 in bf16.
template <class T>
DEVICE uint32_t as_integers(uint32_t pair) {
  uint32_t result;
  asm("lop3.b32 %0, %1, 0x000f000f, %2, 0xea;"  // (a & b) | c
      : "=r"(result)
      : "r"(pair), "r"(std::is_same_v<T, float16> ? 0x64006400 : 0x43004300));
  return result;
}

template <class T>
struct Group {
  using Pair = std::conditional_t<std::is_same_v<T, float16>, __half2, __nv_bfloat162>;
  uint32_t scale[4], zero[4];

  static DEVICE const Pair& pair(const uint32_t& bits) { return reinterpret_cast<const Pair&>(bits); }

  DEVICE void read(const Words (&group)[5], int zero_offset) {
    const auto scales = reinterpret_cast<const Pack<uint32_t, 2>*>(group)[lane() / 4];
    const uint32_t zeros = reinterpret_cast<const uint16_t*>(&group[4])[lane() / 4];
    UNROLL for (int j = 0; j < 4; ++j) {
      scale[j] = __byte_perm(scales[j / 2], 0, j % 2 ? 0x3232 : 0x1010);
      zero[j] = as_integers<T>(((zeros >> 4 * j) + zero_offset & 15) * 0x10001);
    }
  }

  // Rows 2i and 2i + 1 of the lane's column j.
  DEVICE uint32_t weights(uint32_t word, int j, int i) const {
    const uint32_t integers = as_integers<T>(__byte_perm(word, word >> 4, i * 0x101 + 0x400));
    const Pair result = __hmul2(__hsub2(pair(integers), pair(zero[j])), pair(scale[j]));
    return reinterpret_cast<const uint32_t&>(result);
  }
};

template <class T, int Octets, bool SmallGroups>
__global__ void __launch_bounds__(32 * kMostWarps) gemm_kernel(const Problem<T> p) {
  constexpr int Steps = kSteps<Octets>;
  const int warps = p.strips * p.slices, strip = wave() % p.strips, slice = wave() / p.strips;
  const int left = (blockIdx.x * p.strips + strip) * 32, top = blockIdx.y * 8 * Octets;
  const int stride = 32 * Steps * p.slices, rounds = ceil_div(p.depth, stride);
  const int own_depth = left < p.width ? p.depth : 0;
  auto* const of_warp = &shared<WarpStage<Octets>>() + kStages * wave();
  auto* const of_slice =
      reinterpret_cast<SliceStage<Octets>*>(&shared<WarpStage<Octets>>() + kStages * warps) + kStages * slice;

  // Eight lanes fetch a row of words. The exclusive or keeps four rows of one column in different banks.
  int next = 32 * Steps * slice;
  const uint32_t* words_from = p.qweight + int64_t{next / 8 + lane() / 8} * p.width + left + lane() % 8 * 4;
  const int words_to = lane() ^ (lane() / 8 * 2), words_at = lane() % 4 * 8 + ((lane() / 4) ^ (lane() % 4 * 2));
  const int group_step = lane() / 5, group_part = lane() % 5;
  const char* const groups_from = group_part < 4 ? reinterpret_cast<const char*>(p.scales + left + 8 * group_part)
                                                 : reinterpret_cast<const char*>(p.qzeros + left / 8);
  const int group_bytes = group_part < 4 ? 2 * p.width : p.width / 2;
  const T* const x_from = p.x + int64_t{top + lane() / 4} * p.depth + lane() % 4 * 8;

  const auto fetch = [&](int stage) {
    UNROLL for (int step = 0; step < Steps; ++step) {
      start_copy(&of_warp[stage].weights[step][words_to], words_from + 4 * step * p.width,
                 next + 32 * step < own_depth);
    }
    if (group_step < (SmallGroups ? Steps : 1)) {
      const int k = next + 32 * group_step;
      start_copy(&of_warp[stage].groups[group_step][group_part], groups_from + int64_t{k >> p.group_log2} * group_bytes,
                 k < own_depth);
    }
    for (unsigned unit = strip; unit < Steps * Octets; unit += p.strips) {
      const int k = next + 32 * (unit % Steps), token = 8 * (unit / Steps);
      start_copy(&of_slice[stage].x[unit][lane()], x_from + (token * p.depth + k),
                 k < p.depth && top + token + lane() / 4 < p.height);
    }
    end_batch();
    next += stride;
    words_from += stride / 8 * p.width;
  };

  float sums[Octets][2][4] = {};
  UNROLL for (int stage = 0; stage < kStages - 1; ++stage) fetch(stage);
  for (unsigned round = 0; round < rounds; ++round) {
    await_batches<kStages - 2>();
    __syncthreads();
    fetch((round + kStages - 1) % kStages);
    const auto& own = of_warp[round % kStages];
    const auto& inputs = of_slice[round % kStages];
    Group<T> group;
    UNROLL for (int step = 0; step < Steps; ++step) {
      if (SmallGroups || step == 0) group.read(own.groups[step], p.zero_offset);
      const Words words = own.weights[step][words_at];
      Words operands[2][2];
      UNROLL for (int j = 0; j < 4; ++j) {
        UNROLL for (int i = 0; i < 4; ++i) operands[j / 2][i / 2][i % 2 * 2 + j % 2] = group.weights(words[j], j, i);
      }
      UNROLL for (int octet = 0; octet < Octets; ++octet) {
        const Words x = inputs.x[octet * Steps + step][lane()];
        UNROLL for (int half = 0; half < 2; ++half) {
          UNROLL for (int pair = 0; pair < 2; ++pair) {
            tile::forms::mma<T>(sums[octet][pair], operands[pair][half], x[2 * half], x[2 * half + 1]);
          }
        }
      }
    }
  }

  await_batches();
  __syncthreads();
  auto* const partial = &shared<Pack<float, 4>[2 * Octets][32]>();
  UNROLL for (int i = 0; i < 2 * Octets; ++i) {
    const auto& of = sums[i / 2];
    partial[wave()][i][lane()] = {of[0][i % 2], of[0][2 + i % 2], of[1][i % 2], of[1][2 + i % 2]};
  }
  __syncthreads();
  const int column = left + lane() / 4 * 4;
  for (int i = slice; i < 2 * Octets && left < p.width; i += p.slices) {
    const int token = top + i / 2 * 8 + lane() % 4 * 2 + i % 2;
    if (token >= p.height) continue;
    Pack<float, 4> total{};
    if (p.bias) total = widen(load<4>(p.bias + column));
    for (int source = strip; source < warps; source += p.strips) {
      const Pack<float, 4> part = partial[source][i][lane()];
      UNROLL for (int j = 0; j < 4; ++j) total[j] += part[j];
    }
    store(p.y + int64_t{token} * p.width + column, narrow<T>(total));
  }
}

template <class T, int Octets>
void launch_gemm(Problem<T> p, int32_t device) {
  const auto limits = hipext::device_limits(device);
  const int strips = p.width / 32, tiles = ceil_div(p.height, 8 * Octets);
  const int turns = ceil_div(strips * tiles, limits.multiprocessors * kMostStrips);
  p.strips = lesser(strips, ceil_div(strips * tiles, limits.multiprocessors * turns));
  const int slice_bytes = greater(kStages * (p.strips * sizeof(WarpStage<Octets>) + sizeof(SliceStage<Octets>)),
                                  p.strips * sizeof(float[8 * Octets][32]));
  p.slices =
      lesser(lesser(kMostWarps / p.strips, limits.shared_bytes / slice_bytes), ceil_div(p.depth, 32 * kSteps<Octets>));
  const bool small_groups = p.group_log2 < 5 + kSteps<Octets> / 2;
  hipext::launch(
      "gptq_gemm", small_groups ? gemm_kernel<T, Octets, true> : gemm_kernel<T, Octets, false>, device,
      {{blocks(ceil_div(strips, p.strips)), blocks(tiles)}, 32 * p.strips * p.slices, size_t(p.slices * slice_bytes)},
      p);
}

}  // namespace

void gptq_tensor_core(In x, In qweight, In qzeros, In scales, In bias, int64_t group_size, int64_t zero_offset, Out y) {
  with_half_type(x.dtype, [&](auto type) {
    using T = decltype(type);
    const int height = x.size[0], group_log2 = scales.size[0] == 1 ? 31 : __builtin_ctz(group_size);
    const Problem<T> p{x.as<T>(),
                       scales.as<T>(),
                       bias.as<T>(),
                       qweight.as<uint32_t>(),
                       qzeros.as<uint32_t>(),
                       y.as<T>(),
                       height,
                       int(y.size[1]),
                       int(x.size[1]),
                       group_log2,
                       int(zero_offset),
                       0,
                       0};
    const auto launch = height <= 8    ? launch_gemm<T, 1>
                        : height <= 16 ? launch_gemm<T, 2>
                        : height <= 32 ? launch_gemm<T, 4>
                                       : launch_gemm<T, 8>;
    launch(p, x.device);
  });
}

}  // namespace kernels
