// Sixteen steps at a time, as matrix products in bf16. A row of R, K, V, A, B, U or Y is one step.
//
// With W the decay since the chunk began, R is multiplied by W and A by the W of the step before, and K and B are
// divided by W. Then, for the state S at the chunk's start, and with each square cut to its lower triangle:
//   U = (I − A·Bᵀ)⁻¹ · (A·Sᵀ + A·Kᵀ·V)
//   Y = R·Sᵀ + R·Bᵀ·U + R·Kᵀ·V
//   S ← (S + Uᵀ·B + Vᵀ·K) · diag(W at the end)
// W is at least e^(−10), so dividing by it is safe in bf16, though not in fp16. So fp16 is computed in two bf16 parts.
//
// A block has four waves. In the products, wave i takes channels 16i to 16i + 15. Outside them, a team of threads takes
// two steps, so that each access to global memory covers whole rows. With waves of 32:
//
//                   channels 0 to 3 | 4 to 7 | … | 60 to 63
//   steps 0 and 1        thread   0 |      1 | … |       15      team 0
//   steps 2 and 3                16 |     17 | … |       31      team 1, and so on
#pragma once

#include "rwkv7/problem.cuh"
#include "rwkv7/split.cuh"

namespace kernels::rwkv7 {

constexpr int kChunk = 16, kWaves = kHead / 16;

template <class T>
constexpr int kParts = std::is_same_v<T, float16> ? 2 : 1;

constexpr int kOwnSteps = 2, kTeams = kChunk / kOwnSteps;
constexpr int kTeamThreads = kWaves * wave_size / kTeams, kOwnChannels = kHead / kTeamThreads;
using Channels = Pack<float, kOwnChannels>;

DEVICE int team() { return threadIdx.x / kTeamThreads; }
DEVICE int own_step(int i) { return team() * kOwnSteps + i; }
DEVICE int own_channel() { return threadIdx.x % kTeamThreads * kOwnChannels; }

DEVICE Channels operator+(Channels a, const Channels& b) {
  UNROLL for (int i = 0; i < kOwnChannels; ++i) a[i] += b[i];
  return a;
}

DEVICE Channels operator-(Channels a, const Channels& b) {
  UNROLL for (int i = 0; i < kOwnChannels; ++i) a[i] -= b[i];
  return a;
}

DEVICE Channels operator*(Channels a, const Channels& b) {
  UNROLL for (int i = 0; i < kOwnChannels; ++i) a[i] *= b[i];
  return a;
}

template <class Function>
DEVICE Channels apply(Channels values, Function function) {
  UNROLL for (int i = 0; i < kOwnChannels; ++i) values[i] = function(values[i]);
  return values;
}

// A thread's values of one tensor in a chunk.
template <class T>
struct OwnValues {
  Pack<T, kOwnChannels> steps[kOwnSteps];
};

// Where a thread's steps lie in global memory. A step outside the sequence reads the nearest one, and writes nothing.
template <class T>
class OwnSteps {
 public:
  DEVICE OwnSteps(const Problem<T>& p, int chunk) : steps_left_(p.steps - chunk * kChunk) {
    UNROLL for (int i = 0; i < kOwnSteps; ++i) {
      indices_[i] = p.at(max(0, min(chunk * kChunk + own_step(i), p.steps - 1)), own_channel());
    }
  }

  DEVICE bool exists(int i) const { return own_step(i) < steps_left_; }

  DEVICE OwnValues<T> read(const T* from) const {
    OwnValues<T> values;
    UNROLL for (int i = 0; i < kOwnSteps; ++i) values.steps[i] = load<kOwnChannels>(from + indices_[i]);
    return values;
  }

  DEVICE OwnValues<T> zeros_past_the_end(OwnValues<T> values) const {
    UNROLL for (int i = 0; i < kOwnSteps; ++i) {
      if (!exists(i)) values.steps[i] = {};
    }
    return values;
  }

  DEVICE void write(T* to, int i, const Pack<T, kOwnChannels>& values) const {
    if (exists(i)) store(to + indices_[i], values);
  }

  DEVICE void copy(T* to, const tile::SharedMatrix<T, kChunk, kHead>& from) const {
    UNROLL for (int i = 0; i < kOwnSteps; ++i) write(to, i, load<kOwnChannels>(from[own_step(i)] + own_channel()));
  }

 private:
  int64_t indices_[kOwnSteps];
  int steps_left_;
};

// All but w, which is needed sooner.
template <class T>
struct Inputs {
  OwnValues<T> r, k, v, a, b;

  DEVICE Inputs(const Problem<T>& p, const OwnSteps<T>& place, bool with_r = true)
      : r(with_r ? place.read(p.r) : OwnValues<T>{}),
        k(place.read(p.k)),
        v(place.read(p.v)),
        a(place.read(p.a)),
        b(place.read(p.b)) {}
};

// A value from each team, for sums along the steps.
using TeamTotals = float[kTeams][kHead];

// W at a thread's steps. It is a running sum of logarithms, to base 2, which the teams make together.
class Decay {
 public:
  // `earlier` is the sum over the earlier teams' steps.
  template <class T>
  DEVICE Decay(const OwnValues<T>& w, const OwnSteps<T>& place, Channels earlier = {}) : earlier_(earlier) {
    UNROLL for (int i = 0; i < kOwnSteps; ++i) {
      const float factor = place.exists(i) ? kLog2E : 0;
      logs_[i] = apply(widen(w.steps[i]), [&](float raw) { return factor * log_decay(raw); });
    }
  }

  DEVICE void share_total(TeamTotals& totals) const {
    Channels total = logs_[0];
    UNROLL for (int i = 1; i < kOwnSteps; ++i) total = total + logs_[i];
    store(totals[team()] + own_channel(), total);
  }

  // After `share_total` and a barrier. Returns their sum.
  DEVICE Channels add_earlier_teams(const TeamTotals& totals) {
    UNROLL for (int other = 0; other < kTeams - 1; ++other) {
      if (other < team()) earlier_ = earlier_ + load<kOwnChannels>(totals[other] + own_channel());
    }
    return earlier_;
  }

  DEVICE Channels for_a(int i) const { return for_r(i - 1); }
  DEVICE Channels for_k_and_b(int i) const {
    return apply(for_r(i), [](float w) { return fast_reciprocal(w); });
  }

  DEVICE Channels for_r(int i) const {
    Channels log = earlier_;
    UNROLL for (int step = 0; step <= i; ++step) log = log + logs_[step];
    return apply(log, [](float x) { return fast_exp2(x); });
  }

  // Of the step's natural logarithm, by w.
  DEVICE Channels derivative(int i) const {
    return apply(logs_[i], [](float log2) {
      const float log = log2 * (1 / kLog2E);
      return log * (1 + log * (1 / kMaxLogDecay));
    });
  }

 private:
  Channels logs_[kOwnSteps], earlier_;
};

DEVICE Accumulator lower_triangle(Accumulator product, bool with_diagonal) {
  UNROLL for (int i = 0; i < Accumulator::kSize; ++i) {
    product[i] = Accumulator::column(i) < Accumulator::row(i) + (with_diagonal ? 1 : 0) ? product[i] : 0;
  }
  return product;
}

// A product of two inputs over the channels, such as A·Bᵀ, with a row and a column for each step. It always has two
// parts. The gradients of a and b pass through several squares, and each rounding would add up.
using Square = SplitMatrix<kChunk, kChunk, 2>;

// A wave's 16 rows of the state, or of its gradient.
using StateRows = Accumulator[kWaves];

// In shared memory.
template <class T>
struct Chunk {
  static constexpr int kParts = rwkv7::kParts<T>;
  using Steps = SplitMatrix<kChunk, kHead, kParts>;

  Steps r, k, v, a, b;
  // `ab` holds (I − A·Bᵀ)⁻¹ − I. The backward pass later replaces each square by the gradient of its product.
  Square ab, ak, rb, rk;
  tile::SharedMatrix<float, kChunk, kChunk> to_invert;
  tile::SharedMatrix<T, kChunk, kHead> result;  // Y, or V's gradient, on its way from the waves to the teams.
  alignas(16) TeamTotals decay_totals;
  float whole_decay[kHead];

  static DEVICE void put_unscaled(Steps& to, const OwnValues<T>& values) {
    UNROLL for (int i = 0; i < kOwnSteps; ++i) {
      if constexpr (std::is_same_v<T, bfloat16>) {
        store(to.parts[0][own_step(i)] + own_channel(), values.steps[i]);
      } else {
        to.write(own_step(i), own_channel(), widen(values.steps[i]));
      }
    }
  }

  // With no decay, and zeros for k and b, a step past the end leaves the state as it is.
  DEVICE void put(const Inputs<T>& in, const OwnSteps<T>& place, const Decay& decay, bool with_r = true) {
    const OwnValues<T> own_k = place.zeros_past_the_end(in.k), own_b = place.zeros_past_the_end(in.b);
    UNROLL for (int i = 0; i < kOwnSteps; ++i) {
      if (with_r) r.write(own_step(i), own_channel(), widen(in.r.steps[i]) * decay.for_r(i));
      a.write(own_step(i), own_channel(), widen(in.a.steps[i]) * decay.for_a(i));
      k.write(own_step(i), own_channel(), widen(own_k.steps[i]) * decay.for_k_and_b(i));
      b.write(own_step(i), own_channel(), widen(own_b.steps[i]) * decay.for_k_and_b(i));
    }
    put_unscaled(v, in.v);
    if (team() == kTeams - 1) store(whole_decay + own_channel(), decay.for_r(kOwnSteps - 1));
  }

  // Roles 0 to 3 are ab, ak, rb and rk.
  DEVICE Square& square_of(int role) { return role == 0 ? ab : role == 1 ? ak : role == 2 ? rb : rk; }

  // Each wave makes one square. They take turns at the inverse, which is far more work.
  DEVICE void make_squares(int chunk, bool with_r = true) {
    const int role = (wave() + chunk + blockIdx.x) % kWaves;
    if (role >= 2 && !with_r) return;
    const Steps &left = role < 2 ? a : r, &right = role % 2 ? k : b;
    Accumulator product;
    UNROLL for (int j = 0; j < kWaves; ++j) multiply_add(product, left.at(0, j), right.at(0, j));
    if (role == 0) return invert(product);
    square_of(role).put(lower_triangle(product, role >= 2));
  }

  // Uᵀ from S·Aᵀ, for this wave's rows of the state.
  DEVICE Accumulator solve(Accumulator read_by_a, const LeftFragment<kParts>& v_transposed) const {
    multiply_add(read_by_a, v_transposed, ak.at());
    return times_inverse(read_by_a, ab.at());
  }

  // In two parts, since these terms nearly cancel where a token repeats.
  template <class Inverse>
  static DEVICE Accumulator times_inverse(Accumulator product, const Inverse& inverse) {
    multiply_add(product, to_fragment<2>(product), inverse);
    return product;
  }

  DEVICE void apply_decay(StateRows& state) const {
    UNROLL for (int j = 0; j < kWaves; ++j) {
      UNROLL for (int first = 0; first < Accumulator::kSize; first += Accumulator::kRun) {
        const auto run = load<Accumulator::kRun>(whole_decay + 16 * j + Accumulator::column(first));
        UNROLL for (int n = 0; n < Accumulator::kRun; ++n) state[j][first + n] *= run[n];
      }
    }
  }

 private:
  // By substitution in floats, a column for each lane. Repeated squaring loses everything when keys are alike.
  DEVICE void invert(const Accumulator& product) {
    const int own = lane() % kChunk;
    to_invert.put(product);
    hipext::wave_sync();
    float column[kChunk];
    UNROLL for (int i = 0; i < kChunk; ++i) {
      const auto row = load<kChunk>(to_invert[i]);
      float sum = 0;
      UNROLL for (int j = 0; j < i; ++j) sum += row[j] * column[j];
      column[i] = i == own ? 1 : sum;
      // The first 16 lanes write the first part, and the next 16 the second.
      const float rest = sum - to_float(from_float<bfloat16>(sum));
      if (lane() < 2 * kChunk) ab.parts[lane() / kChunk][i][own] = from_float<bfloat16>(lane() < kChunk ? sum : rest);
    }
  }
};

template <class T>
DEVICE void read_state(StateRows& state, const float* from) {
  if (!from) return;
  UNROLL for (int j = 0; j < kWaves; ++j) {
    UNROLL for (int i = 0; i < Accumulator::kSize; ++i) {
      state[j][i] = from[Problem<T>::state_at(16 * wave() + Accumulator::row(i), 16 * j + Accumulator::column(i))];
    }
  }
}

template <class T>
DEVICE void write_state(float* to, const StateRows& state) {
  if (!to) return;
  UNROLL for (int j = 0; j < kWaves; ++j) {
    for_each_run(state[j], [&](int row, int column, auto run) {
      store(to + Problem<T>::state_at(16 * wave() + row, 16 * j + column), run);
    });
  }
}

}  // namespace kernels::rwkv7
