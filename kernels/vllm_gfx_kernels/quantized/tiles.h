// SPDX-License-Identifier: Apache-2.0
//
// Tiles of 16 tokens times packed weights. Arithmetic bounds this, so each
// weight is decoded and scaled once, to fp16, and then serves all 16.
#pragma once

#include "formats.h"

namespace vllm_gfx::quantized {

// The lanes of a quad have the same rows, and read 64 bytes of each in a step.
constexpr uint32_t kTileTokens = 16;
constexpr uint32_t kTileThreads = 256;
constexpr uint32_t kTileRows = kTileThreads / 4 * kLaneRows;

// Lane r of a quad gets the sum of all four lanes' values[r].
__device__ __forceinline__ float own_sum_in_quad(const float (&values)[4], uint32_t lane) {
  const bool odd = lane & 1, high = lane & 2;
  const float low_pair = (odd ? values[1] : values[0]) +
                         from_other_lane<0xb1>(odd ? values[0] : values[1]);
  const float high_pair = (odd ? values[3] : values[2]) +
                          from_other_lane<0xb1>(odd ? values[2] : values[3]);
  return (high ? high_pair : low_pair) +
         from_other_lane<0x4e>(high ? low_pair : high_pair);
}

// fp16 would lose small weights. So a lane multiplies each row by a power of
// two, which keeps the largest scale that it has met between 2^5 and 2^8.
class Units {
  using Sums = float[kTileTokens][kLaneRows];
  static constexpr int kBias = 127, kWanted = kBias + 5;
  static constexpr float kMost = 256;  // Times 128, it still fits.
  uint32_t exponents = 0xfdfdfdfd;     // Those of the powers, a byte for each row.

  __device__ int exponent(uint32_t row) const { return exponents >> 8 * row & 255; }

  __device__ static float power(int exponent) { return __int_as_float(exponent << 23); }

  __device__ static void multiply(Sums& sums, uint32_t row, float factor) {
#pragma unroll
    for (auto& token : sums) token[row] *= factor;
  }

 public:
  // A row's scale in the unit of its sums, which changes if it must.
  __device__ _Float16 fitted(float scale, uint32_t row, Sums& sums) {
    float result = scale * power(exponent(row));
    if (__builtin_fabsf(result) > kMost) {
      const int wanted = kBias + kWanted - (__float_as_uint(scale) >> 23 & 255);
      const int fall = exponent(row) - wanted;
      multiply(sums, row, fall < kBias ? power(kBias - fall) : 0);
      exponents -= fall << 8 * row;
      result = scale * power(wanted);
    }
    return result;
  }

  __device__ void restore(Sums& sums) const {
#pragma unroll
    for (uint32_t r = 0; r < kLaneRows; ++r) multiply(sums, r, power(2 * kBias - exponent(r)));
  }
};

// Where a token of a tile goes, and what multiplies it before and after the bias.
struct TileResult {
  uint32_t choice;
  float x_scale, factor;
};

// Each thread stores one row. Every thread of the workgroup must come here.
__device__ __forceinline__ void store_tile(
    uint16_t* out, const float (&sums)[kTileTokens][kLaneRows],
    const TileResult (&results)[kTileTokens], const uint16_t* bias, bool is_held,
    uint32_t expert, uint32_t choices, Shape shape) {
  __syncthreads();
  // Keeping these from before the loop would make it spill.
  const uint32_t thread = in_register(threadIdx.x);
  const uint32_t own_row = blockIdx.y * kTileRows + thread;
  const bool stores = own_row < shape.rows;
  const float added = bias && is_held && stores
          ? widened(bias[expert * shape.rows + own_row], shape.bfloat16)
          : 0.0f;
#pragma unroll
  for (uint32_t t = 0; t < kTileTokens; ++t) {
    const float sum = own_sum_in_quad(sums[t], thread % 4);
    const auto result = results[t];
    if (stores && result.choice < choices) {
      out[size_t{result.choice} * shape.rows + own_row] = narrowed(
          (sum * result.x_scale + added) * result.factor, shape.bfloat16);
    }
  }
}

// The grid is (tiles of tokens, tiles of rows). With `slots`, a tile holds the
// choices that it lists there, all of one expert; the rest is padding. Without,
// it holds the next 16 tokens.
template <typename Format>
__global__ void __launch_bounds__(kTileThreads, 2) gfx_quantized_tiles(
    uint16_t* __restrict__ out, const _Float16* __restrict__ x,
    const uint8_t* __restrict__ weights,
    const typename Format::Scale* __restrict__ scales,
    const uint8_t* __restrict__ zeros, const uint16_t* __restrict__ bias,
    const float* __restrict__ x_scales, Shape shape,
    const uint32_t* __restrict__ slots,
    const uint32_t* __restrict__ tile_experts,
    const uint32_t* __restrict__ used_slots, const float* __restrict__ factors,
    uint32_t experts, uint32_t choices, uint32_t choices_per_input) {
  constexpr uint32_t kEights = 16 / Format::kBits;  // In a lane's 16 bytes.
  constexpr uint32_t kPieces = 4 * kEights;  // Of activations, for one token.
  __shared__ Words staged[2][kTileTokens][kEights][4];
  __shared__ TileResult results[kTileTokens];

  const uint32_t first = blockIdx.x * kTileTokens;
  if (slots && first >= *used_slots) return;
  const uint32_t expert = slots ? tile_experts[blockIdx.x] : 0;
  const bool is_held = expert < experts;
  const auto matrix = Matrix<Format>{weights, scales, zeros}.at(expert, shape);

  // Each thread fetches one piece of one token's activations in every step.
  const uint32_t token = threadIdx.x / kPieces, piece = threadIdx.x % kPieces;
  const bool fetches = kTileTokens * kPieces == kTileThreads || token < kTileTokens;
  const uint32_t slot = first + token % kTileTokens;
  const uint32_t choice = slots ? slots[slot] : slot;
  const bool is_real = fetches && choice < choices;
  const uint32_t input = is_real ? choice / choices_per_input : 0;
  if (fetches && piece == 0) {
    results[token] = {choice, is_real && x_scales ? x_scales[input] : 1.0f,
                      is_real && factors ? factors[choice] : 1.0f};
  }

  const uint32_t lane = threadIdx.x % 4;
  const uint32_t own_row = blockIdx.y * kTileRows + threadIdx.x;
  const uint32_t row = min(own_row - lane, shape.rows - kLaneRows);
  const uint32_t row_loads = shape.chunks * (Format::kBits / 4);
  const uint32_t row_pieces = shape.chunks * 4;
  const Format format;

  float sums[kTileTokens][kLaneRows] = {};
  // An integer times a scale in fp16 is exact even where it is subnormal.
  const bool has_wide_scales = sizeof(typename Format::Scale) != 2 || shape.bfloat16;
  Units units;
#pragma nounroll
  for (uint32_t step = 0; is_held && step * 4 < row_loads; ++step) {
    // Padding repeats the first token, whose result is then not stored.
    const Half8 fetched = Base(x).load<Half8>(
        input * row_pieces + min(step * kPieces + piece, row_pieces - 1));
    const uint32_t load = min(step * 4 + lane, row_loads - 1);
    const Group<Format, false> group(matrix, shape, row, load * kEights / 4);
    uint32_t words[kLaneRows][4];
#pragma unroll
    for (size_t r = 0; r < kLaneRows; ++r) {
      const Words loaded = Base(matrix.weights + r * row_loads * 16)
                               .load<Words>(row * row_loads + load);
      __builtin_memcpy(words[r], &loaded, sizeof(loaded));
    }
    // With two buffers, one barrier also keeps a write from an earlier read.
    auto& activations = staged[step % 2];
    __builtin_amdgcn_sched_barrier(0);  // Start every load before any wait.
    if (fetches) {
      activations[token][piece % kEights][piece / kEights] = paired<Format>(fetched);
    }
    __syncthreads();

    const uint32_t zero_pairs[] = {group.template zero_pair<0>(),
                                   group.template zero_pair<2>()};
    _Float16 scale[kLaneRows];
#pragma unroll
    for (uint32_t r = 0; r < kLaneRows; ++r) scale[r] = as_halves(group.scale_bits[r]).x;
    if (has_wide_scales) {
#pragma unroll
      for (uint32_t r = 0; r < kLaneRows; ++r) {
        const float own = Format::scale(group.scale_bits[r], true) * Format::kUnit;
        scale[r] = units.fitted(own, r, sums);
      }
    }
    // Past the end of a row, a lane repeats its last weights, scaled to zero.
    if (step * 4 + 3 >= row_loads) {
#pragma unroll
      for (_Float16& each : scale) each = step * 4 + lane < row_loads ? each : 0;
      __builtin_amdgcn_sched_barrier(0);
    }
#pragma unroll
    for (uint32_t eight = 0; eight < kEights; ++eight) {
      Words next = activations[0][eight][lane];
      Half2 pairs[kLaneRows][4];
#pragma unroll
      for (uint32_t r = 0; r < kLaneRows; ++r) {
        format.decode(&words[r][eight * 4 / kEights], zero_pairs[r / 2], r % 2, pairs[r]);
#pragma unroll
        for (Half2& pair : pairs[r]) pair *= scale[r];
      }
#pragma unroll
      for (uint32_t t = 0; t < kTileTokens; ++t) {
        const Words now = next;
        if (t + 1 < kTileTokens) next = activations[t + 1][eight][lane];
        // Left alone, the compiler reads every token first, and then spills.
        __builtin_amdgcn_sched_barrier(0);
#pragma unroll
        for (int p = 0; p < 4; ++p) {
#pragma unroll
          for (uint32_t r = 0; r < kLaneRows; ++r) {
            sums[t][r] = __builtin_amdgcn_fdot2(pairs[r][p], as_halves(now[p]),
                                                sums[t][r], false);
          }
        }
        __builtin_amdgcn_sched_barrier(0);
      }
    }
  }
  if (has_wide_scales) units.restore(sums);
  store_tile(out, sums, results, bias, is_held, expert, choices, shape);
}

}  // namespace vllm_gfx::quantized
