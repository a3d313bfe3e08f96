// SPDX-License-Identifier: Apache-2.0
//
// 16-bit weights as vLLM holds them: a draft's experts, a shared expert and its
// gate. Eight lanes read along eight rows, and each ends with the sum of one.
#pragma once

#include "activations.h"
#include "output.h"
#include "weights.h"

namespace vllm_gfx::quantized {

constexpr uint32_t kPlainTokens = 2;

// sum plus the products of two pairs.
template <bool IsBFloat16>
__device__ __forceinline__ float dot_of_pairs(uint32_t a, uint32_t b, float sum) {
  if (!IsBFloat16) return __builtin_amdgcn_fdot2(as_halves(a), as_halves(b), sum, false);
  sum = __builtin_fmaf(__uint_as_float(a << 16), __uint_as_float(b << 16), sum);
  return __builtin_fmaf(__uint_as_float(a & 0xffff0000), __uint_as_float(b & 0xffff0000), sum);
}

__device__ __forceinline__ void add_plain(float* sums, const Matrix& matrix, const Output& output,
                                          uint32_t block, const uint16_t* x, uint32_t tokens,
                                          uint32_t eights, uint32_t split, uint32_t splits) {
  constexpr uint32_t kLanes = 8;
  const uint32_t thread = pinned(threadIdx.x), lane = thread % kLanes;
  uint32_t starts[kLanes];
#pragma unroll
  for (uint32_t r = 0; r < kLanes; ++r) starts[r] = output.row(block, thread - lane + r) * matrix.chunks;
  float partial[kPlainTokens][kLanes] = {};
  const auto multiply = [&]<bool IsBFloat16>() {
#pragma nounroll
    for (uint32_t first = split * kLanes; first < eights; first += splits * kLanes) {
      const Fetched inputs[] = {{x, 0, eights, first + lane}, {x, tokens - 1, eights, first + lane}};
      Words weights[kLanes];
#pragma unroll
      for (uint32_t r = 0; r < kLanes; ++r) {
        weights[r] = Base(matrix.weights).at<Words>(16 * (starts[r] + min(first + lane, eights - 1)));
      }
      __builtin_amdgcn_sched_barrier(0);  // Start every load before any wait.
#pragma unroll
      for (uint32_t t = 0; t < kPlainTokens; ++t) {
        if (t && t >= tokens) break;
        const Words input = inputs[t];
#pragma unroll
        for (uint32_t r = 0; r < kLanes; ++r) {
#pragma unroll
          for (uint32_t w = 0; w < 4; ++w) {
            if (IsBFloat16) weights[r][w] = pinned(uint32_t{weights[r][w]});
            partial[t][r] = dot_of_pairs<IsBFloat16>(weights[r][w], input[w], partial[t][r]);
          }
          partial[t][r] = pinned(partial[t][r]);
        }
      }
    }
  };
  output.bfloat16 ? multiply.template operator()<true>() : multiply.template operator()<false>();
#pragma unroll
  for (uint32_t t = 0; t < kPlainTokens; ++t) {
    if (t >= tokens) break;
    float own = 0;
#pragma unroll
    for (uint32_t r = 0; r < kLanes; ++r) {
      const float total = sum_of_lanes<kLanes>(partial[t][r]);
      own = lane == r ? total : own;
    }
    sums[t] += own;
  }
}

}  // namespace vllm_gfx::quantized
