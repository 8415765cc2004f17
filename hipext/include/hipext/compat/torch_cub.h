// torch's header for CUB brings CUB with it.
#pragma once

#include <hipext/compat/cub.h>

#include <ATen/hip/cub.cuh>
