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

struct LockWaiter {
  // Another wave may still release it, as with a semaphore.
  static constexpr int patience = 1000;

  // The lane of its wave that took a lock from it, and that lock. A loop that moves on, as through a hash table, is
  // not waiting.
  unsigned long long holder = 0, lost = 0;
  int tries = 0;

  template <class Atomic, class Lock, class... Values>
  HIPEXT_DEVICE auto attempt(const char* file, int line, const char* function, Atomic atomic, Lock* lock,
                             Values... values) {
    const auto old = atomic(lock, values...);
    const auto address = reinterpret_cast<unsigned long long>(lock);
    const bool has_it = has_taken(old, values...), has_holder_left = !(::__ballot(true) & holder);
    tries = address == lost && has_holder_left && !has_it ? tries + 1 : 0;
    for (unsigned long long takers = ::__ballot(has_it); takers; takers &= takers - 1) {
      if (::__shfl(address, __builtin_ctzll(takers)) == address) holder = takers & -takers, lost = address;
    }
    if (tries > patience) {
      __assert_fail("two threads of one wave want this spin lock, and on an AMD GPU they would wait for ever", file,
                    line, function);
    }
    return old;
  }
};

}  // namespace hipext::compat

#define HIPEXT_LOCK_WAITER ::hipext::compat::LockWaiter hipext_waiter
#define HIPEXT_TRY_LOCK(atomic, ...) \
  hipext_waiter.attempt(             \
      __FILE__, __LINE__, __func__, [&](auto... hipext_operands) { return atomic(hipext_operands...); }, __VA_ARGS__)
