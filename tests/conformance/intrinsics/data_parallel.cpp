// DPP, by which an instruction takes its operand from a nearby lane. rocPRIM's scans and sums use it.
#include "simulator.h"

using namespace simulator;

namespace {

constexpr int kNoLane = -1;

// By the manuals' table of DPP_CTRL. A row has 16 lanes.
int source_lane(int control) {
  const int own = lane(), row = own & ~15, column = own & 15, amount = control & 15;
  if (control < 0x100) return (own & ~3) + (control >> own % 4 * 2 & 3);
  if (control < 0x110) return column + amount < 16 ? own + amount : kNoLane;
  if (control < 0x120) return column >= amount ? own - amount : kNoLane;
  if (control < 0x130) return row + (column - amount & 15);
  if (control == 0x140) return own ^ 15;
  if (control == 0x141) return own ^ 7;
  if (control >= 0x150 && control < 0x160) return row + amount;
  if (control >= 0x160 && wave_size() == 32) return own ^ amount;
  if (wave_size() == 64) {
    if (control == 0x130) return own < 63 ? own + 1 : kNoLane;
    if (control == 0x134) return own + 1 & 63;
    if (control == 0x138) return own - 1;
    if (control == 0x13c) return own - 1 & 63;
    if (control == 0x142) return row - 1;
    if (control == 0x143) return own >= 32 ? 31 : kNoLane;
  }
  fail("the target has no DPP control " + std::to_string(control));
}

template <class T>
T update(T old, T value, int control, int rows, int banks, bool reads_zero) {
  const auto values = exchange(value);
  const int source = source_lane(control);
  if (!(rows >> lane() / 16 & 1) || !(banks >> lane() / 4 % 4 & 1)) return old;
  if (source != kNoLane && active_lanes() >> source & 1) return values[source];
  return reads_zero ? 0 : old;
}

template <class T>
bool define_for() {
  define("amdgcn.mov.dpp", [](T value, int control, int rows, int banks, bool reads_zero) {
    return update(T(0xdeadbeef), value, control, rows, banks, reads_zero);  // What it leaves unwritten is undefined.
  });
  return define("amdgcn.update.dpp", [](T old, T value, int control, int rows, int banks, bool reads_zero) {
    return update(old, value, control, rows, banks, reads_zero);
  });
}

[[maybe_unused]] const bool is_defined = define_for<uint32_t>() && define_for<uint64_t>();

}  // namespace
