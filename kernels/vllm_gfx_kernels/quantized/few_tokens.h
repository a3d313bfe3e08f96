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
constexpr uint32_t kMaxTokensInTile = 4;

// The LDS that a team needs for each token.
union Exchange {
  Words activations[kTeamLanes];
  float sums[kMaxTokensInTile][kTeamRows];
};

// Each team's part of LDS. A launch gives it its size.
extern __shared__ Exchange exchanges[];

__device__ __forceinline__ uint32_t first_row_of_team(Shape shape) {
  return (blockIdx.y * shape.teams_along_n + threadIdx.z) * kTeamRows;
}

// A lane past the last row repeats it: the others need its activations.
__device__ __forceinline__ uint32_t first_row_of_lane(uint32_t first, Shape shape) {
  return min(first + threadIdx.x / kLanesAlongK * kLaneRows, shape.rows - kLaneRows);
}

// Whether this thread stores the row first_row_of_team(shape) + threadIdx.x.
__device__ __forceinline__ bool stores_a_row(Shape shape) {
  return threadIdx.y == 0 && threadIdx.x < kTeamRows &&
         first_row_of_team(shape) + threadIdx.x < shape.rows;
}

// Adds a team's share of K to `sums`, for each token and the lane's rows, which
// start at `row`. The team is number `team` along K.
template <typename Format, bool WideGroups, int Tokens>
__device__ __forceinline__ void accumulate(const _Float16* const (&x)[Tokens],
                                           Matrix<Format> matrix, Shape shape,
                                           uint32_t row, uint32_t team,
                                           Exchange* exchange,
                                           float (&sums)[Tokens][kLaneRows]) {
  constexpr uint32_t kLoads = Format::kBits / 4;  // For a chunk of one row.
  const uint32_t along_k = threadIdx.x % kLanesAlongK;
  const uint32_t along_n = threadIdx.x / kLanesAlongK;
  const Format format;

#pragma nounroll
  for (uint32_t chunk = team * kLanesAlongK + along_k; chunk < shape.chunks;
       chunk += shape.teams_along_k * kLanesAlongK) {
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
}

// Leaves the team's sum for each of its rows in LDS.
__device__ __forceinline__ void publish(const float (&sums)[kLaneRows],
                                        float (&slots)[kTeamRows]) {
  float* const own = slots + threadIdx.x / kLanesAlongK * kLaneRows;
  // All eight lanes have the same sum, and store it in the same place.
#pragma unroll
  for (uint32_t r = 0; r < kLaneRows; ++r) own[r] = sum_of_lanes<kLanesAlongK>(sums[r]);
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
  Exchange* const exchange =
      exchanges + (threadIdx.z * shape.teams_along_k + threadIdx.y) * Tokens;
  float sums[Tokens][kLaneRows] = {};
  accumulate<Format, WideGroups>(inputs, {weights, scales, zeros}, shape,
                                 first_row_of_lane(first_row_of_team(shape), shape),
                                 threadIdx.y, exchange, sums);
  sync_wave();
#pragma unroll
  for (int t = 0; t < Tokens; ++t) publish(sums[t], exchange->sums[t]);
  __syncthreads();
  if (!stores_a_row(shape)) return;
  float totals[Tokens] = {};
#pragma nounroll
  for (uint32_t team = 0; team < shape.teams_along_k; ++team) {
#pragma unroll
    for (int t = 0; t < Tokens; ++t) {
      totals[t] += exchange[team * Tokens].sums[t][threadIdx.x];
    }
  }
  const uint32_t row = first_row_of_team(shape) + threadIdx.x;
#pragma unroll
  for (uint32_t t = 0; t < Tokens; ++t) {
    if (first + t >= tokens) continue;
    float sum = totals[t];
    if (x_scales) sum *= x_scales[first + t];
    if (bias) sum += widened(bias[row], shape.bfloat16);
    out[size_t{first + t} * shape.rows + row] = narrowed(sum, shape.bfloat16);
  }
}

}  // namespace vllm_gfx::quantized
