// SPDX-License-Identifier: Apache-2.0
//
// Activations as the products take them. A token's step is 128 bytes or 128
// fp16, and then a scale and a sum for each of its groups.
#pragma once

#include "formats.h"

namespace vllm_gfx::quantized {

constexpr uint32_t kRecordTokens = 16, kLanesOfToken = kStep / 8;

// Where a step of some tokens keeps each word. A matrix unit wants its tokens
// side by side, and scalar loads want each token whole.
template <bool Rounded, bool SideBySide>
struct Places {
  static constexpr uint32_t kValues = Rounded ? kStep / 4 : kStep / 2;
  static constexpr uint32_t kTokenWords = kValues + 8, kRecordWords = kRecordTokens * kTokenWords;

  __device__ static uint32_t value(uint32_t token, uint32_t word) {
    return SideBySide ? (word / 4 * kRecordTokens + token) * 4 + word % 4
                      : token * kTokenWords + word;
  }

  __device__ static uint32_t number(uint32_t token, uint32_t index) {
    return SideBySide ? (kValues + index) * kRecordTokens + token : value(token, kValues + index);
  }
};

// Eight 16-bit values of a row. Past its end they are zeros, but only once
// they are used, so that nothing waits for the load.
struct Fetched {
  Words loaded;  // Past its end, the row's last.
  bool is_inside;

  Fetched() = default;
  __device__ Fetched(const uint16_t* x, uint32_t row, uint32_t eights, uint32_t eight)
      : loaded(Base(x).at<Words>(16 * (row * eights + min(eight, eights - 1)))),
        is_inside(eight < eights) {}

  __device__ operator Words() const { return is_inside ? loaded : Words{}; }
};

__device__ __forceinline__ void widen(Words x, bool bfloat16, float factor, float added,
                                      float (&values)[8]) {
#pragma unroll
  for (int v = 0; v < 8; ++v) {
    const float value = bfloat16 ? __uint_as_float(v % 2 ? x[v / 2] & 0xffff0000 : x[v / 2] << 16)
                                 : float(as_halves(x[v / 2])[v % 2]);
    values[v] = in_register(__builtin_fmaf(value, factor, added));
  }
}

// The bits of the largest magnitude in so many lanes, in both halves. A NaN is the largest.
template <int Lanes>
__device__ __forceinline__ uint32_t largest_bits(Words x) {
  using Short8 = uint16_t __attribute__((ext_vector_type(8)));
  // Left alone, the compiler clears each sign by itself.
  const Short8 sizes = __builtin_bit_cast(Short8, in_register(x & 0x7fff7fff));
  const auto four = __builtin_elementwise_max(sizes.lo, sizes.hi);
  const auto two = __builtin_elementwise_max(four.lo, four.hi);
  const auto larger = [](uint32_t a, uint32_t b) { return a < b ? b : a; };
  return across_lanes<Lanes>(__builtin_bit_cast(uint32_t, __builtin_elementwise_max(two, two.yx)), larger);
}

// Writes a token's step, of which 16 neighbouring lanes each hold eight values.
// Rounding takes a group's largest to 127. Otherwise bfloat16 becomes fp16 times
// a power of two, which is exact down to 2^-31 of the step's largest.
template <bool Rounded, uint32_t Group, bool SideBySide>
__device__ __forceinline__ void stage(uint32_t* record, uint32_t token, uint32_t lane,
                                      const Fetched& fetched, bool bfloat16) {
  using Place = Places<Rounded, SideBySide>;
  constexpr int kLanes = Group / 8;
  float scale = 1, sum = 0, values[8];
  if constexpr (Rounded) {
    constexpr float kLeast = 0x1p-126f, kToInteger = 0x1.8p23f;
    const uint32_t bits = largest_bits<kLanes>(fetched.loaded);
    const auto round = [&](bool type) {
      scale = __builtin_fmaf(widened(bits, type), 1.0f / 127, kLeast);
      widen(fetched.loaded, type, fetched.is_inside ? __builtin_amdgcn_rcpf(scale) : 0, kToInteger, values);
    };
    bfloat16 ? round(true) : round(false);
    const auto two = [&](int v) {
      return __builtin_amdgcn_perm(__float_as_uint(values[v + 4]), __float_as_uint(values[v]),
                                   0x0c0c0400);
    };
    const Word2 bytes{two(0) | two(1) << 16, two(2) | two(3) << 16};
    const int own = dot_of_bytes(bytes.x, 0x01010101, dot_of_bytes(bytes.y, 0x01010101, 0));
    sum = scale * pinned(across_lanes<kLanes>(own, [](int a, int b) { return a + b; }));
    *reinterpret_cast<Word2*>(record + Place::value(token, 2 * lane)) = bytes;
  } else {
    Words x = fetched;
    if (bfloat16) {
      constexpr uint32_t kBias = 127, kWanted = kBias + 14;
      const uint32_t exponent = max(largest_bits<kLanes>(x) >> 23, kWanted - kBias + 1);
      scale = __uint_as_float((kBias + exponent - kWanted) << 23);
      widen(x, true, __uint_as_float((kBias + kWanted - exponent) << 23), -0.0f, values);
#pragma unroll
      for (int w = 0; w < 4; ++w) {
        x[w] = __builtin_bit_cast(uint32_t,
                                  Half2{_Float16(values[2 * w]), _Float16(values[2 * w + 1])});
      }
    }
    *reinterpret_cast<Words*>(record + Place::value(token, 4 * lane)) = x;
  }
  if (lane % kLanes == 0) {
    record[Place::number(token, lane / kLanes * 2)] = __float_as_uint(scale);
    if (Rounded) record[Place::number(token, lane / kLanes * 2 + 1)] = __float_as_uint(sum);
  }
}

}  // namespace vllm_gfx::quantized
