// SPDX-License-Identifier: Apache-2.0
//
// The product with dot instructions. `times` multiplies a span of decoded weights
// by activations, and `number` gives their scales and sums.
#pragma once

#include "activations.h"

namespace vllm_gfx::quantized {

// One token, which is the same for every lane. It is in LDS or in scalar registers.
template <bool Rounded>
struct Dots {
  const uint32_t* token;

  __device__ float number(uint32_t index) const {
    const uint32_t bits = token[Places<Rounded, false>::number(0, index)];
    return __uint_as_float(bits);
  }

  template <uint32_t Span>
  __device__ float times(const uint32_t* weights, uint32_t column) const {
    constexpr uint32_t kInWord = Rounded ? 4 : 2;
    std::conditional_t<Rounded, int, float> sum = 0;
#pragma unroll
    for (uint32_t w = 0; w < Span / kInWord; ++w) {
      const uint32_t x = token[column / kInWord + w];
      if constexpr (!Rounded) sum = __builtin_amdgcn_fdot2(as_halves(weights[w]), as_halves(x), sum, false);
      else sum = w ? dot_of_bytes(weights[w], x, sum) : dot_of_bytes<true>(weights[w], x, 0);
    }
    return sum;
  }
};

template <typename T, int Count>
using Vector = T __attribute__((ext_vector_type(Count)));

// A token's step, from a record. Only the values that are used are loaded.
template <bool Rounded, uint32_t Groups>
struct ScalarToken {
  using Place = Places<Rounded, false>;
  template <int Count>
  struct __attribute__((packed, aligned(16))) Run {
    Vector<uint32_t, Count> words;
  };
  uint32_t words[Place::kTokenWords];
  Vector<uint32_t, 2 * Groups> numbers;

  __device__ ScalarToken(const uint32_t* record, uint32_t token) {
    const auto own = Constant<uint32_t>(record) + Place::value(token, 0);
#pragma unroll
    for (uint32_t w = 0; w < Place::kValues; w += 16) {
      const Vector<uint32_t, 16> loaded = Constant<Run<16>>(own + w)->words;
      __builtin_memcpy(words + w, &loaded, sizeof(loaded));
    }
    numbers = Constant<Run<2 * Groups>>(own + Place::kValues)->words;
  }

  // Left alone, the compiler loads each scale just before its use, and waits again.
  __device__ void wait_with(ScalarToken& other) {
    asm("" : "+s"(numbers), "+s"(other.numbers));
    __builtin_amdgcn_sched_barrier(0);
    __builtin_memcpy(words + Place::kValues, &numbers, sizeof(numbers));
    __builtin_memcpy(other.words + Place::kValues, &other.numbers, sizeof(numbers));
  }

  __device__ Dots<Rounded> dots() const { return {words}; }
};

}  // namespace vllm_gfx::quantized
