// Lets torch's AT_DISPATCH macros take `tensor.type()` again. A torch that still has this overload outranks it.
#pragma once

namespace at {
class DeprecatedTypeProperties;
}

namespace detail {

template <class Type = at::DeprecatedTypeProperties>
auto scalar_type(const at::DeprecatedTypeProperties& type) {
  return static_cast<const Type&>(type).scalarType();
}

}  // namespace detail
