// What the portable tile's kernel and NVIDIA's own two share.
//
// A word has eight weights of a column. One shift and one mask give weights i and i + 4, each in its own half:
//
//   bits    31…28 27…24 23…20 19…16 | 15…12 11…8 7…4 3…0
//   weight    7     6     5     4   |   3     2    1   0
#pragma once

#include "device.cuh"

namespace kernels::gptq {

using Words = Pack<uint32_t, 4>;

// Eight values of x, in the order in which the weights unpack: 0 4, 1 5, 2 6, 3 7.
DEVICE Words paired(const Words& x) {
  return {pack_halves(x[0], x[2], false), pack_halves(x[0], x[2], true), pack_halves(x[1], x[3], false),
          pack_halves(x[1], x[3], true)};
}

// Accumulators count in units of a group's scale, so a scale must not be zero. This is too small to change any other.
DEVICE float nonzero(float scale) { return scale + 0x1.000002p-60f; }

}  // namespace kernels::gptq
