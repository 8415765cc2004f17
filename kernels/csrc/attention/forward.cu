#include "attention/forward.cuh"

namespace kernels::attention {

void forward(const Problem& p) {
  with_head_type<256>(p, [&](auto type, auto size) {
    constexpr int kHead = decltype(size)::value;
    // Two tiles of rows for each wave halve the reads of shared memory.
    constexpr int kRowTiles = kRoomy && kHead <= 128 ? 2 : 1, kKeyTiles = kHead <= 128 ? 4 : kRoomy ? 2 : 1;
    launch_forward<Forward<decltype(type), kHead, 4, kRowTiles, kKeyTiles>>(p);
  });
}

}  // namespace kernels::attention
