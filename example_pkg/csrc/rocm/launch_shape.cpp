#include "launch_shape.h"

#include <hip/hip_runtime_api.h>

// One wave for each of a compute unit's four SIMDs. Only the device knows whether a wave has 32 or 64 lanes.
swiglu::LaunchShape swiglu::launch_shape(int device) {
  int compute_units = 1, lanes = 64;
  (void)hipDeviceGetAttribute(&compute_units, hipDeviceAttributeMultiprocessorCount, device);
  (void)hipDeviceGetAttribute(&lanes, hipDeviceAttributeWarpSize, device);
  return {compute_units * 8, 4 * lanes};
}
