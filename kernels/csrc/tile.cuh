// A 16×16×16 matrix product by one wave: accumulator[m][n] += Σ left[m][k] · right[n][k], from 16-bit floats into
// floats.
//
//   SharedMatrix<T, 64, 64> a, b;                        // In shared memory.
//   Accumulator c;                                       // In registers, spread over the lanes.
//   multiply_add(c, a.at(0, 0), b.transposed(0, 0));     // Loads two fragments, and adds their product to c.
//   LeftFragment<T> next = to_fragment<T>(c);            // An operand of the next product, still in registers.
//
// It has four forms: NVIDIA's mma, AMD's MFMA and WMMA, and plain arithmetic. They spread a tile over the lanes
// differently, so a kernel asks `Accumulator` and `Fragment` where their values lie. On AMD the two operands change
// places in the instruction, so that a lane holds part of a row, as it does on NVIDIA.
#pragma once

#include "tile/fragment.cuh"
#include "tile/product.cuh"
#include "tile/shared_matrix.cuh"
