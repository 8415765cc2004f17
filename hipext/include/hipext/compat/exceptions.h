// nvcc lets device code call `std::array::at`, whose failure only the host's library can throw.
#pragma once

namespace std {

template <class... Values>
[[noreturn]] __attribute__((device)) inline void __throw_out_of_range_fmt(const char*, Values...) {
  __builtin_trap();
}

}  // namespace std
