// SPDX-License-Identifier: Apache-2.0
//
// One to four tokens times packed weights. Memory bounds this, so a matrix is
// spread over as many waves as pay, and nothing is rounded before the result.
#pragma once

#include "formats.h"

namespace vllm_gfx::quantized {

// In one step a lane takes a chunk of each of its rows. A team is 8 lanes
// along K by 4 along N, and so never spans two waves. A workgroup is
// (the lanes of a team, teams along K, teams along N).
constexpr uint32_t kLanesAlongK = 8;
constexpr uint32_t kTeamLanes = 32;
constexpr uint32_t kTeamRows = kTeamLanes / kLanesAlongK * kLaneRows;
constexpr uint32_t kMaxTeams = 16;

// The LDS that a team needs for each token.
union Exchange {
  Words activations[kTeamLanes];
  float sums[kTeamRows];
};

__device__ __forceinline__ uint32_t first_row_of_team(Shape shape) {
  return (blockIdx.y * shape.teams_along_n + threadIdx.z) * kTeamRows;
}

// Whether this thread stores the row first_row_of_team(shape) + threadIdx.x.
__device__ __forceinline__ bool stores_a_row(Shape shape) {
  return threadIdx.y == 0 && threadIdx.x < kTeamRows &&
         first_row_of_team(shape) + threadIdx.x < shape.rows;
}

// The workgroup's rows times each token. `finish(token, row, sum)` is called
// once for each. Every thread of the workgroup must come here.
template <typename Format, bool WideGroups, int Tokens, typename Finish>
__device__ __forceinline__ void multiply(const _Float16* const (&x)[Tokens],
                                         Matrix<Format> matrix, Shape shape,
                                         Finish finish) {
  constexpr uint32_t kLoads = Format::kBits / 4;  // For a chunk of one row.
  extern __shared__ Exchange exchanges[];
  Exchange* const exchange =
      exchanges + (threadIdx.z * shape.teams_along_k + threadIdx.y) * Tokens;
  const uint32_t along_k = threadIdx.x % kLanesAlongK;
  const uint32_t along_n = threadIdx.x / kLanesAlongK;
  // A lane past the last row repeats it: the others need its activations.
  const uint32_t row = min(first_row_of_team(shape) + along_n * kLaneRows,
                           shape.rows - kLaneRows);
  const Format format;

  float sums[Tokens][kLaneRows] = {};
#pragma nounroll
  for (uint32_t chunk = threadIdx.y * kLanesAlongK + along_k;
       chunk < shape.chunks; chunk += shape.teams_along_k * kLanesAlongK) {
    // The four lanes that share a chunk fetch a quarter of its activations
    // each. They leave this loop together.
    Half8 quarters[Tokens];
#pragma unroll
    for (int t = 0; t < Tokens; ++t) {
      quarters[t] = Base(x[t]).load<Half8>(chunk * 4 + along_n);
    }
    const Group<Format, WideGroups> group(matrix, shape, row, chunk);
    uint32_t words[kLaneRows][4 * kLoads];
#pragma unroll
    for (size_t r = 0; r < kLaneRows; ++r) {
#pragma unroll
      for (size_t load = 0; load < kLoads; ++load) {
        const Words loaded =
            Base(matrix.weights + (r * shape.chunks * kLoads + load) * 16)
                .load<Words>((row * shape.chunks + chunk) * kLoads);
        __builtin_memcpy(&words[r][4 * load], &loaded, sizeof(loaded));
      }
    }
    __builtin_amdgcn_sched_barrier(0);  // Start every load before any wait.

    sync_wave();
#pragma unroll
    for (int t = 0; t < Tokens; ++t) {
      exchange[t].activations[threadIdx.x] = paired<Format>(quarters[t]);
    }
    sync_wave();

    float scales[kLaneRows];
    uint32_t zeros[2];
    group.read(shape, scales, zeros);

    float unscaled[Tokens][kLaneRows] = {};
#pragma unroll
    for (uint32_t quarter = 0; quarter < 4; ++quarter) {
      Half2 pairs[kLaneRows][4];
#pragma unroll
      for (uint32_t r = 0; r < kLaneRows; ++r) {
        format.decode(&words[r][quarter * kLoads], zeros[r / 2], r % 2, pairs[r]);
        // This leaves no subnormal, which not every chip's dot keeps.
        if constexpr (Format::kUnit != 1) {
#pragma unroll
          for (Half2& pair : pairs[r]) pair *= _Float16(Format::kUnit);
        }
      }
#pragma unroll
      for (int t = 0; t < Tokens; ++t) {
        const Words activations =
            exchange[t].activations[quarter * kLanesAlongK + along_k];
#pragma unroll
        for (int p = 0; p < 4; ++p) {
#pragma unroll
          for (uint32_t r = 0; r < kLaneRows; ++r) {
            unscaled[t][r] = __builtin_amdgcn_fdot2(
                pairs[r][p], as_halves(activations[p]), unscaled[t][r], false);
          }
        }
      }
      if (Tokens > 2) __builtin_amdgcn_sched_barrier(0);  // To save registers.
    }
#pragma unroll
    for (int t = 0; t < Tokens; ++t) {
#pragma unroll
      for (uint32_t r = 0; r < kLaneRows; ++r) {
        sums[t][r] = __builtin_fmaf(unscaled[t][r], scales[r], sums[t][r]);
      }
    }
  }

  sync_wave();
#pragma unroll
  for (int t = 0; t < Tokens; ++t) {
#pragma unroll
    for (uint32_t r = 0; r < kLaneRows; ++r) {
      // All eight lanes have the same sum, and store it in the same place.
      exchange[t].sums[along_n * kLaneRows + r] =
          sum_of_lanes<kLanesAlongK>(sums[t][r]);
    }
  }
  __syncthreads();
  if (!stores_a_row(shape)) return;
  float totals[Tokens] = {};
#pragma nounroll
  for (uint32_t team = 0; team < shape.teams_along_k; ++team) {
#pragma unroll
    for (int t = 0; t < Tokens; ++t) {
      totals[t] += exchange[team * Tokens + t].sums[threadIdx.x];
    }
  }
#pragma unroll
  for (int t = 0; t < Tokens; ++t) {
    finish(t, first_row_of_team(shape) + threadIdx.x, totals[t]);
  }
}

// out = x @ matrix.T + bias. The grid is (tiles of tokens, tiles of rows), so
// that workgroups which read the same weights start together.
template <typename Format, bool WideGroups, int Tokens>
__global__ void __launch_bounds__(kMaxTeams* kTeamLanes) gfx_quantized_dense(
    uint16_t* __restrict__ out, const _Float16* __restrict__ x,
    const uint8_t* __restrict__ weights,
    const typename Format::Scale* __restrict__ scales,
    const uint8_t* __restrict__ zeros, const uint16_t* __restrict__ bias,
    const float* __restrict__ x_scales, Shape shape, uint32_t tokens) {
  const uint32_t first = blockIdx.x * Tokens;
  const _Float16* inputs[Tokens];
#pragma unroll
  for (uint32_t t = 0; t < Tokens; ++t) {
    inputs[t] = x + size_t{min(first + t, tokens - 1)} * shape.chunks * kChunk;
  }
  multiply<Format, WideGroups>(
      inputs, {weights, scales, zeros}, shape,
      [&](uint32_t t, uint32_t row, float sum) {
        if (first + t >= tokens) return;
        if (x_scales) sum *= x_scales[first + t];
        if (bias) sum += widened(bias[row], shape.bfloat16);
        out[size_t{first + t} * shape.rows + row] = narrowed(sum, shape.bfloat16);
      });
}

// A choice is one token's choice of one expert, and has one row of `out`. The
// grid is (choices, tiles of rows), whichever experts they name. An expert
// that this GPU does not hold gives zeros.
template <typename Format, bool WideGroups>
__global__ void __launch_bounds__(kMaxTeams* kTeamLanes) gfx_quantized_moe(
    uint16_t* __restrict__ out, const _Float16* __restrict__ x,
    const uint8_t* __restrict__ weights,
    const typename Format::Scale* __restrict__ scales,
    const uint8_t* __restrict__ zeros, const uint16_t* __restrict__ bias,
    const float* __restrict__ x_scales, Shape shape,
    const uint32_t* __restrict__ choices, const float* __restrict__ factors,
    const uint32_t* __restrict__ expert_map, uint32_t experts,
    uint32_t mapped_experts, uint32_t choices_per_input) {
  const uint32_t choice = blockIdx.x, input = choice / choices_per_input;
  uint32_t expert = choices[choice];  // -1 reads as too large.
  if (expert_map) {
    expert = expert < mapped_experts ? expert_map[expert] : experts;
  }
  out += size_t{choice} * shape.rows;
  if (expert >= experts) {
    if (stores_a_row(shape)) out[first_row_of_team(shape) + threadIdx.x] = 0;
    return;
  }
  const float factor = factors ? factors[choice] : 1.0f;
  const float x_scale = x_scales ? x_scales[input] : 1.0f;
  const _Float16* const inputs[] = {x + size_t{input} * shape.chunks * kChunk};
  multiply<Format, WideGroups>(
      inputs, Matrix<Format>{weights, scales, zeros}.at(expert, shape), shape,
      [&](uint32_t, uint32_t row, float sum) {
        sum *= x_scale;
        if (bias) sum += widened(bias[expert * shape.rows + row], shape.bfloat16);
        out[row] = narrowed(sum * factor, shape.bfloat16);
      });
}

}  // namespace vllm_gfx::quantized
