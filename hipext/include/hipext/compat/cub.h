// hipCUB, with CUB's classes and functions for warps under names that follow the warp model.
#pragma once

#include <hipext/compat/warp.h>

#if defined(CUB_STDERR) && !defined(HIPCUB_STDERR)
#define HIPCUB_STDERR
#endif
#include <hipcub/hipcub.hpp>

// CUB brings much of `cuda::std`. The test is that of `has_libhipcxx` in the translation.
#if __has_include(<cuda/std/tuple>) && !__has_include(<cuda.h>)
#include <cuda/std/functional>
#include <cuda/std/limits>
#include <cuda/std/tuple>
#elif !defined(HIPEXT_NO_COMPAT)
#include <hipext/compat/standard_library.h>
#endif

#ifndef CubDebug
#define CubDebug(error) HipcubDebug(error)
#endif
#ifndef CubDebugExit
#define CubDebugExit(error) \
  if (CubDebug(error)) {    \
    exit(1);                \
  }
#endif

namespace hipcub {

template <class T, int lanes = HIPEXT_CUB_WARP_SIZE, int = 0>
using __hipext_cub_WarpReduce = WarpReduce<T, lanes>;

template <class T, int lanes = HIPEXT_CUB_WARP_SIZE, int = 0>
using __hipext_cub_WarpScan = WarpScan<T, lanes>;

template <class T, int items, int lanes = HIPEXT_CUB_WARP_SIZE, auto... more>
using __hipext_cub_WarpExchange = WarpExchange<T, items, lanes, more...>;

template <class Key, int items, int lanes = HIPEXT_CUB_WARP_SIZE, class Value = NullType, int = 0>
using __hipext_cub_WarpMergeSort = WarpMergeSort<Key, items, lanes, Value>;

template <class T, int items, WarpLoadAlgorithm how = WARP_LOAD_DIRECT, int lanes = HIPEXT_CUB_WARP_SIZE, int = 0>
using __hipext_cub_WarpLoad = WarpLoad<T, items, how, lanes>;

template <class T, int items, WarpStoreAlgorithm how = WARP_STORE_DIRECT, int lanes = HIPEXT_CUB_WARP_SIZE, int = 0>
using __hipext_cub_WarpStore = WarpStore<T, items, how, lanes>;

#define HIPEXT_CUB_LANE_FACT(name, fact)     \
  template <class = void>                    \
  HIPEXT_DEVICE auto __hipext_cub_##name() { \
    return __hipext_##fact();                \
  }
HIPEXT_CUB_LANE_FACT(LaneId, lane_id)
HIPEXT_CUB_LANE_FACT(WarpId, warp_id)
HIPEXT_CUB_LANE_FACT(LaneMaskLt, lanemask_lt)
HIPEXT_CUB_LANE_FACT(LaneMaskLe, lanemask_le)
HIPEXT_CUB_LANE_FACT(LaneMaskGt, lanemask_gt)
HIPEXT_CUB_LANE_FACT(LaneMaskGe, lanemask_ge)
#undef HIPEXT_CUB_LANE_FACT

}  // namespace hipcub
