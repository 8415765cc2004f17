// Hopper's own instructions. A warpgroup is four warps that issue a matrix product together. NVIDIA's PTX manual
// describes each instruction under the name that its `asm` has.
#pragma once

#include "hopper/sync.cuh"
#include "hopper/tma.cuh"
#include "hopper/wgmma.cuh"
