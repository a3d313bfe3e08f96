// SPDX-License-Identifier: Apache-2.0
//
// A product for each kind of chip. `times` multiplies a span of decoded weights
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

#if defined(__GFX11__) || defined(__GFX12__)
constexpr bool kHasWmma = true;
using Floats = Vector<float, 8>;

// 16 tokens times 16 rows. A lane's results are for its row, and for the first
// eight tokens in the first half of the wave. RDNA 3 wants all of both operands
// in each half, and RDNA 4 every second eight.
template <bool Rounded>
struct Wmma {
#ifdef __GFX11__
  static constexpr uint32_t kSharers = 1;
#else
  static constexpr uint32_t kSharers = 2;
#endif
  static constexpr uint32_t kInWord = Rounded ? 4 : 2, kWords = 16 / kInWord / kSharers;
  using Place = Places<Rounded, true>;
  using Operand = Vector<int, kWords>;
  Base record;
  uint32_t lane;

  __device__ Floats number(uint32_t index) const {
    using Four = Vector<float, 4>;
    const uint32_t own = lane / 16 * 32;
    Floats found;
    found.lo = record.plus(4 * Place::number(0, index)).template at<Four>(own);
    found.hi = record.plus(4 * Place::number(4, index)).template at<Four>(own);
    return found;
  }

  __device__ Operand operand(uint32_t column) const {
    // RDNA 3 would leave the even tokens' results in the first half.
    const uint32_t token = kSharers == 1 ? lane % 2 * 8 + lane % 16 / 2 : lane % 16;
    const uint32_t own = 4 * Place::value(token, kSharers == 1 ? 0 : lane / 16 * kWords);
    const auto from = [&](uint32_t word) { return record.plus(4 * Place::value(0, word)); };
    if constexpr (kWords <= 4) {
      return from(column / kInWord).template at<Operand>(own);
    } else {
      Operand found;
      found.lo = from(column / kInWord).template at<Vector<int, 4>>(own);
      found.hi = from(column / kInWord + 4).template at<Vector<int, 4>>(own);
      return found;
    }
  }

  template <uint32_t Span>
  __device__ Floats times(const uint32_t* weights, uint32_t column) const {
    std::conditional_t<Rounded, Vector<int, 8>, Floats> sum = {};
#pragma unroll
    for (uint32_t k = 0; k < Span / 16; ++k) {
      Operand own;
#pragma unroll
      for (uint32_t w = 0; w < kWords; ++w) own[w] = weights[k * kWords + w];
      sum = multiply(operand(column + 16 * k), own, sum);
    }
    return __builtin_convertvector(sum, Floats);
  }

  template <typename Sum>
  __device__ static Sum multiply(Operand x, Operand weights, Sum sum) {
    using Halves = Vector<_Float16, 2 * kWords>;
    const Halves a = __builtin_bit_cast(Halves, x), b = __builtin_bit_cast(Halves, weights);
#ifdef __GFX11__
    if constexpr (!Rounded) return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, sum);
    else return __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(true, x, true, weights, sum, false);
#else
    if constexpr (!Rounded) return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(a, b, sum);
    else return __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(true, x, true, weights, sum, false);
#endif
  }
};
#else
constexpr bool kHasWmma = false;
#endif

}  // namespace vllm_gfx::quantized
