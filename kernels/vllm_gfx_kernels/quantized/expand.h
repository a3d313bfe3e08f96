// SPDX-License-Identifier: Apache-2.0
//
// A matrix, or some of its rows, in 16 bits with each value rounded once.
#pragma once

#include "output.h"
#include "weights.h"

namespace vllm_gfx::quantized {

constexpr uint32_t kExpandedSteps = 4;

// A thread has one step of one row. The grid is (blocks of rows, tiles of steps).
template <uint32_t Decoder>
__global__ void __launch_bounds__(kTeam* kExpandedSteps)
    gfx_quantized_expand(Words* __restrict__ out, Matrix matrix, const int64_t* __restrict__ chosen,
                         uint32_t count, uint32_t eights, uint32_t bfloat16) {
  using Format = FormatOf<Decoder>;
  using Decoded = Part<Format, Format::kTakes != kHalves>;
  const uint32_t index = blockIdx.x * kTeam + threadIdx.x;
  const uint32_t step = blockIdx.y * kExpandedSteps + __builtin_amdgcn_readfirstlane(threadIdx.y);
  if (index >= count || step >= matrix.steps()) return;
  Row<Format> row(matrix, chosen ? min(uint32_t(chosen[index]), matrix.rows - 1) : index);
  const Step<Format> loaded(matrix, row, step);
  const typename Format::Codes codes;
  out += size_t{index} * eights + step * (kStep / 8);
#pragma unroll
  for (uint32_t number = 0; number < Decoded::kInStep; ++number) {
    const Decoded part(codes, loaded, number, matrix.bfloat16);
#pragma unroll
    for (uint32_t e = 0; e < Decoded::kColumns / 8; ++e) {
      const uint32_t eight = part.first_column / 8 + e, span = e * 8 / Decoded::kSpan;
      if (step * (kStep / 8) + eight >= eights) return;
      const uint32_t* const words = part.words + e * Decoded::kWordsInEight;
      uint16_t values[8];
#pragma unroll
      for (uint32_t v = 0; v < 8; ++v) {
        const float code = Decoded::kWordsInEight == 4
                               ? float(as_halves(words[v / 2])[v % 2])
                               : float(int8_t(words[v / 2 % 2] >> (v % 2 * 16 + v / 4 * 8)));
        values[v] = narrowed(code * part.scales[span] + (Decoded::kHasOffset ? part.offsets[span] : -0.0f),
                             bfloat16);
      }
      out[eight] = __builtin_bit_cast(Words, values);
    }
  }
}

}  // namespace vllm_gfx::quantized
