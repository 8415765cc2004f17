#pragma once

namespace swiglu {

struct LaunchShape {
  int blocks;
  int threads;
};

// A grid that just fills the device. Each vendor has its own source file for this.
LaunchShape launch_shape(int device);

}  // namespace swiglu
