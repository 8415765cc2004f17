// What every kernel uses. These headers hide each difference between the vendors behind one name, except for the matrix
// instructions, which tile.cuh hides.
#pragma once

#include "device/basics.cuh"
#include "device/global_memory.cuh"
#include "device/launch.cuh"
#include "device/pack.cuh"
#include "device/shared_memory.cuh"
#include "device/wave.cuh"
