// Stands in for reduce.h, scan.h and memcpy_async.h of <cooperative_groups/>. It serves HIP's groups too.
#pragma once

#include <hipext/compat/base.h>
#include <hipext/compat/groups.h>

#if defined(__HIP__)
namespace cooperative_groups {

#define HIPEXT_GROUP_OPERATOR(name, result)                       \
  template <class T>                                              \
  struct name {                                                   \
    HIPEXT_DEVICE T operator()(T a, T b) const { return result; } \
  };
HIPEXT_GROUP_OPERATOR(plus, a + b)
// These two give the value, not a truth.
HIPEXT_GROUP_OPERATOR(less, b < a ? b : a)
HIPEXT_GROUP_OPERATOR(greater, a < b ? b : a)
HIPEXT_GROUP_OPERATOR(bit_and, a& b)
HIPEXT_GROUP_OPERATOR(bit_or, a | b)
HIPEXT_GROUP_OPERATOR(bit_xor, a ^ b)
#undef HIPEXT_GROUP_OPERATOR

template <class Group, class T, class Combine = plus<T>>
HIPEXT_DEVICE T inclusive_scan(const Group& group, T value, Combine combine = {}) {
  for (unsigned step = 1; step < group.size(); step *= 2) {
    const T before = group.shfl_up(value, step);
    if (step <= group.thread_rank()) value = combine(value, before);
  }
  return value;
}

template <class Group, class T, class Combine = plus<T>>
HIPEXT_DEVICE T exclusive_scan(const Group& group, T value, Combine combine = {}) {
  const T before = group.shfl_up(inclusive_scan(group, value, combine), 1);
  return group.thread_rank() ? before : T{};
}

// As in CUDA, the result has the type that the operator gives.
template <unsigned Size, class Parent, class T, class Combine>
HIPEXT_DEVICE auto reduce(const thread_block_tile<Size, Parent>& tile, T value, Combine combine) {
  decltype(combine(value, value)) result = value;
  for (unsigned step = Size / 2; step; step /= 2) result = combine(result, tile.shfl_xor(result, step));
  return result;
}

template <class T, class Combine>
HIPEXT_DEVICE auto reduce(const coalesced_group& group, T value, Combine combine) {
  return group.shfl(inclusive_scan<coalesced_group, decltype(combine(value, value))>(group, value, combine),
                    group.size() - 1);
}

// The copy is done at once, so waiting for it is only a barrier.
template <class Group, class To, class From>
HIPEXT_DEVICE void memcpy_async(const Group& group, To* to, const From* from, size_t bytes) {
  for (size_t index = group.thread_rank(); index < bytes; index += group.size()) {
    reinterpret_cast<char*>(to)[index] = reinterpret_cast<const char*>(from)[index];
  }
}

template <class Group, class T>
HIPEXT_DEVICE void memcpy_async(const Group& group, T* to, size_t room, const T* from, size_t count) {
  for (size_t index = group.thread_rank(); index < room && index < count; index += group.size())
    to[index] = from[index];
}

template <class Group>
HIPEXT_DEVICE void wait(const Group& group) {
  group.sync();
}

template <unsigned Stage, class Group>
HIPEXT_DEVICE void wait_prior(const Group& group) {
  group.sync();
}

}  // namespace cooperative_groups
#endif
