// The lean header.
#pragma once

#include <torch/all.h>
