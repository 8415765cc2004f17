// Moving registers between the lanes of a warp. On a wave of 64 lanes, each half is a warp.
#pragma once

#include <hipext/compat/warp.h>

namespace hipext::ptx {

using compat::bit_cast;

// What depends on the size of a warp is translated only where that is NVIDIA's.
constexpr bool has_cuda_warps = compat::most_lanes == 32;

template <class T, int size>
using Vector = T __attribute__((ext_vector_type(size)));

HIPEXT_DEVICE uint32_t lane() { return __lane_id() % 32; }

template <class T>
HIPEXT_DEVICE T from_wave(T value, uint32_t source) {
  return bit_cast<T>(__builtin_amdgcn_ds_bpermute(4 * source, bit_cast<int>(value)));
}

template <class T>
HIPEXT_DEVICE T from_warp(T value, uint32_t source) {
  return from_wave(value, warpSize == 32 ? source : (__lane_id() & 32) + source);
}

// From one of the four lanes that have the same `lane() / 4`. This is DPP's `quad_perm`, which needs no LDS.
template <int source>
HIPEXT_DEVICE uint32_t from_quad(uint32_t value) {
  return __builtin_amdgcn_update_dpp(0u, value, 0b01010101 * source, 0xf, 0xf, true);
}

}  // namespace hipext::ptx
