// What hipext adds to its copy of HIP's class of `float2` and its like, in the place of HIP's operators.
#pragma once

#include <hipext/compat/base.h>

#include <initializer_list>
#include <utility>

struct dim3;

namespace hipext::compat {

template <class Vector, class Operation>
HIPEXT_HOST_DEVICE constexpr Vector each_element(const Vector& a, const Vector& b, Operation f) {
  using T = typename Vector::value_type;
  constexpr int size = sizeof(Vector) / sizeof(T);
  if constexpr (size == 1) return Vector(T(f(a.x, b.x)));
  if constexpr (size == 2) return Vector(f(a.x, b.x), f(a.y, b.y));
  if constexpr (size == 3) return Vector(f(a.x, b.x), f(a.y, b.y), f(a.z, b.z));
  if constexpr (size == 4) return Vector(f(a.x, b.x), f(a.y, b.y), f(a.z, b.z), f(a.w, b.w));
}

template <class Vector>
HIPEXT_HOST_DEVICE constexpr bool are_equal(const Vector& a, const Vector& b) {
  constexpr int size = sizeof(Vector) / sizeof(a.x);
  bool equal = a.x == b.x;
  if constexpr (size > 1) equal = equal && a.y == b.y;
  if constexpr (size > 2) equal = equal && a.z == b.z;
  if constexpr (size > 3) equal = equal && a.w == b.w;
  return equal;
}

// An argument reaches these two by a conversion, which is the worst match that there is.
template <class Vector, class T, unsigned size>
struct Operand {
  Vector value;

  template <class From, std::enable_if_t<std::is_convertible_v<const From&, Vector>, int> = 0>
  HIPEXT_HOST_DEVICE constexpr Operand(const From& vector) : value(vector) {}

  template <class From, std::enable_if_t<std::is_convertible_v<From, T>, long> = 0>
  HIPEXT_HOST_DEVICE constexpr Operand(From number) : value(everywhere(static_cast<T>(number))) {}

  HIPEXT_HOST_DEVICE static constexpr Vector everywhere(T x) {
    if constexpr (size == 1) return Vector(x);
    if constexpr (size == 2) return Vector(x, x);
    if constexpr (size == 3) return Vector(x, x, x);
    if constexpr (size == 4) return Vector(x, x, x, x);
  }
};

template <class Vector>
struct Target {
  Vector& value;
  HIPEXT_HOST_DEVICE constexpr Target(Vector& vector) : value(vector) {}
};

template <class T>
HIPEXT_HOST_DEVICE constexpr T listed(std::initializer_list<T> list, unsigned index) {
  return index < list.size() ? list.begin()[index] : T();
}

template <class Other, class T, unsigned size>
using IfSameAsDim3 = std::enable_if_t<std::is_same_v<Other, dim3> && std::is_same_v<T, unsigned> && size == 3, int>;

}  // namespace hipext::compat

#if defined(HIPEXT_PROFILE)
#define HIPEXT_ALIGNED_4(T) __attribute__((aligned(sizeof(T) < 4 ? 4 * sizeof(T) : 16)))
#else
#define HIPEXT_ALIGNED_4(T) __attribute__((aligned(4 * sizeof(T))))
#endif

#define HIPEXT_VECTOR_FRIEND \
  template <class = void>    \
  friend HIPEXT_HOST_DEVICE constexpr

#define HIPEXT_VECTOR_ARITHMETIC(symbol)                                                                        \
  HIPEXT_VECTOR_FRIEND HIP_vector_type operator symbol(__Operand a, __Operand b) {                              \
    return hipext::compat::each_element(a.value, b.value, [](auto x, auto y) { return x symbol y; });           \
  }                                                                                                             \
  HIPEXT_VECTOR_FRIEND HIP_vector_type& operator symbol## = (__Target a, __Operand b) {                         \
    return a.value = hipext::compat::each_element(a.value, b.value, [](auto x, auto y) { return x symbol y; }); \
  }

#define HIPEXT_VECTOR_UNARY(symbol)                                                               \
  HIPEXT_VECTOR_FRIEND HIP_vector_type operator symbol(__Operand a) {                             \
    return hipext::compat::each_element(a.value, a.value, [](auto x, auto) { return symbol x; }); \
  }

#define HIPEXT_VECTOR_STEP(symbol)                                                                          \
  HIPEXT_VECTOR_FRIEND HIP_vector_type& operator symbol(__Target a) {                                       \
    return a.value = hipext::compat::each_element(a.value, a.value, [](auto x, auto) { return symbol x; }); \
  }                                                                                                         \
  HIPEXT_VECTOR_FRIEND HIP_vector_type operator symbol(__Target a, int) {                                   \
    const HIP_vector_type old = a.value;                                                                    \
    return symbol a.value, old;                                                                             \
  }

// CUDA's are plain structures, so `float4 sum = {0}` sets the others to zero. HIP refuses that, and in HIP 6
// `float4{1}` is 1 in all four.
#if defined(HIPEXT_PROFILE)
#define HIPEXT_VECTOR_FROM_LIST(T, size)                                                    \
  template <unsigned... indices>                                                            \
  HIPEXT_HOST_DEVICE constexpr HIP_vector_type(std::integer_sequence<unsigned, indices...>, \
                                               std::initializer_list<T> list)               \
      : HIP_vector_type(hipext::compat::listed(list, indices)...) {}                        \
  HIPEXT_HOST_DEVICE constexpr HIP_vector_type(std::initializer_list<T> list)               \
      : HIP_vector_type(std::make_integer_sequence<unsigned, size>(), list) {}
#else
#define HIPEXT_VECTOR_FROM_LIST(T, size)
#endif

// CUDA's `dim3` and `uint3` turn into each other.
#define HIPEXT_VECTOR_AND_DIM3(T, size)                                                                            \
  template <class Other, hipext::compat::IfSameAsDim3<Other, T, size> = 0>                                         \
  HIPEXT_HOST_DEVICE constexpr HIP_vector_type(const Other& other) : HIP_vector_type(other.x, other.y, other.z) {} \
  template <class Other, hipext::compat::IfSameAsDim3<Other, T, size> = 0>                                         \
  HIPEXT_HOST_DEVICE constexpr operator Other() const {                                                            \
    return Other(this->x, this->y, this->z);                                                                       \
  }

// clang-format off
#define HIPEXT_VECTOR_MEMBERS(T, size)                                                                                \
  using __Operand = hipext::compat::Operand<HIP_vector_type, T, size>;                                                \
  using __Target = hipext::compat::Target<HIP_vector_type>;                                                           \
  HIPEXT_VECTOR_FROM_LIST(T, size) HIPEXT_VECTOR_AND_DIM3(T, size)                                                    \
  HIPEXT_VECTOR_ARITHMETIC(+) HIPEXT_VECTOR_ARITHMETIC(-) HIPEXT_VECTOR_ARITHMETIC(*) HIPEXT_VECTOR_ARITHMETIC(/)     \
  HIPEXT_VECTOR_ARITHMETIC(%) HIPEXT_VECTOR_ARITHMETIC(&) HIPEXT_VECTOR_ARITHMETIC(|) HIPEXT_VECTOR_ARITHMETIC(^)     \
  HIPEXT_VECTOR_ARITHMETIC(<<) HIPEXT_VECTOR_ARITHMETIC(>>)                                                           \
  HIPEXT_VECTOR_UNARY(-) HIPEXT_VECTOR_UNARY(~) HIPEXT_VECTOR_STEP(++) HIPEXT_VECTOR_STEP(--)                         \
  HIPEXT_VECTOR_FRIEND bool operator==(__Operand a, __Operand b) { return hipext::compat::are_equal(a.value, b.value); } \
  HIPEXT_VECTOR_FRIEND bool operator!=(__Operand a, __Operand b) { return !hipext::compat::are_equal(a.value, b.value); }
// clang-format on
