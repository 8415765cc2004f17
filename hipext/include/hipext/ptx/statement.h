// What hipext makes of an `asm` statement:
//
//   asm volatile("shl.b32 %0, %1, %2;" : "=r"(d) : "r"(a), "n"(3) : "memory");
//   require(run("shl.b32 %0, %1, %2;" ""_hipext_ptx, out<'r'>(d), in<'r'>(a), Number<(3)>(), Memory()));
//
// The text is read while compiling, and only the instructions are left at run time.
#pragma once

#include <hipext/ptx/form.h>
#include <hipext/ptx/operands.h>
#include <hipext/ptx/parser.h>

#include <utility>

namespace hipext::ptx {

template <class Source, class... Operands>
struct Statement {
  // As in nvcc, the operands "n" and "C" are put into the text, so that they can be part of an opcode.
  struct Filled {
    char chars[sizeof Source::chars + (0 + ... + Operands::longest_text) * Source::count('%')] = {};
    int size = 0;

    constexpr Filled() {
      const char* const texts[] = {Operands::text()..., nullptr};
      for (const char* at = Source::chars; *at;) {
        const char* end = at + 1;
        unsigned index = 0;
        while (*at == '%' && is_digit(*end)) index = 10 * index + *end++ - '0';
        const bool is_filled = end > at + 1 && index < sizeof...(Operands) && texts[index];
        for (const char* from = is_filled ? texts[index] : at; is_filled ? *from : from < end;) chars[size++] = *from++;
        at = end;
      }
    }
  };

  static constexpr std::conditional_t<(... || Operands::longest_text), Filled, Source> text{};
  static constexpr int widths[] = {Operands::width..., 0};
  static constexpr auto program = Parser<Source::count(';') + 1>(text.chars, widths, sizeof...(Operands)).program;
};

template <class S, int index>
struct Step {
  static constexpr const Instruction& op = S::program.instructions[index];
  static constexpr uint64_t hash = hashes_of(op.name);
  static constexpr int type = op.types[0].index_in(type_names);
  using Type = std::tuple_element_t < type<0 ? 0 : type, Types>;
};

// Any family's `execute` is a better match.
struct Unknown {
  HIPEXT_DEVICE Unknown(Values) {}
};

template <class I>
HIPEXT_DEVICE Unknown execute(I, Unknown);

// Choosing among the forms takes the most time of all, so it is done only here.
template <class I>
HIPEXT_DEVICE auto attempt(Values values) {
  return execute(I{}, values);
}

// The first instruction that cannot be translated. It is empty if there is none.
template <class S, int index = 0>
constexpr Word refusal() {
  if constexpr (S::program.unread.size || index == S::program.count) {
    return S::program.unread;
  } else if constexpr (std::is_void_v<decltype(attempt<Step<S, index>>(std::declval<Values>()))>) {
    return refusal<S, index + 1>();
  } else {
    return Step<S, index>::op.opcode;
  }
}

template <int index>
HIPEXT_DEVICE uint32_t special_register() {
  if constexpr (index < first_lane_register) {
    const dim3 all = index < 3   ? dim3(threadIdx)
                     : index < 6 ? dim3(blockDim)
                     : index < 9 ? dim3(blockIdx)
                                 : dim3(gridDim);
    return index % 3 == 0 ? all.x : index % 3 == 1 ? all.y : all.z;
  } else {
    const uint32_t own = 1u << lane(), below = own - 1;
    const uint32_t all[] = {lane(), own, below, below | own, ~(below | own), ~below};
    return all[index - first_lane_register];
  }
}

template <Value::Kind kind, uint64_t bits, int64_t offset = 0>
HIPEXT_DEVICE uint64_t read(const uint64_t* variables) {
  if constexpr (kind == Value::variable) return variables[bits] + offset;
  if constexpr (kind == Value::negated_predicate) return ~variables[bits] & 1;
  if constexpr (kind == Value::special) return special_register<bits>();
  return bits;
}

template <bool is_result, uint64_t index>
HIPEXT_DEVICE void write(uint64_t* variables, uint64_t bits) {
  if constexpr (is_result) variables[index] = bits;
}

template <class I, int... k>
HIPEXT_DEVICE void run_step(uint64_t* variables, bool& carry, std::integer_sequence<int, k...>) {
  if (read<I::op.guard.kind, I::op.guard.bits>(variables) & 1) {
    uint64_t bits[] = {read<I::op.values[k].kind, I::op.values[k].bits, I::op.values[k].offset>(variables)..., 0};
    attempt<I>({bits, carry});
    (write<(k < I::op.result_count && I::op.values[k].kind == Value::variable), I::op.values[k].bits>(variables,
                                                                                                      bits[k]),
     ...);
  }
}

template <class S, int... index>
HIPEXT_DEVICE void run_steps([[maybe_unused]] uint64_t* variables, std::integer_sequence<int, index...>) {
  [[maybe_unused]] bool carry = false;
  (run_step<Step<S, index>>(variables, carry, std::make_integer_sequence<int, Step<S, index>::op.value_count>{}), ...);
}

template <class S, int... index>
HIPEXT_DEVICE auto refused(std::integer_sequence<int, index...>) {
  return Refused<refusal<S>().at[index]...>{};
}

template <class Source, class... Operands>
HIPEXT_HOST_DEVICE auto run(Source, [[maybe_unused]] Operands... operands) {
  using S = Statement<Source, Operands...>;
  if constexpr (constexpr int size = refusal<S>().size; size > 0) {
    return refused<S>(std::make_integer_sequence<int, size>{});
  } else {
    // A copy may be done at any time before the wait, so nothing needs to stay on its side of one.
    constexpr bool is_copy =
        S::program.count && S::program.instructions[S::program.count ? S::program.count - 1 : 0].name == "cp";
    constexpr bool orders_memory = (... || std::is_same_v<Operands, Memory>) && !is_copy;
    // An instruction that its guard skips leaves its result as it was.
    constexpr bool keeps_results = S::program.has_guard || !S::program.count;
    if constexpr (orders_memory) __atomic_signal_fence(__ATOMIC_SEQ_CST);
    uint64_t variables[S::program.variables + 1] = {operands.read(keeps_results)...};
    run_steps<S>(variables, std::make_integer_sequence<int, S::program.count>{});
    [[maybe_unused]] const uint64_t* result = variables;
    (operands.write(*result++), ...);
    if constexpr (orders_memory) __atomic_signal_fence(__ATOMIC_SEQ_CST);
    return Translated{};
  }
}

}  // namespace hipext::ptx
