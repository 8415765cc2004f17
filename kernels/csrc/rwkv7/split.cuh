// Tiles whose values are the sum of one or two bf16 parts. The second part holds what rounding the first one lost, so
// two have 16 bits of precision and still a float's range.
#pragma once

#include "tile.cuh"

namespace kernels::rwkv7 {

using tile::Accumulator;

template <class Part, int Parts>
struct Split {
  Part parts[Parts];

  // Loads fragments from shared memory, or moves them to the other side of a product.
  template <class Other>
  DEVICE operator Split<Other, Parts>() const {
    Split<Other, Parts> result;
    UNROLL for (int i = 0; i < Parts; ++i) result.parts[i] = parts[i];
    return result;
  }
};

template <int Parts>
using LeftFragment = Split<tile::LeftFragment<bfloat16>, Parts>;
template <int Parts>
using RightFragment = Split<tile::RightFragment<bfloat16>, Parts>;

// accumulator += left · rightᵀ. The product of the two second parts is too small to count.
template <class LeftPart, int LeftParts, class RightPart, int RightParts>
DEVICE void multiply_add(Accumulator& accumulator, const Split<LeftPart, LeftParts>& left_tile,
                         const Split<RightPart, RightParts>& right_tile) {
  const LeftFragment<LeftParts> left = left_tile;
  const RightFragment<RightParts> right = right_tile;
  tile::multiply_add(accumulator, left.parts[0], right.parts[0]);
  if constexpr (LeftParts == 2) tile::multiply_add(accumulator, left.parts[1], right.parts[0]);
  if constexpr (RightParts == 2) tile::multiply_add(accumulator, left.parts[0], right.parts[1]);
}

template <int N>
DEVICE Pack<float, N> remainder(Pack<float, N> values, const Pack<bfloat16, N>& kept) {
  const Pack<float, N> wide = widen(kept);
  UNROLL for (int i = 0; i < N; ++i) values[i] -= wide[i];
  return values;
}

// A lane's values of an accumulator, rounded and still in the accumulator's order.
template <int Parts>
using RoundedAccumulator = Split<Pack<bfloat16, Accumulator::kSize>, Parts>;

template <int Parts>
DEVICE RoundedAccumulator<Parts> round_accumulator(const Accumulator& accumulator) {
  const auto values = bit_cast<Pack<float, Accumulator::kSize>>(accumulator);
  RoundedAccumulator<Parts> result{narrow_results<bfloat16>(values)};
  if constexpr (Parts == 2) result.parts[1] = narrow_results<bfloat16>(remainder(values, result.parts[0]));
  return result;
}

template <int Parts>
DEVICE LeftFragment<Parts> to_fragment(const Accumulator& accumulator) {
  LeftFragment<Parts> result{tile::to_fragment<bfloat16>(accumulator)};
  if constexpr (Parts == 2) {
    const auto rest =
        remainder(bit_cast<Pack<float, Accumulator::kSize>>(accumulator), round_accumulator<1>(accumulator).parts[0]);
    result.parts[1] = tile::to_fragment<bfloat16>(bit_cast<Accumulator>(rest));
  }
  return result;
}

// As `tile::SharedMatrix`.
template <int Rows, int Columns, int Parts>
struct SplitMatrix {
  tile::SharedMatrix<bfloat16, Rows, Columns> parts[Parts];

  DEVICE auto at(int i = 0, int j = 0) const {
    return of_each_part([&](const auto& part) { return part.at(i, j); });
  }

  DEVICE auto transposed(int i = 0, int j = 0) const {
    return of_each_part([&](const auto& part) { return part.transposed(i, j); });
  }

  DEVICE void put(const RoundedAccumulator<Parts>& values, int i = 0, int j = 0) {
    UNROLL for (int part = 0; part < Parts; ++part) {
      UNROLL for (int first = 0; first < Accumulator::kSize; first += Accumulator::kRun) {
        Pack<bfloat16, Accumulator::kRun> run;
        UNROLL for (int n = 0; n < Accumulator::kRun / 2; ++n) run.words[n] = values.parts[part].words[first / 2 + n];
        store(parts[part][16 * i + Accumulator::row(first)] + 16 * j + Accumulator::column(first), run);
      }
    }
  }

  DEVICE void put(const Accumulator& accumulator, int i = 0, int j = 0) {
    put(round_accumulator<Parts>(accumulator), i, j);
  }

  // Values that lie side by side in a row.
  template <int N>
  DEVICE void write(int row, int column, const Pack<float, N>& values) {
    const auto first = narrow<bfloat16>(values);
    store(parts[0][row] + column, first);
    if constexpr (Parts == 2) store(parts[1][row] + column, narrow<bfloat16>(remainder(values, first)));
  }

  template <int N>
  DEVICE Pack<float, N> read(int row, int column) const {
    Pack<float, N> values = widen(load<N>(parts[0][row] + column));
    if constexpr (Parts == 2) {
      const Pack<float, N> rest = widen(load<N>(parts[1][row] + column));
      UNROLL for (int i = 0; i < N; ++i) values[i] += rest[i];
    }
    return values;
  }

  // accumulator += factors ∘ tile (0, j), value by value.
  DEVICE void multiply_values(Accumulator& accumulator, const Accumulator& factors, int j) const {
    UNROLL for (int first = 0; first < Accumulator::kSize; first += Accumulator::kRun) {
      const auto run = read<Accumulator::kRun>(Accumulator::row(first), 16 * j + Accumulator::column(first));
      UNROLL for (int n = 0; n < Accumulator::kRun; ++n) accumulator[first + n] += factors[first + n] * run[n];
    }
  }

 private:
  template <class Function>
  DEVICE auto of_each_part(Function function) const {
    Split<decltype(function(parts[0])), Parts> result;
    UNROLL for (int i = 0; i < Parts; ++i) result.parts[i] = function(parts[i]);
    return result;
  }
};

}  // namespace kernels::rwkv7
