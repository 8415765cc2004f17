// All that a file in intrinsics/ needs. It defines LLVM's intrinsics as AMD's instruction manuals describe them:
//
//   INTRINSIC("amdgcn.ds.bpermute", [](uint32_t address, uint32_t value) {
//     return exchange(value)[address / 4 % wave_size()];
//   });
//
// The name goes without `llvm.`, and may leave out the types at its end. Inline assembly is named "asm TEXT". Any C++
// types of the right sizes will do: `bool` for an `i1`, and `std::array` for a vector. A name may be defined once for
// each list of sizes. The function runs once for each active lane.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace simulator {

using Triple = std::array<uint32_t, 3>;

int wave_size();
int lane();
uint64_t active_lanes();
inline uint64_t all_lanes() { return ~uint64_t{0} >> (64 - wave_size()); }
Triple thread_index();
Triple block_index();
Triple block_size();
Triple grid_size();

// Ends the launch, as a fault.
[[noreturn]] void fail(const std::string& message);
// Ends the launch, as one that the simulator cannot run.
[[noreturn]] void give_up(const std::string& message);
void print(const std::string& text);
void wait_at_barrier();
void exchange_bytes(const void* own, void* all, size_t size);

// Every active lane's value. The others' are zero.
template <class T>
std::array<T, 64> exchange(const T& own) {
  static_assert(sizeof(T) <= 256);
  std::array<T, 64> all;
  exchange_bytes(&own, all.data(), sizeof own);
  return all;
}

// AMD's numbers. A shared or private address has 32 bits, and starts at 0.
enum class Space { flat = 0, global = 1, shared = 3, constant = 4, own = 5 };
// The upper halves of the flat addresses of shared and private memory.
constexpr uint64_t kSharedAperture = 0x10000, kPrivateAperture = 0x20000;

// Where the host keeps what is at a device's address.
const void* for_load(Space space, uint64_t address, size_t size);
void* for_store(Space space, uint64_t address, size_t size);
// Lets the kernel reach the host's memory until the launch ends, and gives its address.
uint64_t lend(void* memory, size_t size);
bool is_lent(const void* memory);
uint64_t hostcall_buffer();

using Intrinsic = void (*)(void* result, void** arguments);
// `sizes` are those of the result and the arguments.
bool define(const std::string& name, std::vector<uint32_t> sizes, Intrinsic intrinsic);

template <class T>
T read_as(const void* bytes) {
  T value;
  memcpy(&value, bytes, sizeof value);
  return value;
}

template <class Function, class Signature = decltype(&Function::operator())>
struct Adapter;

template <class Function, class Result, class... Arguments>
struct Adapter<Function, Result (Function::*)(Arguments...) const> {
  static std::vector<uint32_t> sizes() {
    if constexpr (std::is_void_v<Result>) {
      return {0, sizeof(Arguments)...};
    } else {
      return {sizeof(Result), sizeof(Arguments)...};
    }
  }

  static void call(void* result, void** arguments) {
    [&]<size_t... index>(std::index_sequence<index...>) {
      const auto run = [&] { return Function{}(read_as<std::decay_t<Arguments>>(arguments[index])...); };
      if constexpr (std::is_void_v<Result>) {
        run();
      } else {
        const Result value = run();
        memcpy(result, &value, sizeof value);
      }
    }(std::index_sequence_for<Arguments...>{});
  }
};

template <class Function>
bool define(const std::string& name, Function) {
  return define(name, Adapter<Function>::sizes(), Adapter<Function>::call);
}

}  // namespace simulator

#define SIMULATOR_JOIN(first, second) first##second
#define SIMULATOR_NAME(number) SIMULATOR_JOIN(is_defined_, number)
#define INTRINSIC(...) [[maybe_unused]] static const bool SIMULATOR_NAME(__COUNTER__) = simulator::define(__VA_ARGS__)
