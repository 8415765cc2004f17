// A spin lock that two lanes of one wave want. The one that gets it waits at the loop's end for the other, which waits
// for the lock. So the kernel stops with a message, where it would hang the GPU.
#pragma once

#include <hipext/compat/base.h>

namespace hipext::compat {

template <class T, class Expected, class Value>
HIPEXT_DEVICE bool has_taken(T old, Expected expected, Value value) {
  return old == T(expected) && old != T(value);
}

template <class T, class Value>
HIPEXT_DEVICE bool has_taken(T old, Value value) {
  return old != T(value);
}

template <class Atomic, class Lock, class... Values>
HIPEXT_DEVICE auto take_lock(const char* file, int line, const char* function, Atomic atomic, Lock* lock,
                             Values... values) {
  const auto old = atomic(lock, values...);
  const bool has_it = has_taken(old, values...);
  const auto address = reinterpret_cast<unsigned long long>(lock);
  for (unsigned long long holders = ::__ballot(has_it); holders; holders &= holders - 1) {
    if (::__shfl(address, __builtin_ctzll(holders)) == address && !has_it) {
      __assert_fail("two threads of one wave want this spin lock, and on an AMD GPU they would wait for ever", file,
                    line, function);
    }
  }
  return old;
}

}  // namespace hipext::compat

#define HIPEXT_TAKE_LOCK(atomic, ...) \
  ::hipext::compat::take_lock(        \
      __FILE__, __LINE__, __func__, [&](auto... hipext_operands) { return atomic(hipext_operands...); }, __VA_ARGS__)
