// Step by step, in floats. A thread holds a row or a column of the state, whichever spares it a sum across threads.
//
// The backward pass stores no states and never divides by the decay. With G the state's gradient, it sweeps four times:
//   forwards by rows       u
//   backwards by rows      du = G·b, dv = G·k
//   backwards by columns   db = Gᵀ·u, dk = Gᵀ·v
//   forwards by columns    da = Sᵀ·du, dr = Sᵀ·dy, and the decay's gradient, from the running sum Σ G∘S of a column
#include "rwkv7/problem.cuh"

namespace kernels::rwkv7 {
namespace {

constexpr int kBatch = 8;  // Steps whose inputs are fetched together.
using Vector = Pack<float, kHead>;

template <class Body, int... Each>
DEVICE void call_with(Body body, int64_t index, const Vector* vectors, std::integer_sequence<int, Each...>) {
  body(index, vectors[Each]...);
}

// Each step, `body(index, vectors…)` sees all channels of the `Count` values that `fetch(index)` gives for one channel.
template <int Count, bool Backwards, class T, class Fetch, class Body>
DEVICE void sweep(const Problem<T>& p, Fetch fetch, Body body) {
  __shared__ Vector vectors[kBatch][Count];
  const auto index = [&](int done) { return p.at(Backwards ? p.steps - 1 - done : done, threadIdx.x); };
  for (int done = 0; done < p.steps; done += kBatch) {
    sync_shared();
    UNROLL for (int i = 0; i < kBatch; ++i) {
      const auto values = fetch(index(min(done + i, p.steps - 1)));
      UNROLL for (int j = 0; j < Count; ++j) vectors[i][j][threadIdx.x] = values.values[j];
    }
    sync_shared();
    NO_UNROLL for (int i = 0; i < min(kBatch, p.steps - done); ++i) {
      call_with(body, index(done + i), vectors[i], std::make_integer_sequence<int, Count>());
    }
  }
}

template <int Count>
struct Floats {
  float values[Count];
};

template <class... Values>
DEVICE Floats<sizeof...(Values)> floats(Values... values) {
  return {{to_float(values)...}};
}

template <class T>
DEVICE float decay(T w) {
  return expf(log_decay(to_float(w)));
}

// Replaces each value by `new_value(i)`. In pieces, or AMD's compiler reads whole vectors ahead, and spills them.
template <class NewValue>
DEVICE void update(Vector& vector, NewValue new_value) {
  constexpr int kPiece = 16;
  UNROLL for (int first = 0; first < kHead; first += kPiece) {
    schedule_barrier();
    UNROLL for (int i = first; i < first + kPiece; ++i) vector[i] = new_value(i);
    UNROLL for (int i = first; i < first + kPiece; ++i) vector[i] = opaque(vector[i]);
  }
}

DEVICE float dot(const Vector& a, const Vector& b) {
  schedule_barrier();
  float sums[4] = {};
  UNROLL for (int i = 0; i < kHead; ++i) sums[i % 4] += a[i] * b[i];
  return opaque((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

template <bool Column, class T>
DEVICE Vector read_state(const Problem<T>& p, const float* state) {
  Vector part{};
  if (!state) return part;
  UNROLL for (int i = 0; i < kHead; ++i) {
    part[i] = state[Column ? p.state_at(i, threadIdx.x) : p.state_at(threadIdx.x, i)];
  }
  return part;
}

// Writes each step's u if `us` is given, and otherwise y and the final state.
template <class T>
__global__ void __launch_bounds__(kHead) forward_rows(Problem<T> p, T* y, float* final_state, float* us) {
  Vector row = read_state<false>(p, p.state);
  sweep<6, false>(
      p, [&](int64_t i) { return floats(p.r[i], decay(p.w[i]), p.k[i], p.v[i], p.a[i], p.b[i]); },
      [&](int64_t index, auto& r, auto& w, auto& k, auto& v, auto& a, auto& b) {
        const float u = dot(row, a), own_v = v[threadIdx.x];
        update(row, [&](int i) { return row[i] * w[i] + u * b[i] + own_v * k[i]; });
        if (us) {
          us[index] = u;
        } else {
          y[index] = from_float<T>(dot(row, r));
        }
      });
  if (final_state) store(final_state + p.state_at(threadIdx.x, 0), row);
}

template <class T>
__global__ void __launch_bounds__(kHead) backward_rows(Problem<T> p, Gradients<T> d, float* dus) {
  Vector row = read_state<false>(p, d.final_state);
  sweep<6, true>(
      p, [&](int64_t i) { return floats(p.r[i], decay(p.w[i]), p.k[i], d.y[i], p.a[i], p.b[i]); },
      [&](int64_t index, auto& r, auto& w, auto& k, auto& dy, auto& a, auto& b) {
        const float own_dy = dy[threadIdx.x];
        update(row, [&](int i) { return row[i] + own_dy * r[i]; });
        const float du = dot(row, b);
        dus[index] = du;
        d.v[index] = from_float<T>(dot(row, k));
        update(row, [&](int i) { return row[i] * w[i] + du * a[i]; });
      });
  store(d.state + p.state_at(threadIdx.x, 0), row);
}

// `added` is db·b + dk·k: what a step adds to a column's Σ G∘S.
template <class T>
__global__ void __launch_bounds__(kHead)
    backward_columns(Problem<T> p, Gradients<T> d, const float* us, const float* dus, float* added) {
  Vector column = read_state<true>(p, d.final_state);
  sweep<9, true>(
      p,
      [&](int64_t i) { return floats(p.r[i], decay(p.w[i]), p.k[i], p.v[i], p.a[i], p.b[i], d.y[i], us[i], dus[i]); },
      [&](int64_t index, auto& r, auto& w, auto& k, auto& v, auto& a, auto& b, auto& dy, auto& u, auto& du) {
        const int own = threadIdx.x;
        update(column, [&](int i) { return column[i] + dy[i] * r[own]; });
        const float db = dot(column, u), dk = dot(column, v);
        update(column, [&](int i) { return column[i] * w[own] + du[i] * a[own]; });
        added[index] = db * b[own] + dk * k[own];
        d.b[index] = from_float<T>(db);
        d.k[index] = from_float<T>(dk);
      });
}

template <class T>
__global__ void __launch_bounds__(kHead)
    forward_columns(Problem<T> p, Gradients<T> d, const float* us, const float* dus, const float* addeds) {
  Vector column = read_state<true>(p, p.state);
  float overlap = dot(column, read_state<true>(p, d.state));
  sweep<10, false>(
      p,
      [&](int64_t i) {
        return floats(p.r[i], p.w[i], p.k[i], p.v[i], p.a[i], p.b[i], d.y[i], us[i], dus[i], addeds[i]);
      },
      [&](int64_t index, auto& r, auto& w, auto& k, auto& v, auto& a, auto& b, auto& dy, auto& u, auto& du,
          auto& added) {
        const int own = threadIdx.x;
        const float da = dot(column, du), own_decay = decay(w[own]);
        update(column, [&](int i) { return column[i] * own_decay + u[i] * b[own] + v[i] * k[own]; });
        const float dr = dot(column, dy), of_log_decay = overlap - da * a[own];
        overlap = of_log_decay + (added[own] - dr * r[own]);
        d.w[index] = from_float<T>(of_log_decay * log_decay_slope(w[own]));
        d.a[index] = from_float<T>(da);
        d.r[index] = from_float<T>(dr);
      });
}

}  // namespace
}  // namespace kernels::rwkv7

using namespace kernels::rwkv7;

void kernels::rwkv7_recurrent(RWKV7_PARAMETERS, Out y, Out final_state) {
  with_float_type(r.dtype, [&](auto type) {
    using T = decltype(type);
    hipext::launch("rwkv7", forward_rows<T>, r.device, {sequences(r), kHead}, Problem<T>(r, w, k, v, a, b, state),
                   y.as<T>(), final_state.as<float>(), nullptr);
  });
}

void kernels::rwkv7_recurrent_backward(RWKV7_PARAMETERS, RWKV7_GRADIENTS) {
  with_float_type(r.dtype, [&](auto type) {
    using T = decltype(type);
    const Problem<T> p(r, w, k, v, a, b, state);
    const Gradients<T> d(grad_y, grad_final, grad_r, grad_w, grad_k, grad_v, grad_a, grad_b, grad_state);
    const hipext::LaunchShape shape{sequences(r), kHead};
    const Workspace work(r.device, Dtype::float32, {3, r.size[0], r.size[1], r.size[2], kHead});
    float *us = work.as<float>(), *dus = us + work.stride[0], *added = dus + work.stride[0];
    hipext::launch("rwkv7_backward", forward_rows<T>, r.device, shape, p, nullptr, nullptr, us);
    hipext::launch("rwkv7_backward", backward_rows<T>, r.device, shape, p, d, dus);
    hipext::launch("rwkv7_backward", backward_columns<T>, r.device, shape, p, d, us, dus, added);
    hipext::launch("rwkv7_backward", forward_columns<T>, r.device, shape, p, d, us, dus, added);
  });
}
