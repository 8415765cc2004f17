// Takes the place of <mma.h>. A fragment has the elements that it has on compute capability 8.0, in the same lanes and
// order. NVIDIA does not promise those, but kernels rely on them.
#pragma once

#if defined(__HIP__)
#include <hip/hip_bf16.h>
#include <hip/hip_fp16.h>
#include <hipext/ptx/matrix_cores.h>

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };

namespace precision {
struct tf32;
}

}  // namespace nvcuda::wmma

namespace hipext::ptx::fragments {

using namespace nvcuda::wmma;

// How an element is stored, and what `matrix_product` calls it.
template <class T>
struct Element {
  using Stored = T;
  using Factor = std::conditional_t<std::is_same_v<T, __half>, _Float16,
                                    std::conditional_t<std::is_same_v<T, __hip_bfloat16>, Brain,
                                                       std::conditional_t<std::is_signed_v<T>, int32_t, uint32_t>>>;
};

template <>
struct Element<precision::tf32> {
  using Stored = float;
  using Factor = Tf32;
};

template <class T, class... Choices>
constexpr bool is_one_of = (... || std::is_same_v<T, Choices>);

struct Place {
  int row, column;
};

// A product is two of `mma`. A square one has one A and two B, and 32 x 8 has two A and one B. 8 x 32 is the transpose
// of that, so there A and B change roles.
template <class Use, int m, int n, int k, class T>
struct Layout {
  using Stored = typename Element<T>::Stored;
  static constexpr bool is_sum = std::is_same_v<Use, accumulator>, is_square = m == n, is_transposed = m < n;
  static constexpr bool has_role_of_a = std::is_same_v<Use, matrix_a> != is_transposed;
  static constexpr int in_a_word = 4 / sizeof(Stored), halves = k / in_a_word / 4;
  static constexpr int distinct = (is_sum ? m * n : std::is_same_v<Use, matrix_a> ? m * k : n * k) / 32;
  // A factor of halves repeats its elements until it has 16.
  static constexpr int count = !is_sum && std::is_same_v<T, __half> ? 16 : distinct;

  static_assert(has_cuda_warps, "<mma.h> needs warps of 32 lanes. Set rocm.warps = \"cuda\", or the warps setting.");
  static_assert(m * n == 256 && m >= 8 && n >= 8 &&
                    (k == 16 ? !std::is_same_v<T, precision::tf32> : k == 8 && is_square) &&
                    (is_sum ? is_one_of<T, float, __half, int>
                            : is_one_of<T, __half, __hip_bfloat16, signed char, unsigned char, precision::tf32>),
                "hipext cannot translate a fragment of this shape and type");

  HIPEXT_DEVICE static Place place(int index) {
    const int g = lane() / 4, t = lane() % 4;
    if constexpr (is_sum) {
      const int second = index / 4, row = g + index / 2 % 2 * 8, column = 2 * t + index % 2;
      if (is_square) return {row, column + 8 * second};
      return is_transposed ? Place{column, row + 16 * second} : Place{row + 16 * second, column};
    } else {
      const int word = index % distinct / in_a_word;
      const int h = (has_role_of_a ? word / 2 : word) % halves;
      const int line = g + (has_role_of_a ? word % 2 * 8 + word / (2 * halves) * 16 : word / halves * 8);
      const int depth = (4 * h + t) * in_a_word + index % in_a_word;
      return std::is_same_v<Use, matrix_a> ? Place{line, depth} : Place{depth, line};
    }
  }

  HIPEXT_DEVICE static size_t offset(int index, unsigned stride, bool is_by_rows) {
    const Place at = place(index);
    return is_by_rows ? size_t{stride} * at.row + at.column : size_t{stride} * at.column + at.row;
  }
};

template <class Fragment>
HIPEXT_DEVICE Words words_of(const Fragment& fragment, int first, int count) {
  Words words = {};
  __builtin_memcpy(&words, reinterpret_cast<const char*>(fragment.x) + 4 * first, 4 * count);
  return words;
}

}  // namespace hipext::ptx::fragments

namespace nvcuda::wmma {

template <class Use, int m, int n, int k, class T, class Order = void>
struct fragment {
  using Layout = hipext::ptx::fragments::Layout<Use, m, n, k, T>;
  using element_type = T;
  using storage_element_type = typename Layout::Stored;
  enum { num_elements = Layout::count, num_storage_elements = Layout::count };

  alignas(8) storage_element_type x[num_elements];
};

HIPEXT_DEVICE float __float_to_tf32(float value) { return hipext::ptx::to_tf32(value); }

template <class Use, int m, int n, int k, class T, class Order>
HIPEXT_DEVICE void fill_fragment(fragment<Use, m, n, k, T, Order>& to,
                                 const typename fragment<Use, m, n, k, T, Order>::storage_element_type& value) {
  for (auto& element : to.x) element = value;
}

template <class Use, int m, int n, int k, class T, class Order>
HIPEXT_DEVICE void load_matrix_sync(fragment<Use, m, n, k, T, Order>& to,
                                    const typename fragment<Use, m, n, k, T, Order>::storage_element_type* from,
                                    unsigned stride, layout_t order) {
  using Layout = hipext::ptx::fragments::Layout<Use, m, n, k, T>;
  hipext::compat::sync_warp();  // Other lanes may have written the elements.
#pragma unroll
  for (int index = 0; index < Layout::count; ++index)
    to.x[index] = from[Layout::offset(index, stride, order == mem_row_major)];
}

template <class Use, int m, int n, int k, class T, class Order, class = std::enable_if_t<!std::is_void_v<Order>>>
HIPEXT_DEVICE void load_matrix_sync(fragment<Use, m, n, k, T, Order>& to,
                                    const typename fragment<Use, m, n, k, T, Order>::storage_element_type* from,
                                    unsigned stride) {
  load_matrix_sync(to, from, stride, std::is_same_v<Order, row_major> ? mem_row_major : mem_col_major);
}

template <int m, int n, int k, class T>
HIPEXT_DEVICE void store_matrix_sync(hipext::compat::NotDeduced<T>* to, const fragment<accumulator, m, n, k, T>& from,
                                     unsigned stride, layout_t order) {
  using Layout = hipext::ptx::fragments::Layout<accumulator, m, n, k, T>;
#pragma unroll
  for (int index = 0; index < Layout::count; ++index)
    to[Layout::offset(index, stride, order == mem_row_major)] = from.x[index];
  hipext::compat::sync_warp();
}

template <int m, int n, int k, class T, class Stored, class OrderA, class OrderB>
HIPEXT_DEVICE void mma_sync(fragment<accumulator, m, n, k, Stored>& d, const fragment<matrix_a, m, n, k, T, OrderA>& a,
                            const fragment<matrix_b, m, n, k, T, OrderB>& b,
                            const fragment<accumulator, m, n, k, Stored>& c) {
  using namespace hipext::ptx;
  using fragments::words_of;
  using Factor = typename fragments::Element<T>::Factor;
  using Native = std::conditional_t<std::is_same_v<Stored, __half>, _Float16, Stored>;
  using Sum = std::conditional_t<std::is_integral_v<Stored>, int, float>;
  constexpr int halves = fragments::Layout<matrix_a, m, n, k, T>::halves;
#pragma unroll
  for (int second = 0; second < 2; ++second) {
    const int first_a = m == n ? 0 : 2 * halves * second, first_b = m == n ? halves * second : 0;
    const Words rows = m < n ? words_of(b, first_a, 2 * halves) : words_of(a, first_a, 2 * halves);
    const Words columns = m < n ? words_of(a, first_b, halves) : words_of(b, first_b, halves);
    Sums<Sum> sums;
    for (int index = 0; index < 4; ++index) sums[index] = bit_cast<Native>(c.x[4 * second + index]);
    sums = matrix_product<Factor, Factor, halves, Sum>(rows, columns, sums);
    for (int index = 0; index < 4; ++index) d.x[4 * second + index] = bit_cast<Stored>(Native(sums[index]));
  }
}

}  // namespace nvcuda::wmma
#endif
