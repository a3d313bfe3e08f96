// SPDX-License-Identifier: Apache-2.0
//
// A MoE's shared expert, in workgroups that join the routed experts' launches.
// Its weights are fp16, or 8-bit integers where they were rounded at load.
#pragma once

#include "few_tokens.h"

namespace vllm_gfx::quantized {

// In a tile. With more, the routed experts beside it would fit fewer waves.
constexpr uint32_t kSharedTokens = 2;

struct SharedShape {
  uint32_t rows;
  uint32_t eights;       // Of weights, in a row.
  uint32_t groups;       // In a row.
  uint32_t group_shift;  // An eight's group is eight >> group_shift.
  uint32_t tokens, token_tiles;
  uint32_t grid_x, grid_y;  // The shared expert has the start of the grid.
};

// The teams that have the same rows, and this one's place among them.
struct Teams {
  Exchange* exchanges;
  uint32_t index, count;

  __device__ Exchange& own() const { return exchanges[index]; }

  // What they published, always added in the same order.
  __device__ float total(uint32_t token, uint32_t slot) const {
    float sum = 0;
#pragma nounroll
    for (uint32_t team = 0; team < count; ++team) {
      sum += exchanges[team].sums[token][slot];
    }
    return sum;
  }
};

// With SiLU a matrix has all its gates and then all its values. A team takes
// eight of each, so this is the row of one of its 16 slots.
__device__ __forceinline__ uint32_t row_in_halves(uint32_t first, uint32_t slot,
                                                  uint32_t rows) {
  return (first + (slot < kTeamRows / 2 ? 0 : rows)) / 2 + slot % (kTeamRows / 2);
}

// A tile of tokens times the lane's rows, which are `row_step` apart.
template <bool Rounded>
__device__ __forceinline__ void accumulate_shared(
    const _Float16* x, uint32_t tokens, const uint8_t* weights,
    const _Float16* scales, SharedShape shape, uint32_t row, uint32_t row_step,
    Teams teams, float (&sums)[kSharedTokens][kLaneRows]) {
  struct alignas(Rounded ? 8 : 16) Eight { uint32_t words[Rounded ? 2 : 4]; };
  const Int8 format;
#pragma nounroll
  for (uint32_t eight = teams.index * kLanesAlongK + threadIdx.x % kLanesAlongK;
       eight < shape.eights; eight += teams.count * kLanesAlongK) {
    Eight loaded[kLaneRows];
    _Float16 scale[kLaneRows];
    Half8 inputs[kSharedTokens];
#pragma unroll
    for (size_t r = 0; r < kLaneRows; ++r) {
      loaded[r] = Base(weights + r * row_step * shape.eights * sizeof(Eight))
                      .load<Eight>(row * shape.eights + eight);
      if (Rounded) {
        scale[r] = Base(scales + r * shape.groups)
                       .load<_Float16>(row * shape.groups + (eight >> shape.group_shift));
      }
    }
#pragma unroll
    for (uint32_t t = 0; t < kSharedTokens; ++t) {
      inputs[t] = Base(x + min(t, tokens - 1) * shape.eights * 8).load<Half8>(eight);
    }
    __builtin_amdgcn_sched_barrier(0);  // Start every load before any wait.

    Words input[kSharedTokens];
#pragma unroll
    for (uint32_t t = 0; t < kSharedTokens; ++t) {
      input[t] = Rounded ? paired<Int8>(inputs[t]) : __builtin_bit_cast(Words, inputs[t]);
    }
#pragma unroll
    for (uint32_t r = 0; r < kLaneRows; ++r) {
      Half2 pairs[4];
      if constexpr (Rounded) {
        format.decode(loaded[r].words, 0, 0, pairs);
      } else {
        __builtin_memcpy(pairs, &loaded[r], sizeof(Eight));
      }
#pragma unroll
      for (uint32_t t = 0; t < kSharedTokens; ++t) {
        float sum = Rounded ? 0 : sums[t][r];
#pragma unroll
        for (int p = 0; p < 4; ++p) {
          sum = __builtin_amdgcn_fdot2(pairs[p], as_halves(input[t][p]), sum, false);
        }
        sums[t][r] = Rounded ? __builtin_fmaf(sum, scale[r], sums[t][r]) : sum;
      }
    }
  }
}

// Publishes the teams' sums for the tile of tokens that starts at `first`, and
// returns how many it has. Every thread of the workgroup must come here.
__device__ __forceinline__ uint32_t multiply_shared(
    const _Float16* x, uint32_t first, const uint8_t* weights, const _Float16* scales,
    SharedShape shape, uint32_t row, uint32_t row_step, Teams teams) {
  const uint32_t tokens = min(shape.tokens - first, kSharedTokens);
  x += size_t{first} * shape.eights * 8;
  float sums[kSharedTokens][kLaneRows] = {};
  if (scales) {
    accumulate_shared<true>(x, tokens, weights, scales, shape, row, row_step, teams, sums);
  } else {
    accumulate_shared<false>(x, tokens, weights, scales, shape, row, row_step, teams, sums);
  }
#pragma unroll
  for (uint32_t t = 0; t < kSharedTokens; ++t) {
    if (t < tokens) publish(sums[t], teams.own().sums[t]);
  }
  __syncthreads();
  return tokens;
}

// SiLU of the gates times the values. The tile after the last takes the one row
// of `gate_weights` instead, and leaves its sigmoid in `gates`.
__device__ __forceinline__ void shared_up(_Float16* out, float* gates, const _Float16* x,
                                          const uint8_t* weights, const _Float16* scales,
                                          const uint8_t* gate_weights, SharedShape shape,
                                          uint32_t teams_along_n, Teams teams) {
  const uint32_t column = __builtin_amdgcn_readfirstlane(blockIdx.x / shape.token_tiles);
  const uint32_t first = (blockIdx.x - column * shape.token_tiles) * kSharedTokens;
  const uint32_t start = (column * shape.grid_y + blockIdx.y) * teams_along_n * kTeamRows;
  if (start > shape.rows) return;
  const bool is_gate = start == shape.rows;
  const uint32_t first_row = start + threadIdx.z * kTeamRows;
  const uint32_t row =
      row_in_halves(first_row, threadIdx.x / kLanesAlongK * kLaneRows, shape.rows);
  const uint32_t tokens =
      multiply_shared(x, first, is_gate ? gate_weights : weights, is_gate ? nullptr : scales,
                      shape, is_gate ? 0 : row, !is_gate, teams);

  const uint32_t t = threadIdx.x / (kTeamRows / 2), slot = threadIdx.x % (kTeamRows / 2);
  if (teams.index > 0 || t >= tokens) return;
  const float gate = teams.total(t, slot);
  if (!is_gate) {
    out[(first + t) * (shape.rows / 2) + first_row / 2 + slot] =
        gate * sigmoid(gate) * teams.total(t, slot + kTeamRows / 2);
  } else if (slot == 0 && threadIdx.z == 0) {
    gates[first + t] = sigmoid(gate);
  }
}

// The second product, times each token's gate.
__device__ __forceinline__ void shared_down(_Float16* out, const _Float16* x,
                                            const float* gates, const uint8_t* weights,
                                            const _Float16* scales, SharedShape shape,
                                            uint32_t first_row, Teams teams) {
  static_assert(kSharedTokens * kTeamRows <= kTeamLanes);
  const uint32_t first = blockIdx.x * kSharedTokens;
  const uint32_t tokens =
      multiply_shared(x, first, weights, scales, shape,
                      first_row + threadIdx.x / kLanesAlongK * kLaneRows, 1, teams);
  const uint32_t t = threadIdx.x / kTeamRows, slot = threadIdx.x % kTeamRows;
  if (teams.index > 0 || t >= tokens) return;
  out[size_t{first + t} * shape.rows + first_row + slot] =
      teams.total(t, slot) * gates[first + t];
}

}  // namespace vllm_gfx::quantized
