// The kernels on chunk.cuh. The forward pass saves nothing: the backward pass runs it again for the chunks' states.
#include "rwkv7/chunk.cuh"

namespace kernels::rwkv7 {
namespace {

using tile::rounded;
using State = tile::Matrix<bfloat16, kHead, kHead>;

// Where a lane keeps its part of tile j of a chunk's first state.
DEVICE int64_t checkpoint_at(int chunks, int chunk, int j) {
  return (int64_t{blockIdx.x} * chunks + chunk) * kHead * kHead + (j * kWaves * wave_size + threadIdx.x) * kChannels;
}

// `out` takes the chunks' states, or else y.
template <bool Checkpoints>
__global__ void __launch_bounds__(kWaves* wave_size, 4)
    forward(Problem<bfloat16> p, bfloat16* out, float* final_state) {
  Chunk& c = shared<Chunk>();
  Sum state[kWaves];
  read_state(state, p.state);
  const int chunks = ceil_div(p.steps, kChunk);
  Inputs inputs(p, Own(p, 0), !Checkpoints);
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const Own own(p, chunk);
    const Decay decay(inputs.w, own.exists);
    __syncthreads();
    c.put(inputs, decay);
    inputs = Inputs(p, Own(p, chunk + 1), !Checkpoints);
    __syncthreads();
    c.make_squares(chunk, !Checkpoints);
    Left before[kWaves];
    UNROLL for (int j = 0; j < kWaves; ++j) {
      before[j] = rounded<bfloat16>(state[j]);
      if (Checkpoints) store(out + checkpoint_at(chunks, chunk, j), narrow<bfloat16>(c.by_step(state[j])));
    }
    __syncthreads();
    const Left v = c.v.transposed(wave(), 0), u = rounded<bfloat16>(c.solve(before, v));
    if (!Checkpoints) {
      Sum y;
      UNROLL for (int j = 0; j < kWaves; ++j) multiply(y, c.r.at(0, j), before[j]);
      c.rk.times(y, v);
      c.rb.times(y, u);
      own.write(out, c.by_step(y));
    }
    UNROLL for (int j = 0; j < kWaves; ++j) {
      multiply(state[j], v, c.k.transposed(j, 0));
      multiply(state[j], u, c.b.transposed(j, 0));
    }
    c.apply_decay(state);
  }
  if (!Checkpoints) write_state(final_state, state);
}

// G is the gradient of the next state before its decay, and Z that of the term which the inverse multiplies.
struct BackwardChunk : Chunk {
  Steps dy;
  State s, g;
  tile::Matrix<bfloat16, kHead, 16> u_transposed, z_transposed;
  Square d_ab, d_ak, d_rb, d_rk;

  // For this wave's channels of v. Turns the next state's gradient into this one's, and gives dV.
  DEVICE Channels through_values(Sum (&d_state)[kWaves]) {
    const Left dy_own = dy.transposed(wave(), 0);
    Left before[kWaves];
    UNROLL for (int j = 0; j < kWaves; ++j) before[j] = s.at(wave(), j);
    u_transposed.put(solve(before, v.transposed(wave(), 0)), wave(), 0);
    apply_decay(d_state);
    Sum du, dv;
    UNROLL for (int j = 0; j < kWaves; ++j) {
      const Left g_own = rounded<bfloat16>(d_state[j]);
      g.put(d_state[j], wave(), j);
      multiply(du, g_own, b.at(0, j));
      multiply(dv, k.at(0, j), g_own);
    }
    rb.after<true>(du, dy_own);
    const Sum z_sum = times_inverse(du, inverse.transposed());
    const Left z = rounded<bfloat16>(z_sum);
    z_transposed.put(z_sum, wave(), 0);
    rk.times<true>(dv, dy_own);
    ak.times<true>(dv, z);
    UNROLL for (int j = 0; j < kWaves; ++j) {
      multiply(d_state[j], dy_own, r.transposed(j, 0));
      multiply(d_state[j], z, a.transposed(j, 0));
    }
    return by_step(dv);
  }

  // Each wave makes one.
  DEVICE void make_square_gradients() {
    Sum sum;
    UNROLL for (int j = 0; j < kWaves; ++j) {
      multiply(sum, wave() < 2 ? Left(z_transposed.transposed(0, j)) : Left(dy.at(0, j)),
               wave() % 2 ? Right(v.at(0, j)) : Right(u_transposed.transposed(0, j)));
    }
    (wave() == 0 ? d_ab : wave() == 1 ? d_ak : wave() == 2 ? d_rb : d_rk).put(lower_triangle(sum, wave() >= 2));
  }

  // For this wave's channels of k.
  //
  // A step's decay gets a term from each pair of a write before it and a read from it on. That is all the reads from it
  // on, less the writes from it on. Both use the same rounded factors, so what should cancel does.
  DEVICE void through_keys(const Gradients<bfloat16>& d, const Own& own, const Decay& decay) {
    Sum dr, da, db, dk, overlap;
    UNROLL for (int j = 0; j < kWaves; ++j) {
      const Right s_own = s.transposed(wave(), j), g_own = g.transposed(wave(), j);
      multiply(dr, dy.at(0, j), s_own);
      multiply(da, z_transposed.transposed(0, j), s_own);
      multiply(db, u_transposed.transposed(0, j), g_own);
      multiply(dk, v.at(0, j), g_own);
      multiply(overlap, g_own, s_own);
    }
    // What the next state reads: of this state, and of the chunk's writes.
    Channels read_later;
    const Channels db_later = by_step(db), dk_later = by_step(dk), own_b = own_part(b), own_k = own_part(k);
    by_step(overlap);
    UNROLL for (int i = 0; i < kChannels; ++i) {
      const int channel = own_channel() % 16 + i;
      float written = db_later[i] * own_b[i] + dk_later[i] * own_k[i];
      UNROLL for (int step = 1; step < kChunk; step *= 2) written += hipext::shuffle_xor(written, step);
      read_later[i] = scratch[wave()][channel][channel] + written;
    }

    const Right r_own = r.transposed(wave(), 0), a_own = a.transposed(wave(), 0);
    d_ab.times<true>(db, a_own);
    d_rb.times<true>(db, r_own);
    d_ak.times<true>(dk, a_own);
    d_rk.times<true>(dk, r_own);
    Channels balance{};
    finish(db, own_b, -1, balance, own, d.b, [&](int i) { return decay.for_k_and_b(i); });
    finish(dk, own_k, -1, balance, own, d.k, [&](int i) { return decay.for_k_and_b(i); });

    const Right b_own = b.transposed(wave(), 0), k_own = k.transposed(wave(), 0);
    d_rb.times(dr, b_own);
    d_rk.times(dr, k_own);
    d_ab.times(da, b_own);
    d_ak.times(da, k_own);
    Channels read_by_a{};
    finish(dr, own_part(r), 1, balance, own, d.r, [&](int i) { return decay.for_r(i); });
    finish(da, own_part(a), 1, read_by_a, own, d.a, [&](int i) { return decay.for_a(i); });

    Channels dw;
    UNROLL for (int i = 0; i < kChannels; ++i) {
      // A step's a reads the state before that step's decay.
      const float of_log = read_later[i] + running_sum<true>(balance[i] + read_by_a[i]) - read_by_a[i];
      const float log = decay.of_step[i] / kLog2E;
      dw[i] = of_log * log * (1 + log * (1 / kSteepest));
    }
    own.write(d.w, dw);
  }

 private:
  static DEVICE Channels own_part(const Steps& steps) {
    return widen(load<kChannels>(steps[own_step()] + own_channel()));
  }

  // Counts a scaled input's gradient towards the decay's, and writes that of the input itself.
  template <class Factor>
  DEVICE void finish(const Sum& gradient, const Channels& scaled, float sign, Channels& tally, const Own& own,
                     bfloat16* to, Factor factor) {
    Channels values = by_step(gradient);
    UNROLL for (int i = 0; i < kChannels; ++i) {
      tally[i] += sign * values[i] * scaled[i];
      values[i] *= factor(i);
    }
    own.write(to, values);
  }
};
static_assert(sizeof(BackwardChunk) <= kSharedBytes);

__global__ void __launch_bounds__(kWaves* wave_size, kRoomy ? 4 : 1)
    backward(Problem<bfloat16> p, Gradients<bfloat16> d, const bfloat16* checkpoints) {
  BackwardChunk& c = shared<BackwardChunk>();
  Sum d_state[kWaves];
  read_state(d_state, d.final_state);
  const int chunks = ceil_div(p.steps, kChunk);
  for (int chunk = chunks - 1; chunk >= 0; --chunk) {
    const Own own(p, chunk);
    const Inputs inputs(p, own);
    const auto dy = own.read(d.y);
    Pack<bfloat16, kChannels> state[kWaves];
    UNROLL for (int j = 0; j < kWaves; ++j) state[j] = load<kChannels>(checkpoints + checkpoint_at(chunks, chunk, j));
    const Decay decay(inputs.w, own.exists);
    __syncthreads();
    c.put(inputs, decay);
    store(c.dy[own_step()] + own_channel(), dy);
    UNROLL for (int j = 0; j < kWaves; ++j) {
      store(c.s[16 * wave() + own_step()] + 16 * j + own_channel() % 16, state[j]);
    }
    __syncthreads();
    c.make_squares(chunk);
    __syncthreads();
    own.write(d.v, c.through_values(d_state));
    __syncthreads();
    c.make_square_gradients();
    __syncthreads();
    c.through_keys(d, own, decay);
  }
  write_state(d.state, d_state);
}

hipext::LaunchShape shape(In r, size_t shared_bytes) {
  return {sequences(r), kWaves * hipext::device_limits(r.device).wave_size, shared_bytes};
}

}  // namespace
}  // namespace kernels::rwkv7

using namespace kernels::rwkv7;

void kernels::rwkv7_chunked(RWKV7_PARAMETERS, Out y, Out final_state) {
  hipext::launch("rwkv7", forward<false>, r.device, shape(r, sizeof(Chunk)), Problem<bfloat16>(r, w, k, v, a, b, state),
                 y.as<bfloat16>(), final_state.as<float>());
}

void kernels::rwkv7_chunked_backward(RWKV7_PARAMETERS, RWKV7_GRADIENTS) {
  const Problem<bfloat16> p(r, w, k, v, a, b, state);
  const Gradients<bfloat16> d(grad_y, grad_final, grad_r, grad_w, grad_k, grad_v, grad_a, grad_b, grad_state);
  const Workspace work(r.device, r.dtype, {sequences(r), ceil_div(p.steps, kChunk), kHead, kHead});
  hipext::launch("rwkv7_backward", forward<true>, r.device, shape(r, sizeof(Chunk)), p, work.as<bfloat16>(), nullptr);
  hipext::launch("rwkv7_backward", backward, r.device, shape(r, sizeof(BackwardChunk)), p, d, work.as<bfloat16>());
}
