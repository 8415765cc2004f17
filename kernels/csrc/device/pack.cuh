// Short vectors, and their conversion between floats and 16-bit types.
#pragma once

#include "device/basics.cuh"

namespace kernels {

// A short vector, aligned so that it is loaded or stored by instructions of up to 16 bytes.
template <class T, int N, bool Paired = sizeof(T) == 2 && N % 2 == 0>
struct alignas(min<int>(sizeof(T) * N, 16)) Pack {
  T values[N];

  DEVICE T& operator[](int i) { return values[i]; }
  DEVICE const T& operator[](int i) const { return values[i]; }
  DEVICE void set(int i, T value) { values[i] = value; }
};

// 16-bit values stay two to a word. A compiler would take an array of them apart and put it together again.
template <class T, int N>
struct Pack<T, N, true> {
  Pack<uint32_t, N / 2> words;

  DEVICE T operator[](int i) const { return bit_cast<T>(uint16_t(words[i / 2] >> i % 2 * 16)); }

  DEVICE void set(int i, T value) {
    const uint32_t bits = bit_cast<uint16_t>(value);
    words[i / 2] = i % 2 ? (words[i / 2] & 0xffff) | bits << 16 : (words[i / 2] & 0xffff0000) | bits;
  }
};

template <int N, class T>
DEVICE Pack<T, N> load(const T* from) {
  return *reinterpret_cast<const Pack<T, N>*>(from);
}

template <class T, int N>
DEVICE void store(T* to, Pack<T, N> pack) {
  *reinterpret_cast<Pack<T, N>*>(to) = pack;
}

template <class T, int N>
DEVICE Pack<float, N> widen(const Pack<T, N>& pack) {
  Pack<float, N> wide;
  UNROLL for (int i = 0; i < N; ++i) {
    if constexpr (std::is_same_v<T, bfloat16> && N % 2 == 0) {
      wide[i] = bit_cast<float>(i % 2 ? pack.words[i / 2] & 0xffff0000 : pack.words[i / 2] << 16);
    } else {
      wide[i] = to_float(pack[i]);
    }
  }
  return wide;
}

// Rounds to nearest even.
template <class T, int N>
DEVICE Pack<T, N> narrow(const Pack<float, N>& wide) {
  Pack<T, N> pack;
  if constexpr (sizeof(T) == 2 && N % 2 == 0) {
    UNROLL for (int i = 0; i < N / 2; ++i) pack.words[i] = hipext::pack_pair<T>(wide[2 * i], wide[2 * i + 1]);
  } else {
    UNROLL for (int i = 0; i < N; ++i) pack[i] = from_float<T>(wide[i]);
  }
  return pack;
}

// The low halves of two words, or their high halves, as one word.
DEVICE uint32_t pack_halves(uint32_t first, uint32_t second, bool high) {
#if defined(__HIP__)
  return __builtin_amdgcn_perm(second, first, high ? 0x07060302 : 0x05040100);
#else
  return __byte_perm(first, second, high ? 0x7632 : 0x5410);
#endif
}

// As `narrow`, for results of arithmetic on 16-bit inputs. Most AMD GPUs round to bf16 in software, and half of that
// work guards NaNs that have low bits set, which such arithmetic never makes.
template <class T, int N>
DEVICE Pack<T, N> narrow_results(const Pack<float, N>& wide) {
#if defined(__HIP__) && !defined(__gfx950__)
  if constexpr (sizeof(T) == 2) {
    constexpr bool kIsBfloat16 = std::is_same_v<T, bfloat16>;
    // To nearest even: bf16 in a word's high half, and fp16 in its low one.
    const auto round = [](float value) -> uint32_t {
      const uint32_t bits = bit_cast<uint32_t>(value);
      return kIsBfloat16 ? bits + 0x7fff + (bits >> 16 & 1) : bit_cast<uint16_t>(from_float<float16>(value));
    };
    Pack<T, N> pack;
    UNROLL for (int i = 0; i < N / 2; ++i) {
      pack.words[i] = pack_halves(round(wide[2 * i]), round(wide[2 * i + 1]), kIsBfloat16);
    }
    return pack;
  }
#endif
  return narrow<T>(wide);
}

}  // namespace kernels
