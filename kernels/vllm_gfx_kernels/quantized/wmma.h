// SPDX-License-Identifier: Apache-2.0
//
// The product of RDNA 3 and 4, with the `times` and `number` of products.h.
#pragma once

#include "products.h"

namespace vllm_gfx::quantized {

#if defined(__GFX11__) || defined(__GFX12__)
constexpr bool kHasWmma = true;
using Floats = Vector<float, 8>;

// Whole numbers below 2^22. They were added to the bits of kBias, so they need no
// conversion. Taking it off is exact for a short scale below 2^104.
struct Biased {
  static constexpr float kBias = 0x1.8p23f;
  Floats values;

  __device__ Floats operator*(float scale) const {
    return __builtin_elementwise_fma(values, Floats(scale), Floats(-kBias * scale));
  }
};

// 16 tokens times 16 rows. A lane's results are for its row, and for the first
// eight tokens in the first half of the wave. RDNA 3 wants all of both operands
// in each half, and RDNA 4 every second eight.
#ifdef __GFX11__
constexpr uint32_t kSharers = 1;
#else
constexpr uint32_t kSharers = 2;
#endif

// What a lane needs for every product. Left alone, the compiler makes it anew for each record.
template <bool Rounded>
struct Lane {
  static constexpr uint32_t kWords = 16 / (Rounded ? 4 : 2) / kSharers;  // Of an operand.
  using Place = Places<Rounded, true>;
  // Bytes into a record: its activations, their scales and sums, and its 32nd of the whole.
  uint32_t values, numbers, share;
  std::conditional_t<Rounded, Vector<int, 8>, Floats> start = {};

  __device__ explicit Lane(uint32_t lane)
      : numbers(lane / 16 * 32), share(lane * (4 * Place::kRecordWords / 32)) {
    // RDNA 3 would leave the even tokens' results in the first half.
    const uint32_t token = kSharers == 1 ? lane % 2 * 8 + lane % 16 / 2 : lane % 16;
    values = 4 * Place::value(token, kSharers == 1 ? 0 : lane / 16 * kWords);
    if constexpr (Rounded) start = pinned(Vector<int, 8>(__builtin_bit_cast(int, Biased::kBias)));
  }

  // An offset that is pinned stays in 32 bits, which the load itself then adds.
  __device__ void pin() { values = pinned(values), numbers = pinned(numbers); }
};

// So many columns of a record, which are within one group.
template <typename Format, bool Rounded, uint32_t Columns>
struct Wmma {
  static constexpr uint32_t kInWord = Rounded ? 4 : 2, kWords = Lane<Rounded>::kWords;
  using Place = Places<Rounded, true>;
  using Operand = Vector<int, kWords>;
  // Whether there are registers to load the scales along with the activations.
  static constexpr bool kHasRoom = Rounded || Format::Codes::kBits < 8 || Format::Scales::kSpan == kStep;
  Base record;
  Lane<Rounded> lane;
  Operand operands[Columns / 16];
  Floats numbers[2];

  __device__ Wmma(Base record, uint32_t column, uint32_t group, const Lane<Rounded>& lane)
      : record(record), lane(lane) {
    const uint32_t own = lane.values;
#pragma unroll
    for (uint32_t k = 0; k < Columns / 16; ++k) {
      const auto from = [&](uint32_t word) {
        return record.plus(4 * Place::value(0, column / kInWord + k * 16 / kInWord + word));
      };
      if constexpr (kWords <= 4) {
        operands[k] = from(0).template at<Operand>(own);
      } else {
        operands[k].lo = from(0).template at<Vector<int, 4>>(own);
        operands[k].hi = from(4).template at<Vector<int, 4>>(own);
      }
    }
    if constexpr (kHasRoom) numbers[0] = loaded(2 * group), numbers[1] = loaded(2 * group + 1);
  }

  __device__ Floats loaded(uint32_t index) const {
    using Four = Vector<float, 4>;
    Floats found;
    found.lo = record.plus(4 * Place::number(0, index)).template at<Four>(lane.numbers);
    found.hi = record.plus(4 * Place::number(4, index)).template at<Four>(lane.numbers);
    return found;
  }

  __device__ Floats number(uint32_t index) const { return kHasRoom ? numbers[index % 2] : loaded(index); }

  template <uint32_t Span>
  __device__ auto times(const uint32_t* weights, uint32_t column) const {
    auto sum = lane.start;
#pragma unroll
    for (uint32_t k = 0; k < Span / 16; ++k) {
      Operand own;
#pragma unroll
      for (uint32_t w = 0; w < kWords; ++w) own[w] = weights[k * kWords + w];
      sum = multiply(operands[column % Columns / 16 + k], own, sum);
    }
    if constexpr (!Rounded) return sum;
    else if constexpr (Format::Scales::kIsShort) return Biased{__builtin_bit_cast(Floats, sum)};
    else return __builtin_bit_cast(Floats, sum) - Biased::kBias;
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
