// RWKV-7, for each head:  u = S·a;  S ← S·diag(decay) + u·bᵀ + v·kᵀ;  y = S·r.
// A row of S belongs to a channel of v, and a column to a channel of k.
#pragma once

#include "device.cuh"
#include "launchers.h"

namespace kernels::rwkv7 {

constexpr int kHead = 64;
constexpr float kMaxLogDecay = 0.60653066f;  // e^(−1/2), the most that a step takes off the logarithm of the state.

DEVICE float log_decay(float w) { return -kMaxLogDecay * sigmoid(w); }
DEVICE float log_decay_slope(float w) { return log_decay(w) * sigmoid(-w); }

template <class T>
struct InputTensors {
  T *r, *w, *k, *v, *a, *b;
};

// A block takes one head of one sequence. The kernels call this p, and the `Gradients` d.
template <class T>
struct Problem : InputTensors<const T> {
  const float* state;  // Null for zeros.
  int steps, heads;

  Problem(In r, In w, In k, In v, In a, In b, In state)
      : InputTensors<const T>{r.as<T>(), w.as<T>(), k.as<T>(), v.as<T>(), a.as<T>(), b.as<T>()},
        state(state.as<float>()),
        steps(r.size[1]),
        heads(r.size[2]) {}

  DEVICE int64_t at(int step, int channel) const {
    return ((int64_t{blockIdx.x / heads} * steps + step) * heads + blockIdx.x % heads) * kHead + channel;
  }

  static DEVICE int64_t state_at(int row, int column) { return (int64_t{blockIdx.x} * kHead + row) * kHead + column; }
};

template <class T>
struct Gradients : InputTensors<T> {
  const T* y;
  const float* final_state;  // Null for zeros.
  float* state;

  Gradients(In y, In final_state, Out r, Out w, Out k, Out v, Out a, Out b, Out state)
      : InputTensors<T>{r.as<T>(), w.as<T>(), k.as<T>(), v.as<T>(), a.as<T>(), b.as<T>()},
        y(y.as<T>()),
        final_state(final_state.as<float>()),
        state(state.as<float>()) {}
};

inline unsigned sequences(In r) { return grid_size(r.size[0] * r.size[2]); }

}  // namespace kernels::rwkv7
