// Which weights dropout keeps. It is a hash of the seed and a weight's place, so the two passes agree however they lay
// out their tiles, and so do all GPUs. hipext_kernels/_dropout.py is the same function.
#pragma once

#include "attention/problem.h"
#include "device.cuh"

namespace kernels::attention {

class Dropout {
 public:
  DEVICE Dropout(const Problem& p, int sequence, int head) : threshold_(p.dropout_threshold) {
    const uint64_t seed = *p.seed;
    const uint32_t stream = uint32_t(sequence) * p.q.heads + head;
    first_ = mix(stream + uint32_t(seed), uint32_t(seed >> 32));
    second_ = mix(stream + uint32_t(seed >> 32), uint32_t(seed));
  }

  DEVICE bool keeps(uint32_t query, uint32_t key) const {
    return mix(mix(query + first_, second_) + key * 0x9e3779b9, first_) >= threshold_;
  }

 private:
  // MurmurHash3's finalizer, with a key added half-way.
  static DEVICE uint32_t mix(uint32_t value, uint32_t key) {
    value = (value ^ value >> 16) * 0x85ebca6b;
    value = ((value ^ value >> 13) + key) * 0xc2b2ae35;
    return value ^ value >> 16;
  }

  uint32_t threshold_, first_, second_;
};

}  // namespace kernels::attention
