// Stands in for <cooperative_groups.h>. HIP's own groups lack much of it, and always span a whole wave.
#pragma once

#if defined(HIPEXT_HIP_GROUPS) || !defined(__HIP__)
// The project names HIP's header or adds to its namespace, so it gets HIP's groups.
#include <hip/hip_cooperative_groups.h>
#else
#include <hipext/compat/warp.h>

namespace hipext::compat {

HIPEXT_DEVICE unsigned volume(dim3 size) { return size.x * size.y * size.z; }

HIPEXT_DEVICE unsigned long long rank_of(dim3 index, dim3 size) {
  return (static_cast<unsigned long long>(index.z) * size.y + index.y) * size.x + index.x;
}

// What tiles and coalesced groups share. A `Group` gives its `lanes()` in the warp, and `by_rank` renumbers a part of
// them.
template <class Group>
class LanesOfAWarp {
 public:
  HIPEXT_DEVICE void sync() const { sync_warp(); }
  HIPEXT_DEVICE int any(int predicate) const { return (compat::ballot(predicate) & group().lanes()) != 0; }
  HIPEXT_DEVICE int all(int predicate) const { return !any(!predicate); }
  HIPEXT_DEVICE auto ballot(int predicate) const {
    return group().by_rank(compat::ballot(predicate) & group().lanes());
  }

  template <class T>
  HIPEXT_DEVICE auto match_any(T value) const {
    return group().by_rank(compat::match_any(group().lanes(), value));
  }

  template <class T>
  HIPEXT_DEVICE auto match_all(T value, int& same) const {
    same = compat::match_all(group().lanes(), value);
    return group().by_rank(same ? group().lanes() : 0);
  }

 private:
  HIPEXT_DEVICE const Group& group() const { return static_cast<const Group&>(*this); }
};

}  // namespace hipext::compat

namespace cooperative_groups {

// Any group, where its kind is known only when the kernel runs.
class thread_group {
 public:
  enum class Scope { warp, block, grid };

  HIPEXT_DEVICE thread_group(Scope scope, unsigned long long size, unsigned long long rank)
      : scope_(scope), size_(size), rank_(rank) {}
  HIPEXT_DEVICE unsigned long long size() const { return size_; }
  HIPEXT_DEVICE unsigned long long num_threads() const { return size_; }
  HIPEXT_DEVICE unsigned long long thread_rank() const { return rank_; }
  HIPEXT_DEVICE bool is_valid() const { return scope_ != Scope::grid || __ockl_grid_is_valid(); }

  HIPEXT_DEVICE void sync() const {
    if (scope_ == Scope::grid) return __ockl_grid_sync();
    if (scope_ == Scope::block) return __syncthreads();
    hipext::compat::sync_warp();
  }

 private:
  Scope scope_;
  unsigned long long size_, rank_;
};

class thread_block : public thread_group {
 public:
  HIPEXT_DEVICE thread_block() : thread_group(Scope::block, size(), thread_rank()) {}
  HIPEXT_DEVICE static void sync() { __syncthreads(); }
  HIPEXT_DEVICE static unsigned size() { return hipext::compat::volume(blockDim); }
  HIPEXT_DEVICE static unsigned num_threads() { return size(); }
  HIPEXT_DEVICE static unsigned thread_rank() { return hipext::compat::rank_of(threadIdx, blockDim); }
  HIPEXT_DEVICE static dim3 thread_index() { return threadIdx; }
  HIPEXT_DEVICE static dim3 group_index() { return blockIdx; }
  HIPEXT_DEVICE static dim3 group_dim() { return blockDim; }
  HIPEXT_DEVICE static dim3 dim_threads() { return blockDim; }
};

class grid_group : public thread_group {
 public:
  HIPEXT_DEVICE grid_group() : thread_group(Scope::grid, size(), thread_rank()) {}
  HIPEXT_DEVICE static void sync() { __ockl_grid_sync(); }
  HIPEXT_DEVICE static unsigned long long num_blocks() { return 1ull * gridDim.x * gridDim.y * gridDim.z; }
  HIPEXT_DEVICE static unsigned long long block_rank() { return hipext::compat::rank_of(blockIdx, gridDim); }
  HIPEXT_DEVICE static unsigned long long size() { return num_blocks() * thread_block::size(); }
  HIPEXT_DEVICE static unsigned long long num_threads() { return size(); }
  HIPEXT_DEVICE static unsigned long long thread_rank() {
    return block_rank() * thread_block::size() + thread_block::thread_rank();
  }
  HIPEXT_DEVICE static dim3 block_index() { return blockIdx; }
  HIPEXT_DEVICE static dim3 group_dim() { return gridDim; }
  HIPEXT_DEVICE static dim3 dim_blocks() { return gridDim; }
};

template <unsigned Size, class Parent = void>
class thread_block_tile;

template <unsigned Size>
class thread_block_tile<Size, void> : public hipext::compat::LanesOfAWarp<thread_block_tile<Size>> {
  static_assert(Size && !(Size & (Size - 1)), "A tile's size must be a power of two.");
  static_assert(Size <= hipext::compat::most_lanes, "On ROCm, a tile cannot be larger than a warp.");
  using LaneMask = hipext::compat::LaneMask;

 public:
  HIPEXT_DEVICE thread_block_tile(unsigned meta_rank, unsigned meta_size)
      : meta_rank_(meta_rank), meta_size_(meta_size) {}
  HIPEXT_DEVICE operator thread_group() const { return {thread_group::Scope::warp, Size, thread_rank()}; }
  HIPEXT_HOST_DEVICE static constexpr unsigned size() { return Size; }
  HIPEXT_HOST_DEVICE static constexpr unsigned num_threads() { return Size; }
  HIPEXT_DEVICE static unsigned thread_rank() { return thread_block::thread_rank() % Size; }
  HIPEXT_DEVICE unsigned meta_group_rank() const { return meta_rank_; }
  HIPEXT_DEVICE unsigned meta_group_size() const { return meta_size_; }

  template <class T>
  HIPEXT_DEVICE T shfl(T value, int rank) const {
    return hipext::compat::from_lane(value, hipext::compat::lane_at(rank, Size));
  }

  template <class T>
  HIPEXT_DEVICE T shfl_up(T value, unsigned delta) const {
    return hipext::compat::from_lane(value, hipext::compat::lane_up(delta, Size));
  }

  template <class T>
  HIPEXT_DEVICE T shfl_down(T value, unsigned delta) const {
    return hipext::compat::from_lane(value, hipext::compat::lane_down(delta, Size));
  }

  template <class T>
  HIPEXT_DEVICE T shfl_xor(T value, unsigned bits) const {
    return hipext::compat::from_lane(value, hipext::compat::lane_xor(bits, Size));
  }

  HIPEXT_DEVICE static LaneMask lanes() { return LaneMask(~0ull >> (64 - Size)) << hipext::compat::lane_at(0, Size); }
  HIPEXT_DEVICE static std::conditional_t<(Size > 32), unsigned long long, unsigned> by_rank(LaneMask some) {
    return some >> hipext::compat::lane_at(0, Size);
  }

 private:
  unsigned meta_rank_, meta_size_;
};

template <unsigned Size, class Parent>
class thread_block_tile : public thread_block_tile<Size> {
 public:
  using thread_block_tile<Size>::thread_block_tile;
};

class coalesced_group : public hipext::compat::LanesOfAWarp<coalesced_group> {
  using LaneMask = hipext::compat::LaneMask;

 public:
  HIPEXT_DEVICE explicit coalesced_group(LaneMask lanes, unsigned meta_rank = 0, unsigned meta_size = 1)
      : lanes_(lanes), meta_rank_(meta_rank), meta_size_(meta_size) {}
  HIPEXT_DEVICE operator thread_group() const { return {thread_group::Scope::warp, size(), thread_rank()}; }
  HIPEXT_DEVICE unsigned size() const { return __builtin_popcountll(lanes_); }
  HIPEXT_DEVICE unsigned num_threads() const { return size(); }
  HIPEXT_DEVICE unsigned thread_rank() const { return __builtin_popcountll(lanes_ & hipext::compat::lanes_below()); }
  HIPEXT_DEVICE unsigned meta_group_rank() const { return meta_rank_; }
  HIPEXT_DEVICE unsigned meta_group_size() const { return meta_size_; }

  template <class T>
  HIPEXT_DEVICE T shfl(T value, unsigned rank) const {
    return hipext::compat::from_lane(value, lane_of(rank % size()));
  }

  template <class T>
  HIPEXT_DEVICE T shfl_up(T value, unsigned delta) const {
    return hipext::compat::from_lane(value, lane_of(thread_rank() - (delta <= thread_rank() ? delta : 0)));
  }

  template <class T>
  HIPEXT_DEVICE T shfl_down(T value, unsigned delta) const {
    return hipext::compat::from_lane(value, lane_of(thread_rank() + (delta < size() - thread_rank() ? delta : 0)));
  }

  HIPEXT_DEVICE LaneMask lanes() const { return lanes_; }

  HIPEXT_DEVICE LaneMask by_rank(LaneMask some) const {
    LaneMask ranks = 0, bit = 1;
    for (LaneMask left = lanes_; left; left &= left - 1, bit <<= 1) ranks |= some & left & -left ? bit : 0;
    return ranks;
  }

 private:
  // A binary search for the last lane that has at most `rank` members below it.
  HIPEXT_DEVICE int lane_of(unsigned rank) const {
    int lane = 0;
    for (int step = hipext::compat::warp_size() / 2; step; step /= 2) {
      if (__builtin_popcountll(lanes_ & ((LaneMask{1} << (lane + step)) - 1)) <= rank) lane += step;
    }
    return lane;
  }

  LaneMask lanes_;
  unsigned meta_rank_, meta_size_;
};

HIPEXT_DEVICE thread_block this_thread_block() { return {}; }
HIPEXT_DEVICE grid_group this_grid() { return {}; }
HIPEXT_DEVICE coalesced_group coalesced_threads() { return coalesced_group(hipext::compat::ballot(true)); }
HIPEXT_DEVICE thread_block_tile<1> this_thread() { return {thread_block::thread_rank(), thread_block::size()}; }

template <unsigned Size, class Parent>
HIPEXT_DEVICE thread_block_tile<Size, Parent> tiled_partition(const Parent& parent) {
  static_assert(!std::is_same_v<Parent, coalesced_group>, "A coalesced group has no tiles of a fixed size.");
  return {unsigned(parent.thread_rank() / Size), unsigned((parent.size() + Size - 1) / Size)};
}

HIPEXT_DEVICE thread_group tiled_partition(const thread_group& parent, unsigned size) {
  if (size > hipext::compat::warp_size()) __builtin_trap();
  const unsigned rank = parent.thread_rank() % size, left = parent.size() - (parent.thread_rank() - rank);
  return {thread_group::Scope::warp, left < size ? left : size, rank};
}

HIPEXT_DEVICE coalesced_group tiled_partition(const coalesced_group& parent, unsigned size) {
  const unsigned tile = parent.thread_rank() / size;
  return coalesced_group(hipext::compat::match_any(parent.lanes(), tile), tile, (parent.size() + size - 1) / size);
}

// The parts are numbered in the order of their first threads.
template <class Parent, class Label>
HIPEXT_DEVICE coalesced_group labeled_partition(const Parent& parent, Label label) {
  using namespace hipext::compat;
  const LaneMask lanes = match_any(parent.lanes(), label), first = lanes & -lanes;
  const LaneMask firsts = ballot(!(lanes & lanes_below())) & parent.lanes();
  return coalesced_group(lanes, __builtin_popcountll(firsts & (first - 1)), __builtin_popcountll(firsts));
}

template <class Parent>
HIPEXT_DEVICE coalesced_group binary_partition(const Parent& parent, bool predicate) {
  using namespace hipext::compat;
  const LaneMask members = ballot(true) & parent.lanes(), yes = ballot(predicate) & members;
  const bool is_split = yes && yes != members;
  return coalesced_group(predicate ? yes : members & ~yes, is_split && predicate, 1 + is_split);
}

template <class Group>
HIPEXT_DEVICE void sync(const Group& group) {
  group.sync();
}

template <class Group>
HIPEXT_DEVICE auto thread_rank(const Group& group) {
  return group.thread_rank();
}

template <class Group>
HIPEXT_DEVICE auto group_size(const Group& group) {
  return group.size();
}

}  // namespace cooperative_groups
#endif
