// Sixteen steps at a time, as matrix products in bf16. A row of R, K, V, A, B, U or Y is one step.
//
// With W the decay since the chunk began, R is multiplied by W and A by the W of the step before, and K and B are
// divided by W. Then, for the state S at the chunk's start, and with each square cut to its lower triangle:
//   U = (I − A·Bᵀ)⁻¹ · (A·Sᵀ + A·Kᵀ·V)
//   Y = R·Sᵀ + R·Bᵀ·U + R·Kᵀ·V
//   S ← (S + Uᵀ·B + Vᵀ·K) · diag(W at the end)
// W is at least e^(−10), so dividing by it is safe in bf16, though not in fp16.
#pragma once

#include "rwkv7/problem.cuh"
#include "tile.cuh"

namespace kernels::rwkv7 {

using tile::Sum;
using Left = tile::Left<bfloat16>;
using Right = tile::Right<bfloat16>;
using Steps = tile::Matrix<bfloat16, 16, kHead>;

constexpr int kChunk = 16, kWaves = kHead / 16;

// Outside the products, a lane holds some channels of one step, and a wave 16 channels of all steps.
constexpr int kChannels = Sum::kSize;
using Channels = Pack<float, kChannels>;
DEVICE int own_step() { return lane() % kChunk; }
DEVICE int own_channel() { return 16 * wave() + lane() / kChunk * kChannels; }

// Over this step and those before it, or after it.
template <bool After>
DEVICE float running_sum(float value) {
  UNROLL for (int distance = 1; distance < kChunk; distance *= 2) {
    const int shift = After ? distance : -distance;
    const float other = hipext::shuffle(value, (lane() + shift) & (wave_size - 1));
    if (unsigned(own_step() + shift) < kChunk) value += other;
  }
  return value;
}

// A lane's part of a chunk in global memory. Steps past the end read as zeros.
struct Own {
  int64_t index;
  bool exists;

  DEVICE Own(const Problem<bfloat16>& p, int chunk)
      : index(p.at(chunk * kChunk + own_step(), own_channel())), exists(chunk * kChunk + own_step() < p.steps) {}

  DEVICE Pack<bfloat16, kChannels> read(const bfloat16* from) const {
    return exists ? load<kChannels>(from + index) : Pack<bfloat16, kChannels>{};
  }

  DEVICE void write(bfloat16* to, const Channels& values) const {
    if (exists) store(to + index, narrow<bfloat16>(values));
  }
};

struct Inputs {
  Pack<bfloat16, kChannels> r, w, k, v, a, b;

  DEVICE Inputs(const Problem<bfloat16>& p, const Own& own, bool with_r = true)
      : r(with_r ? own.read(p.r) : Pack<bfloat16, kChannels>{}),
        w(own.read(p.w)),
        k(own.read(p.k)),
        v(own.read(p.v)),
        a(own.read(p.a)),
        b(own.read(p.b)) {}
};

// Logarithms to base 2.
struct Decay {
  Channels of_step, so_far;

  DEVICE Decay(const Pack<bfloat16, kChannels>& w, bool exists) {
    const Channels raw = widen(w);
    UNROLL for (int i = 0; i < kChannels; ++i) {
      of_step[i] = exists ? kLog2E * log_decay(raw[i]) : 0;
      so_far[i] = running_sum<false>(of_step[i]);
    }
  }

  DEVICE float for_r(int i) const { return quick_exp2(so_far[i]); }
  DEVICE float for_a(int i) const { return quick_exp2(so_far[i] - of_step[i]); }
  DEVICE float for_k_and_b(int i) const { return quick_exp2(-so_far[i]); }
};

DEVICE Sum lower_triangle(Sum sum, bool diagonal) {
  UNROLL for (int i = 0; i < Sum::kSize; ++i) sum[i] = Sum::column(i) < Sum::row(i) + diagonal ? sum[i] : 0;
  return sum;
}

// What rounding to bf16 loses.
DEVICE Sum remainder(Sum sum) {
  const auto kept = widen(narrow<bfloat16>(bit_cast<Pack<float, Sum::kSize>>(sum)));
  UNROLL for (int i = 0; i < Sum::kSize; ++i) sum[i] -= kept[i];
  return sum;
}

// In two parts, for twice the digits. The gradients of a and b pass through several, and each rounding would add up.
struct Square {
  tile::Matrix<bfloat16, 16, 16> parts[2];

  DEVICE void put(const Sum& sum) {
    parts[0].put(sum);
    parts[1].put(remainder(sum));
  }

  // sum += this · otherᵀ, or with this square transposed.
  template <bool Transposed = false>
  DEVICE void times(Sum& sum, const Right& other) const {
    UNROLL for (int i = 0; i < 2; ++i) {
      multiply(sum, Transposed ? Left(parts[i].transposed()) : Left(parts[i].at()), other);
    }
  }

  // The transpose of that.
  template <bool Transposed = false>
  DEVICE void after(Sum& sum, const Left& other) const {
    UNROLL for (int i = 0; i < 2; ++i) {
      multiply(sum, other, Transposed ? Right(parts[i].transposed()) : Right(parts[i].at()));
    }
  }
};

// In shared memory.
struct Chunk {
  Steps r, k, v, a, b;
  Square ak, rb, rk;
  tile::Matrix<bfloat16, 16, 16> inverse;  // Without its diagonal of ones.
  tile::Matrix<float, 16, 16> scratch[kWaves];
  float whole_decay[kHead];

  DEVICE void put(const Inputs& in, const Decay& decay) {
    const auto put_scaled = [](Steps& to, const Pack<bfloat16, kChannels>& from, auto factor) {
      Channels values = widen(from);
      UNROLL for (int i = 0; i < kChannels; ++i) values[i] *= factor(i);
      store(to[own_step()] + own_channel(), narrow<bfloat16>(values));
    };
    put_scaled(r, in.r, [&](int i) { return decay.for_r(i); });
    put_scaled(a, in.a, [&](int i) { return decay.for_a(i); });
    put_scaled(k, in.k, [&](int i) { return decay.for_k_and_b(i); });
    put_scaled(b, in.b, [&](int i) { return decay.for_k_and_b(i); });
    store(v[own_step()] + own_channel(), in.v);
    if (own_step() == kChunk - 1) {
      UNROLL for (int i = 0; i < kChannels; ++i) whole_decay[own_channel() + i] = decay.for_r(i);
    }
  }

  // Each wave makes one square. They take turns at the inverse, which is far more work.
  DEVICE void make_squares(int chunk, bool with_r = true) {
    const int role = (wave() + chunk + blockIdx.x) % kWaves;
    if (role >= 2 && !with_r) return;
    const Steps &left = role < 2 ? a : r, &right = role % 2 ? k : b;
    Sum sum;
    UNROLL for (int j = 0; j < kWaves; ++j) multiply(sum, left.at(0, j), right.at(0, j));
    if (role == 0) return invert(sum);
    (role == 1 ? ak : role == 2 ? rb : rk).put(lower_triangle(sum, role != 1));
  }

  // Uᵀ, for this wave's rows of the state.
  DEVICE Sum solve(const Left (&state)[kWaves], const Left& v_transposed) const {
    Sum sum;
    UNROLL for (int j = 0; j < kWaves; ++j) multiply(sum, state[j], a.at(0, j));
    ak.after(sum, v_transposed);
    return times_inverse(sum, inverse.at());
  }

  // In two parts, since these terms nearly cancel where a token repeats.
  static DEVICE Sum times_inverse(Sum sum, const Right& inverse) {
    const Left coarse = tile::rounded<bfloat16>(sum), fine = tile::rounded<bfloat16>(remainder(sum));
    multiply(sum, coarse, inverse);
    multiply(sum, fine, inverse);
    return sum;
  }

  DEVICE void apply_decay(Sum (&state)[kWaves]) const {
    UNROLL for (int j = 0; j < kWaves; ++j) {
      UNROLL for (int i = 0; i < Sum::kSize; ++i) state[j][i] *= whole_decay[16 * j + Sum::column(i)];
    }
  }

  // Row `own_step()` of a tile, at this lane's channels.
  DEVICE Channels by_step(const Sum& sum) {
    hipext::wave_sync();
    scratch[wave()].put(sum);
    hipext::wave_sync();
    return load<kChannels>(scratch[wave()][own_step()] + own_channel() % 16);
  }

 private:
  // By substitution in floats, a column for each lane. Repeated squaring loses everything when keys are alike.
  DEVICE void invert(const Sum& ab) {
    scratch[wave()].put(ab);
    hipext::wave_sync();
    float column[kChunk];
    UNROLL for (int i = 0; i < kChunk; ++i) {
      const auto row = load<kChunk>(scratch[wave()][i]);
      float sum = 0;
      UNROLL for (int j = 0; j < i; ++j) sum += row[j] * column[j];
      if (lane() < kChunk) inverse[i][lane()] = from_float<bfloat16>(sum);
      column[i] = i == own_step() ? 1 : sum;
    }
  }
};

// A wave holds 16 rows of the state, or of its gradient.
DEVICE void read_state(Sum (&state)[kWaves], const float* from) {
  if (!from) return;
  UNROLL for (int j = 0; j < kWaves; ++j) {
    UNROLL for (int i = 0; i < Sum::kSize; ++i) {
      state[j][i] = from[Problem<bfloat16>::state_at(16 * wave() + Sum::row(i), 16 * j + Sum::column(i))];
    }
  }
}

DEVICE void write_state(float* to, const Sum (&state)[kWaves]) {
  UNROLL for (int j = 0; j < kWaves; ++j) {
    for_each_run(state[j], [&](int row, int column, auto run) {
      store(to + Problem<bfloat16>::state_at(16 * wave() + row, 16 * j + column), run);
    });
  }
}

}  // namespace kernels::rwkv7
