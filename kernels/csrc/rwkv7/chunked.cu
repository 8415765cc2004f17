// The kernels on chunk.cuh. The forward pass saves nothing: the backward pass runs it again for the chunks' states.
#include "rwkv7/chunk.cuh"

namespace kernels::rwkv7 {
namespace {

// The blocks that should share one of NVIDIA's multiprocessors. Two parts leave shared memory for only half as many.
constexpr int kForwardBlocks = kIsAmpereOrLater ? 4 : 1;
template <class T>
constexpr int kBackwardBlocks = kIsAmpereOrLater ? 4 / kParts<T> : 1;

// Each chunk's first state, as (sequence, chunk, tile, part, thread, the thread's fragment).
template <int Parts>
struct Checkpoints {
  bfloat16* data;
  int chunks;

  DEVICE void write(int chunk, int j, const RoundedAccumulator<Parts>& values) const {
    UNROLL for (int part = 0; part < Parts; ++part) store(at(chunk, j, part), values.parts[part]);
  }

  DEVICE void read(int chunk, RoundedAccumulator<Parts> (&state)[kWaves]) const {
    UNROLL for (int j = 0; j < kWaves; ++j) {
      UNROLL for (int part = 0; part < Parts; ++part) {
        state[j].parts[part] = load<Accumulator::kSize>(at(chunk, j, part));
      }
    }
  }

 private:
  DEVICE bfloat16* at(int chunk, int j, int part) const {
    const int64_t state = int64_t{blockIdx.x} * chunks + chunk;
    return data + state * Parts * kHead * kHead + threadIdx.x * Accumulator::kSize + (j * Parts + part) * 16 * kHead;
  }
};

// Writes the checkpoints alone, or else y and the final state.
template <class T, bool WritesCheckpoints>
__global__ void __launch_bounds__(kWaves* wave_size, kForwardBlocks)
    forward(Problem<T> p, T* y, float* final_state, Checkpoints<kParts<T>> checkpoints) {
  constexpr bool kWritesY = !WritesCheckpoints;
  using Fragment = LeftFragment<kParts<T>>;
  Chunk<T>& c = dynamic_shared<Chunk<T>>();
  StateRows state;
  read_state<T>(state, p.state);
  if (!p.steps) return write_state<T>(final_state, state);
  OwnSteps<T> place(p, 0);
  Inputs<T> inputs(p, place, kWritesY);
  Decay decay(place.read(p.w), place);
  decay.share_total(c.decay_totals);
  sync_shared();

  for (int chunk = 0; chunk * kChunk < p.steps; ++chunk) {
    decay.add_earlier_teams(c.decay_totals);
    c.put(inputs, place, decay, kWritesY);
    const OwnSteps<T> next(p, chunk + 1);
    const OwnValues<T> next_w = next.read(p.w);
    inputs = Inputs<T>(p, next, kWritesY);
    sync_shared();

    c.make_squares(chunk, kWritesY);
    sync_shared();

    Accumulator read_by_a, own_y;
    UNROLL for (int j = 0; j < kWaves; ++j) {
      if (WritesCheckpoints) checkpoints.write(chunk, j, round_accumulator<kParts<T>>(state[j]));
      const Fragment before = to_fragment<kParts<T>>(state[j]);
      multiply_add(read_by_a, before, c.a.at(0, j));
      if (kWritesY) multiply_add(own_y, c.r.at(0, j), before);
      schedule_barrier();
    }
    const Fragment v = c.v.transposed(wave(), 0);
    const Fragment u = to_fragment<kParts<T>>(c.solve(read_by_a, v));
    if (kWritesY) {
      multiply_add(own_y, c.rk.at(), v);
      multiply_add(own_y, c.rb.at(), u);
      c.result.put(own_y, 0, wave());
    }
    UNROLL for (int j = 0; j < kWaves; ++j) {
      multiply_add(state[j], v, c.k.transposed(j, 0));
      multiply_add(state[j], u, c.b.transposed(j, 0));
    }
    c.apply_decay(state);
    decay = Decay(next_w, next);
    decay.share_total(c.decay_totals);
    sync_shared();

    if (kWritesY) place.copy(y, c.result);
    place = next;
  }
  write_state<T>(final_state, state);
}

// For a wave's channels of k: the gradients of the scaled inputs, and terms whose sum over the rows is what the next
// state reads of this state and of the chunk's writes.
struct KeyGradients {
  Accumulator r, k, a, b, read_later;
};

// G is the gradient of the next state before its decay, and Z that of the term which the inverse multiplies.
template <class T>
struct BackwardChunk : Chunk<T> {
  using Base = Chunk<T>;
  using Base::a, Base::b, Base::k, Base::r, Base::v, Base::ab, Base::ak, Base::rb, Base::rk, Base::kParts;
  using Fragment = LeftFragment<kParts>;
  using Floats = tile::SharedMatrix<float, kChunk, kHead, 32>;

  typename Base::Steps dy;
  union {
    struct {
      SplitMatrix<kHead, kHead, kParts> s, g;
      SplitMatrix<kHead, kChunk, kParts> u_transposed, z_transposed;
    } operands;
    struct {
      Floats r, k, a, b, read_later;
    } gradients;  // On their way from the waves to the teams.
  };
  // What a team adds to the gradient of the logarithm of the decay at earlier teams' steps, and at all other steps.
  TeamTotals for_earlier_teams, for_other_teams;

  // For this wave's channels of v. Turns the next state's gradient into this one's, and leaves dV in `result`.
  DEVICE void through_values(StateRows& d_state) {
    const Fragment dy_own = dy.transposed(wave(), 0);
    Accumulator read_by_a;
    UNROLL for (int j = 0; j < kWaves; ++j) multiply_add(read_by_a, operands.s.at(wave(), j), a.at(0, j));
    operands.u_transposed.put(this->solve(read_by_a, v.transposed(wave(), 0)), wave(), 0);
    this->apply_decay(d_state);
    Accumulator du, dv;
    UNROLL for (int j = 0; j < kWaves; ++j) {
      const Fragment g_own = to_fragment<kParts>(d_state[j]);
      operands.g.put(d_state[j], wave(), j);
      multiply_add(du, g_own, b.at(0, j));
      multiply_add(dv, k.at(0, j), g_own);
    }
    multiply_add(du, dy_own, rb.transposed());
    const Accumulator z_accumulator = this->times_inverse(du, ab.transposed());
    const Fragment z = to_fragment<kParts>(z_accumulator);
    operands.z_transposed.put(z_accumulator, wave(), 0);
    multiply_add(dv, rk.transposed(), dy_own);
    multiply_add(dv, ak.transposed(), z);
    this->result.put(dv, 0, wave());
    UNROLL for (int j = 0; j < kWaves; ++j) {
      multiply_add(d_state[j], dy_own, r.transposed(j, 0));
      multiply_add(d_state[j], z, a.transposed(j, 0));
    }
  }

  // What comes by way of the two states. Each wave also replaces one square by its gradient.
  DEVICE KeyGradients through_states() {
    KeyGradients d;
    Accumulator overlap, d_square;
    UNROLL for (int j = 0; j < kWaves; ++j) {
      const RightFragment<kParts> s_own = operands.s.transposed(wave(), j), g_own = operands.g.transposed(wave(), j);
      multiply_add(overlap, g_own, s_own);
      schedule_barrier();
      const Fragment dy_tile = dy.at(0, j), z_tile = operands.z_transposed.transposed(0, j);
      multiply_add(d.r, dy_tile, s_own);
      multiply_add(d.a, z_tile, s_own);
      const Fragment left = either(wave() < 2, z_tile, dy_tile);
      schedule_barrier();
      const Fragment v_tile = v.at(0, j), u_tile = operands.u_transposed.transposed(0, j);
      multiply_add(d.b, u_tile, g_own);
      multiply_add(d.k, v_tile, g_own);
      multiply_add(d_square, left, either(wave() % 2, v_tile, u_tile));
      schedule_barrier();
    }
    this->square_of(wave()).put(lower_triangle(d_square, wave() >= 2));
    UNROLL for (int i = 0; i < Accumulator::kSize; ++i) {
      d.read_later[i] = Accumulator::row(i) == Accumulator::column(i) ? overlap[i] : 0;
    }
    b.multiply_values(d.read_later, d.b, wave());
    k.multiply_values(d.read_later, d.k, wave());
    return d;
  }

  // Adds what comes by way of the squares, and hands all to the teams.
  DEVICE void through_squares(KeyGradients d) {
    gradients.read_later.put(d.read_later, 0, wave());
    const RightFragment<kParts> r_own = r.transposed(wave(), 0), a_own = a.transposed(wave(), 0);
    multiply_add(d.b, ab.transposed(), a_own);
    multiply_add(d.b, rb.transposed(), r_own);
    multiply_add(d.k, ak.transposed(), a_own);
    multiply_add(d.k, rk.transposed(), r_own);
    gradients.b.put(d.b, 0, wave());
    gradients.k.put(d.k, 0, wave());
    schedule_barrier();
    const RightFragment<kParts> b_own = b.transposed(wave(), 0), k_own = k.transposed(wave(), 0);
    multiply_add(d.r, rb.at(), b_own);
    multiply_add(d.r, rk.at(), k_own);
    multiply_add(d.a, ab.at(), b_own);
    multiply_add(d.a, ak.at(), k_own);
    gradients.r.put(d.r, 0, wave());
    gradients.a.put(d.a, 0, wave());
  }

  // Writes the gradients of r, k, a and b, and gives the own team's share of that of the decay's logarithm.
  //
  // A step's decay gets a term from each pair of a write before it and a read from it on. That is all the reads from it
  // on, less the writes from it on. Both use the same rounded factors, so what should cancel does.
  DEVICE void write_key_gradients(const Gradients<T>& d, const OwnSteps<T>& place, const Decay& decay,
                                  Channels (&of_log)[kOwnSteps]) {
    Channels balance{}, read_later{};
    UNROLL for (int i = kOwnSteps - 1; i >= 0; --i) {
      const auto own = [&](const Floats& from) { return load<kOwnChannels>(from[own_step(i)] + own_channel()); };
      // Gives the scaled input times its gradient.
      const auto write = [&](T* to, const Floats& gradient, const typename Base::Steps& scaled, Channels factor) {
        place.write(to, i, narrow<T>(own(gradient) * factor));
        return own(gradient) * scaled.template read<kOwnChannels>(own_step(i), own_channel());
      };
      balance = balance + write(d.r, gradients.r, r, decay.for_r(i));
      balance = balance - write(d.k, gradients.k, k, decay.for_k_and_b(i));
      balance = balance - write(d.b, gradients.b, b, decay.for_k_and_b(i));
      of_log[i] = balance;
      // A step's a reads the state before that step's decay.
      balance = balance + write(d.a, gradients.a, a, decay.for_a(i));
      read_later = read_later + own(gradients.read_later);
    }
    store(for_earlier_teams[team()] + own_channel(), read_later + balance);
    store(for_other_teams[team()] + own_channel(), read_later);
  }

  DEVICE void write_decay_gradient(T* to, const OwnSteps<T>& place, const Decay& decay,
                                   const Channels (&of_log)[kOwnSteps]) const {
    Channels total{};
    UNROLL for (int other = 0; other < kTeams; ++other) {
      const TeamTotals& totals = other > team() ? for_earlier_teams : for_other_teams;
      total = total + load<kOwnChannels>(totals[other] + own_channel());
    }
    UNROLL for (int i = 0; i < kOwnSteps; ++i) place.write(to, i, narrow<T>((of_log[i] + total) * decay.derivative(i)));
  }

 private:
  // Word by word, so that both stay in registers.
  static DEVICE Fragment either(bool takes_first, const Fragment& first, Fragment second) {
    UNROLL for (int part = 0; part < kParts; ++part) {
      UNROLL for (int i = 0; i < first.parts[0].kWords; ++i) {
        const uint32_t word = first.parts[part].words[i];
        if (takes_first) second.parts[part].words[i] = word;
      }
    }
    return second;
  }
};
static_assert(sizeof(BackwardChunk<bfloat16>) <= kSharedBytes);

template <class T>
__global__ void __launch_bounds__(kWaves* wave_size, kBackwardBlocks<T>)
    backward(Problem<T> p, Gradients<T> d, Checkpoints<kParts<T>> checkpoints) {
  BackwardChunk<T>& c = dynamic_shared<BackwardChunk<T>>();
  StateRows d_state;
  read_state<T>(d_state, d.final_state);
  if (!p.steps) return write_state<T>(d.state, d_state);
  const int last = checkpoints.chunks - 1;
  OwnSteps<T> place(p, last);
  Inputs<T> inputs(p, place);
  OwnValues<T> dy = place.read(d.y);
  RoundedAccumulator<kParts<T>> state[kWaves];
  checkpoints.read(last, state);
  Decay decay(place.read(p.w), place);
  decay.share_total(c.decay_totals);
  sync_shared();

  for (int chunk = last; chunk >= 0; --chunk) {
    const Channels earlier = decay.add_earlier_teams(c.decay_totals);
    c.put(inputs, place, decay);
    c.put_unscaled(c.dy, place.zeros_past_the_end(dy));
    UNROLL for (int j = 0; j < kWaves; ++j) c.operands.s.put(state[j], wave(), j);
    sync_shared();
    c.make_squares(chunk);
    sync_shared();
    c.through_values(d_state);
    sync_shared();
    place.copy(d.v, c.result);
    const KeyGradients key_gradients = c.through_states();
    // The products leave no registers for the decay, so it is made again, and none yet for the next chunk's inputs.
    const OwnSteps<T> next(p, chunk - 1);
    const OwnValues<T> w = place.read(p.w), next_w = next.read(p.w);
    sync_shared();
    c.through_squares(key_gradients);
    sync_shared();
    inputs = Inputs<T>(p, next);
    dy = next.read(d.y);
    checkpoints.read(max(chunk - 1, 0), state);
    const Decay same_decay(w, place, earlier);
    Channels of_log[kOwnSteps];
    c.write_key_gradients(d, place, same_decay, of_log);
    decay = Decay(next_w, next);
    decay.share_total(c.decay_totals);
    sync_shared();
    c.write_decay_gradient(d.w, place, same_decay, of_log);
    place = next;
  }
  write_state<T>(d.state, d_state);
}

hipext::LaunchShape shape(In r, size_t shared_bytes) {
  return {sequences(r), kWaves * hipext::device_limits(r.device).wave_size, shared_bytes};
}

template <class T>
void launch_backward(In r, const Problem<T>& p, const Gradients<T>& d) {
  const int chunks = ceil_div(p.steps, kChunk);
  const Workspace work(r.device, Dtype::bfloat16, {sequences(r), chunks, kParts<T>, kHead, kHead});
  const Checkpoints<kParts<T>> checkpoints{work.as<bfloat16>(), chunks};
  hipext::launch("rwkv7_backward", forward<T, true>, r.device, shape(r, sizeof(Chunk<T>)), p, nullptr, nullptr,
                 checkpoints);
  hipext::launch("rwkv7_backward", backward<T>, r.device, shape(r, sizeof(BackwardChunk<T>)), p, d, checkpoints);
}

}  // namespace
}  // namespace kernels::rwkv7

using namespace kernels::rwkv7;

void kernels::rwkv7_chunked(RWKV7_PARAMETERS, Out y, Out final_state) {
  with_half_type(r.dtype, [&](auto type) {
    using T = decltype(type);
    hipext::launch("rwkv7", forward<T, false>, r.device, shape(r, sizeof(Chunk<T>)),
                   Problem<T>(r, w, k, v, a, b, state), y.as<T>(), final_state.as<float>(), Checkpoints<kParts<T>>{});
  });
}

void kernels::rwkv7_chunked_backward(RWKV7_PARAMETERS, RWKV7_GRADIENTS) {
  const auto run = [&](auto type) {
    launch_backward<decltype(type)>(r, {r, w, k, v, a, b, state},
                                    {grad_y, grad_final, grad_r, grad_w, grad_k, grad_v, grad_a, grad_b, grad_state});
  };
#if defined(__HIP__)
  // Two parts would need more than AMD's 64 KB of shared memory.
  if (r.dtype != Dtype::bfloat16) throw std::runtime_error("no kernel has that dtype");
  run(bfloat16());
#else
  with_half_type(r.dtype, run);
#endif
}
