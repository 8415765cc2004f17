// 4-bit GPTQ on NVIDIA's tensor cores, straight from a checkpoint's layout.
//
// The weights are mma's left operand and eight tokens, an *n-tile*, its right one. A sum does not depend on the order
// of its terms, so a lane supplies the eight weights of its own word, and the matching 16 bytes of x. Nothing is
// repacked.
//
// A warp owns a strip of 32 columns. A block has as many strips as spread the matrix evenly over the GPU, and uses its
// other warps to slice the depth. So there is one launch, with no workspace and no atomics.
#pragma once

#include "gptq/unpack.cuh"
#include "tile.cuh"

namespace kernels::gptq {

// A step is as deep as the smallest group. A round is one trip of the main loop, and as deep as the largest.
constexpr int kSteps = 4, kRound = 32 * kSteps;
constexpr int kMaxStrips = 8;  // In a block. More would leave too few warps to slice the depth.

template <class T>
struct Problem {
  const T *x, *scales, *bias;
  const uint32_t *qweight, *qzeros;
  T* y;
  int height, width, depth, group_log2, zero_offset;
};

// Turns the lowest four bits of each half into the number 1024 + q in fp16, or 128 + q in bf16, whose lowest bit is
// worth 1.
template <class T>
DEVICE uint32_t as_integers(uint32_t pair) {
  uint32_t result;
  asm("lop3.b32 %0, %1, 0x000f000f, %2, 0xea;"  // (a & b) | c
      : "=r"(result)
      : "r"(pair), "r"(std::is_same_v<T, float16> ? 0x64006400 : 0x43004300));
  return result;
}

template <class T>
using Pair = std::conditional_t<std::is_same_v<T, float16>, __half2, __nv_bfloat162>;

// Two rows of a word, less the zero point, which is exact. Rows i and i + 4 cost fewer instructions than 2i and
// 2i + 1, but x must be arranged to match.
template <class T, bool Arranged>
DEVICE uint32_t subtract_zero_point(uint32_t word, int i, uint32_t zero) {
  const uint32_t integers = as_integers<T>(Arranged ? word >> 4 * i : __byte_perm(word, word >> 4, i * 0x101 + 0x400));
  const Pair<T> result = __hsub2(reinterpret_cast<const Pair<T>&>(integers), reinterpret_cast<const Pair<T>&>(zero));
  return reinterpret_cast<const uint32_t&>(result);
}

// The zero points of a lane's four columns, each in the form of `as_integers`.
template <class T>
DEVICE Words zero_points(uint16_t packed, int zero_offset) {
  const uint32_t twice = packed * 0x10001u, offsets = zero_offset * 0x01010101;
  Words zeros;
  UNROLL for (int j = 0; j < 4; ++j) zeros[j] =
      as_integers<T>(((twice >> j % 2 * 4 & 0x0f0f0f0f) + offsets) >> j / 2 * 8);
  return zeros;
}

// A warp's weights for one round, in shared memory.
struct Round {
  Words words[kSteps][32];
  Words groups[kSteps][5];  // Of each group: 32 scales in four `Words`, and 32 zero points in the fifth.
};

// A lane accumulates four columns for two tokens of each n-tile. These find its token `i`, and a column's value there.
DEVICE int token_of(int i) { return i / 2 * 8 + lane() % 4 * 2 + i % 2; }

template <int N>
DEVICE float& value_at(tile::Accumulator (&values)[2][N], int i, int column) {
  return values[column / 2][i / 4][i / 2 % 2 * 4 + column % 2 * 2 + i % 2];
}

// A lane's accumulators. They count in units of the current group's scale, so the weights are never scaled, and never
// rounded.
template <class T, int NTiles>
struct Accumulators {
  tile::Accumulator values[2][ceil_div(NTiles, 2)];  // For two columns each.
  Words zeros;

  // Converts to the next group's units, and takes its zero points. The four lanes of a `quad` share their columns.
  DEVICE void begin_group(const Words (&group)[5], int quad, int zero_offset) {
    const auto packed = reinterpret_cast<const Pack<T, 4>*>(group)[quad];
    const auto scales = widen(packed), previous = widen(scales_);
    zeros = zero_points<T>(reinterpret_cast<const uint16_t*>(group + 4)[quad], zero_offset);
    UNROLL for (int j = 0; j < 4; ++j) {
      const float ratio = nonzero(previous[j]) * fast_reciprocal(nonzero(scales[j]));
      UNROLL for (int token = 0; token < 2 * NTiles; ++token) value_at(values, token, j) *= ratio;
    }
    scales_ = packed;
  }

  DEVICE Pack<float, 4> result(int token) {
    Pack<float, 4> result = widen(scales_);
    UNROLL for (int j = 0; j < 4; ++j) result[j] = nonzero(result[j]) * value_at(values, token, j);
    return result;
  }

 private:
  Pack<T, 4> scales_{};
};

// Threads are (lane, strip, slice). `Mma` fetches x, which a slice's strips share, and multiplies by it. Shared memory
// is double-buffered, and at the end is reused to add up the slices:
//
//   | x of slice 0, twice | x of slice 1, twice | … | weights of warp 0, twice | weights of warp 1, twice | …
template <class T, class Mma, int GroupSteps>
__global__ void __launch_bounds__(32 * Mma::kMaxWarps) gemm_kernel(const Problem<T> p) {
  constexpr int NTiles = Mma::kNTiles;
  const unsigned lane = threadIdx.x;
  const int strips = blockDim.y, slices = blockDim.z;
  // Through a shuffle, the compiler knows that a warp agrees on these, and keeps them out of its registers.
  const int strip = hipext::shuffle(threadIdx.y, 0), slice = hipext::shuffle(threadIdx.z, 0);
  const int own_left = (blockIdx.x * strips + strip) * 32, left = min(own_left, p.width - 32);
  const int top = blockIdx.y * 8 * NTiles, tokens = min(p.height - top, 8 * NTiles), stride = kRound * slices;
  using Inputs = typename Mma::Inputs;
  Inputs* const inputs = &dynamic_shared<Inputs>() + 2 * slice;
  Round* const rounds = reinterpret_cast<Round*>(&dynamic_shared<Inputs>() + 2 * slices) + 2 * (slice * strips + strip);

  // Eight lanes fetch a row of words. The exclusive or keeps four rows of one column in different banks.
  const uint32_t* words_from = p.qweight + int64_t{kRound / 8 * slice + lane / 8} * p.width + (left + lane % 8 * 4);
  const char* const groups_from = lane % 5 < 4 ? reinterpret_cast<const char*>(p.scales + left + lane % 5 * 8)
                                               : reinterpret_cast<const char*>(p.qzeros + left / 8);
  const unsigned group_bytes = lane % 5 < 4 ? 2 * p.width : p.width / 2;
  const auto fetch_weights = [&](int k, Round& to) {
    if (k < p.depth) {
      UNROLL for (int step = 0; step < kSteps; ++step) {
        copy_async<Reuse::never>(&to.words[step][lane ^ lane / 8 * 2], words_from + unsigned(4 * step * p.width));
      }
      if (lane < 5 * kSteps / GroupSteps) {
        const unsigned group = (k + (GroupSteps < kSteps ? lane / 5 * 32 * GroupSteps : 0)) >> p.group_log2;
        copy_async(to.groups[0] + lane, groups_from + uint64_t{group} * group_bytes);
      }
    }
    commit_async_copies();
    words_from += stride / 8 * p.width;
  };

  int k = kRound * slice;
  Mma mma(p, inputs, strip, slice);
  const auto fetch_inputs = [&](int k, int buffer) {
    if (k < p.depth) mma.fetch(buffer);
    commit_async_copies();
  };
  fetch_weights(k, rounds[0]);
  fetch_inputs(k, 0);
  fetch_weights(k + stride, rounds[1]);
  Accumulators<T, NTiles> accumulators;
  constexpr int kUnrolled = Mma::kArranges ? 2 : 1;
#pragma unroll kUnrolled
  for (int buffer = 0; k < p.depth; k += stride, buffer ^= 1) {
    wait_async_copies<1>();
    mma.before_barrier(buffer);
    if (strips == 1) {
      __syncwarp();
    } else {
      // A named barrier for each slice.
      asm volatile("bar.sync %0, %1;" ::"r"(1 + slice), "r"(32 * strips) : "memory");
    }
    fetch_inputs(k + stride, buffer ^ 1);
    mma.after_barrier(buffer);
    UNROLL for (int step = 0; step < kSteps; ++step) {
      if (step % GroupSteps == 0)
        accumulators.begin_group(rounds[buffer].groups[step / GroupSteps], lane / 4, p.zero_offset);
      const Words words = rounds[buffer].words[step][lane % 4 * 8 + (lane / 4 ^ lane % 4 * 2)];
      Words weights[2][2];
      UNROLL for (int j = 0; j < 4; ++j) {
        UNROLL for (int i = 0; i < 4; ++i) {
          weights[j / 2][i / 2][i % 2 * 2 + j % 2] =
              subtract_zero_point<T, Mma::kArranges>(words[j], i, accumulators.zeros[j]);
        }
      }
      mma.multiply_add(accumulators.values, weights, buffer, step, (step + 1) % GroupSteps == 0);
    }
    __syncwarp();
    fetch_weights(k + 2 * stride, rounds[buffer]);
  }

  __syncthreads();
  auto* const partial = &dynamic_shared<Pack<float, 4>[2 * NTiles][32]>() + strip;
  UNROLL for (int i = 0; i < 2 * NTiles; ++i) partial[slice * strips][i][lane] = accumulators.result(i);
  __syncthreads();
  const int column = left + lane / 4 * 4;
  NO_UNROLL for (int i = slice; i < 2 * NTiles && own_left < p.width; i += slices) {
    const int token = token_of(i);
    if (token >= tokens) continue;
    Pack<float, 4> total{};
    if (p.bias) total = widen(load<4>(p.bias + column));
#pragma unroll 4
    for (int source = 0; source < slices; ++source) {
      const Pack<float, 4> part = partial[source * strips][i][lane];
      UNROLL for (int j = 0; j < 4; ++j) total[j] += part[j];
    }
    store(p.y + int64_t{top + token} * p.width + column, narrow<T>(total));
  }
}

// Launches blocks of so many strips, and as many slices as fit.
template <class Mma, class T>
void launch_gemm(const Problem<T>& p, int32_t device, int strips) {
  constexpr int kTokens = 8 * Mma::kNTiles, kWarps = Mma::kMaxWarps;
  constexpr int kBarriers = 15;  // The named ones that a block has.
  const int slice_bytes =
      max(2 * (sizeof(typename Mma::Inputs) + strips * sizeof(Round)), strips * sizeof(float[kTokens][32]));
  const int max_slices = min(strips == 1 ? kWarps : min(kWarps / strips, kBarriers),
                             hipext::device_limits(device).shared_bytes / slice_bytes);
  const int rounds = p.depth / kRound, slices = ceil_div(rounds, ceil_div(rounds, max_slices));
  const auto kernel = p.group_log2 == 5   ? gemm_kernel<T, Mma, 1>
                      : p.group_log2 == 6 ? gemm_kernel<T, Mma, 2>
                                          : gemm_kernel<T, Mma, 4>;
  hipext::launch("gptq_gemm", kernel, device,
                 {{grid_size(ceil_div(p.width, 32 * strips)), grid_size(ceil_div(p.height, kTokens))},
                  dim3(32, strips, slices),
                  size_t(slices * slice_bytes)},
                 p);
}

// Calls `body` with the n-tiles that hold a block's tokens, as a constant: a power of two up to 8.
template <int AtLeast, class Body>
void with_n_tiles(int tokens, Body body) {
  if constexpr (AtLeast < 8) {
    if (tokens > 8 * AtLeast) return with_n_tiles<2 * AtLeast>(tokens, body);
  }
  body(std::integral_constant<int, AtLeast>());
}

// For Hopper only. `strips` is 4 or 8.
template <class T>
void launch_with_warpgroups(const Problem<T>& p, int32_t device, int tokens, int strips);

// For Hopper only: the kernel for many tokens, and the part of y that one of its blocks computes.
constexpr int kPrefillTokens = 128, kPrefillColumns = 256;
template <class T>
void launch_prefill(const Problem<T>& p, int32_t device);

}  // namespace kernels::gptq
