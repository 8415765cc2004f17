// MFMA and WMMA of 16 rows by 16 columns. Each lane has a part of the depth of row and column `lane() % 16`.
#include "simulator.h"

using namespace simulator;

namespace {

struct Brain {
  uint16_t bits;

  explicit operator double() const {
    const uint32_t wide = uint32_t{bits} << 16;
    return read_as<float>(&wide);
  }
};

// `parts` sets of 16 lanes make up the depth. `row_of` gives the row of each of the lane's sums.
template <class Factor, class Sums, class Row>
Sums product(const char* name, const Factor& a, const Factor& b, Sums sums, int parts, Row row_of) {
  // The hardware would read and write the other lanes' registers too.
  if (active_lanes() != all_lanes()) fail(std::string(name) + " ran with only some lanes of its wave");
  const auto rows = exchange(a), columns = exchange(b);
  const int first = lane() / (16 * parts) * 16 * parts;
  for (size_t index = 0; index < sums.size(); ++index) {
    double sum = sums[index];
    for (int start = first; start < first + 16 * parts; start += 16) {
      const Factor &row = rows[start + row_of(index)], &column = columns[start + lane() % 16];
      for (size_t depth = 0; depth < row.size(); ++depth) sum += double(row[depth]) * double(column[depth]);
    }
    if constexpr (std::is_integral_v<typename Sums::value_type>) {
      sums[index] = int64_t(sum);
    } else {
      sums[index] = sum;
    }
  }
  return sums;
}

template <class Element, class Sum>
bool define_mfma(const std::string& name) {
  using Factor = std::array<Element, 8 / sizeof(Element)>;
  return define("amdgcn.mfma." + name, [](Factor a, Factor b, std::array<Sum, 4> sums, int cbsz, int abid, int blgp) {
    if (cbsz || abid || blgp) give_up("an MFMA that broadcasts");
    return product("MFMA", a, b, sums, 4, [](int index) { return lane() / 16 * 4 + index; });
  });
}

template <class Element>
bool define_wmma(const std::string& type, const std::string& in_llvm) {
  const std::string name = "amdgcn.wmma.f32.16x16x16." + type + ".v8f32.";
  using Sums = std::array<float, 8>;
  using OfGfx11 = std::array<Element, 16>;
  using OfGfx12 = std::array<Element, 8>;
  define(name + "v16" + in_llvm, [](OfGfx11 a, OfGfx11 b, Sums sums) {
    const auto twins = exchange(std::array{a, b});
    if (memcmp(&twins[lane()], &twins[lane() ^ 16], sizeof twins[0]))
      fail("the halves of a wave gave WMMA other factors");
    return product("WMMA", a, b, sums, 1, [](int index) { return 2 * index + lane() / 16; });
  });
  return define(name + "v8" + in_llvm, [](OfGfx12 a, OfGfx12 b, Sums sums) {
    return product("WMMA", a, b, sums, 2, [](int index) { return lane() / 16 * 8 + index; });
  });
}

[[maybe_unused]] const bool is_defined = define_mfma<_Float16, float>("f32.16x16x16f16") &&
                                         define_mfma<Brain, float>("f32.16x16x16bf16.1k") &&
                                         define_mfma<int8_t, int32_t>("i32.16x16x32.i8") &&
                                         define_wmma<_Float16>("f16", "f16") && define_wmma<Brain>("bf16", "i16");

}  // namespace
