// SPDX-License-Identifier: Apache-2.0
//
// The experts of a MoE for a few tokens. A choice is one token's choice of one
// expert. No grid depends on which experts they name, and an expert that this
// GPU does not hold gives zeros.
#pragma once

#include "few_tokens.h"
#include "shared_expert.h"

namespace vllm_gfx::quantized {

enum Activation : uint32_t { kNoActivation, kSilu, kSwigluOai };  // As in launch.py.

constexpr uint32_t kMaxChoices = 16;  // For a token of gfx_quantized_down.

struct Routing {
  uint32_t experts, mapped_experts, top_k, choices_per_input;

  // It is `experts` or more for one that is not here, as -1 also reads.
  __device__ uint32_t local(uint32_t expert, const uint32_t* expert_map) const {
    if (!expert_map) return expert;
    return expert < mapped_experts ? expert_map[expert] : experts;
  }
};

// gpt-oss's. It is at most 56, so its result is fp16 whatever the model's type.
__device__ __forceinline__ float swiglu_oai(float gate, float value) {
  constexpr float kLimit = 7, kAlpha = 1.702f;
  gate = gate > kLimit ? kLimit : gate;
  value = value > kLimit ? kLimit : value < -kLimit ? -kLimit : value;
  return gate * sigmoid(kAlpha * gate) * (value + 1);
}

// Each choice has one row of `out`: its product, or with an activation what
// that makes of the product. The grid is (choices, tiles of rows).
template <typename Format, bool WideGroups>
__global__ void __launch_bounds__(kMaxTeams* kTeamLanes) gfx_quantized_moe(
    uint16_t* __restrict__ out, const _Float16* __restrict__ x,
    const uint8_t* __restrict__ weights,
    const typename Format::Scale* __restrict__ scales,
    const uint8_t* __restrict__ zeros, const uint16_t* __restrict__ bias,
    const float* __restrict__ x_scales, Shape shape,
    const uint32_t* __restrict__ choices, const float* __restrict__ factors,
    const uint32_t* __restrict__ expert_map, Routing routing, Activation activation,
    SharedShape shared, _Float16* __restrict__ shared_out, float* __restrict__ gates,
    const uint8_t* __restrict__ shared_weights, const _Float16* __restrict__ shared_scales,
    const uint8_t* __restrict__ gate_weights) {
  const Teams teams{exchanges + threadIdx.z * shape.teams_along_k, threadIdx.y,
                    shape.teams_along_k};
  if (blockIdx.x < shared.grid_x) {
    return shared_up(shared_out, gates, x, shared_weights, shared_scales, gate_weights,
                     shared, shape.teams_along_n, teams);
  }
  const uint32_t choice = blockIdx.x - shared.grid_x;
  const uint32_t input = choice / routing.choices_per_input;
  const uint32_t expert = routing.local(choices[choice], expert_map);
  const uint32_t first = first_row_of_team(shape), halving = activation != kNoActivation;
  const uint32_t column = (first >> halving) + threadIdx.x;
  const bool stores = stores_a_row(shape) && threadIdx.x < kTeamRows >> halving;
  out += size_t{choice} * (shape.rows >> halving);
  if (expert >= routing.experts) {
    if (stores) out[column] = 0;
    return;
  }
  const float factor = factors ? factors[choice] : 1.0f;
  const float x_scale = x_scales ? x_scales[input] : 1.0f;
  const _Float16* const inputs[] = {x + size_t{input} * shape.chunks * kChunk};
  const uint32_t row =
      activation == kSilu
          ? row_in_halves(first, threadIdx.x / kLanesAlongK * kLaneRows, shape.rows)
          : first_row_of_lane(first, shape);
  float sums[1][kLaneRows] = {};
  accumulate<Format, WideGroups>(inputs,
                                 Matrix<Format>{weights, scales, zeros}.at(expert, shape),
                                 shape, row, teams.index, &teams.own(), sums);
  sync_wave();
  publish(sums[0], teams.own().sums[0]);
  __syncthreads();
  if (!stores) return;

  const auto product = [&](uint32_t slot, uint32_t row) {
    const float sum = teams.total(0, slot) * x_scale;
    return bias ? sum + widened(bias[expert * shape.rows + row], shape.bfloat16) : sum;
  };
  const uint32_t slot = threadIdx.x;
  if (activation == kSilu) {
    const float gate = product(slot, column);
    const float value = product(slot + kTeamRows / 2, column + shape.rows / 2);
    out[column] = narrowed(gate * sigmoid(gate) * value, shape.bfloat16);
  } else if (activation == kSwigluOai) {  // Its gates and values alternate.
    out[column] = narrowed(
        swiglu_oai(product(2 * slot, 2 * column), product(2 * slot + 1, 2 * column + 1)),
        false);
  } else {
    out[column] = narrowed(product(slot, column) * factor, shape.bfloat16);
  }
}

// Each token has one row of `out`: the sum of its choices' products, times their
// factors. The grid is (tokens, tiles of rows), and a workgroup is (the lanes of
// a team, teams along K or along N, the token's choices).
template <typename Format, bool WideGroups>
__global__ void __launch_bounds__(2 * kMaxChoices * kTeamLanes) gfx_quantized_down(
    uint16_t* __restrict__ out, const _Float16* __restrict__ x,
    const uint8_t* __restrict__ weights,
    const typename Format::Scale* __restrict__ scales,
    const uint8_t* __restrict__ zeros, const uint16_t* __restrict__ bias,
    const float* __restrict__ x_scales, Shape shape,
    const uint32_t* __restrict__ choices, const float* __restrict__ factors,
    const uint32_t* __restrict__ expert_map, Routing routing,
    SharedShape shared, _Float16* __restrict__ shared_out,
    const _Float16* __restrict__ shared_x, const float* __restrict__ gates,
    const uint8_t* __restrict__ shared_weights, const _Float16* __restrict__ shared_scales) {
  const uint32_t own_choice = __builtin_amdgcn_readfirstlane(threadIdx.z);
  uint32_t along_k, first;
  Teams teams;
  const auto find_place = [&](uint32_t team) {
    const uint32_t along_n = shape.teams_along_n > 1 ? team : 0;
    const uint32_t count = routing.top_k * shape.teams_along_k;
    along_k = team - along_n;
    first = (blockIdx.y * shape.teams_along_n + along_n) * kTeamRows;
    teams = {exchanges + (along_n ? count : 0), own_choice * shape.teams_along_k + along_k,
             count};
  };
  find_place(threadIdx.y);
  if (blockIdx.x < shared.grid_x) {
    return shared_down(shared_out, shared_x, gates, shared_weights, shared_scales, shared,
                       first, teams);
  }
  const uint32_t token = blockIdx.x - shared.grid_x;
  const uint32_t choice = token * routing.top_k + own_choice;
  const uint32_t expert = routing.local(choices[choice], expert_map);
  const bool is_held = expert < routing.experts;
  const float factor = is_held ? factors[choice] : 0.0f;
  const float x_scale = is_held && x_scales ? x_scales[choice] : 1.0f;
  float sums[1][kLaneRows] = {};
  if (is_held) {
    const _Float16* const inputs[] = {x + size_t{choice} * shape.chunks * kChunk};
    accumulate<Format, WideGroups>(inputs,
                                   Matrix<Format>{weights, scales, zeros}.at(expert, shape),
                                   shape, first_row_of_lane(first, shape), along_k,
                                   &teams.own(), sums);
  }
  find_place(in_register(threadIdx.y));  // Keeping it would make 8-bit formats spill.
#pragma unroll
  for (float& sum : sums[0]) sum *= x_scale * factor;
  // One of the lanes that have these rows adds their biases.
  if (bias && is_held && along_k == 0 && threadIdx.x % kLanesAlongK == 0) {
    bias += expert * shape.rows + first_row_of_lane(first, shape);
#pragma unroll
    for (uint32_t r = 0; r < kLaneRows; ++r) {
      sums[0][r] += factor * widened(bias[r], shape.bfloat16);
    }
  }
  sync_wave();
  publish(sums[0], teams.own().sums[0]);
  __syncthreads();
  if (teams.index == 0 && threadIdx.x < kTeamRows && first + threadIdx.x < shape.rows) {
    out[size_t{token} * shape.rows + first + threadIdx.x] =
        narrowed(teams.total(0, threadIdx.x), shape.bfloat16);
  }
}

}  // namespace vllm_gfx::quantized
