#pragma once

#include <cstdint>

// out = a * x + y, on that device's current stream. Plain pointers keep torch's headers out of the device file.
void launch_axpy(float a, const float* x, const float* y, float* out, int64_t count, int32_t device);
