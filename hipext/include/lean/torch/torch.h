// The `lean-headers` stand-in.
#pragma once

#include <torch/all.h>
