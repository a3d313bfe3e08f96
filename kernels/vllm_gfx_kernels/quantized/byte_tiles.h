// SPDX-License-Identifier: Apache-2.0
//
// Tiles of 16 tokens in 8-bit integers times 4-bit integers. A dot of bytes does
// twice the work of one of fp16. Each chunk of activations has its own scale.
#pragma once

#include "conversions.h"
#include "tiles.h"

namespace vllm_gfx::quantized {

using Word2 = uint32_t __attribute__((ext_vector_type(2)));

// Each chunk of 16-bit values as the nearest multiples of 1/127 of its largest.
// A thread takes eight, and stores the even ones and then the odd ones, as the
// low and the high nibbles of a word of weights are. A NaN reaches the scale.
__global__ void __launch_bounds__(kConversionThreads)
    gfx_to_bytes(Word2* __restrict__ out, float* __restrict__ scales,
                 const Words* __restrict__ x, uint32_t eights, uint32_t bfloat16) {
  const uint32_t index = blockIdx.x * kConversionThreads + threadIdx.x;
  if (index >= eights) return;  // The four lanes of a chunk leave together.
  const auto larger = [](uint32_t a, uint32_t b) { return a < b ? b : a; };
  const Words words = x[index];
  float values[8];
  uint32_t largest = 0;
#pragma unroll
  for (int v = 0; v < 8; ++v) {
    values[v] = widened(words[v / 2] >> v % 2 * 16, bfloat16);
    largest = larger(largest, __float_as_uint(values[v]) & 0x7fffffff);
  }
  largest = across_lanes<4>(largest, larger);
  // The least is 2^-100, so that the scale and its inverse are both normal.
  const float scale = __uint_as_float(larger(largest, 27 << 23)) * (1.0f / 127);
  const float inverse = __builtin_amdgcn_rcpf(scale);
  Word2 bytes = {};
#pragma unroll
  for (int v = 0; v < 8; ++v) {
    // The low bits of 1.5 * 2^23 + n are n, in two's complement.
    const float shifted = __builtin_fmaf(values[v], inverse, 12582912.0f);
    bytes[v % 2] |= (__float_as_uint(shifted) & 255) << v / 2 * 8;
  }
  out[index] = bytes;
  if (index % 4 == 0) scales[index / 4] = scale;
}

// As gfx_quantized_tiles. A lane takes one chunk of each of its rows in a step.
template <typename Format>
__global__ void __launch_bounds__(kTileThreads, 2) gfx_quantized_byte_tiles(
    uint16_t* __restrict__ out, const void* __restrict__ x,
    const uint8_t* __restrict__ weights, const uint16_t* __restrict__ scales,
    const uint8_t* __restrict__ zeros, const uint16_t* __restrict__ bias,
    const float* __restrict__ x_scales, Shape shape,
    const uint32_t* __restrict__ slots,
    const uint32_t* __restrict__ tile_experts,
    const uint32_t* __restrict__ used_slots, const float* __restrict__ factors,
    uint32_t experts, uint32_t choices, uint32_t choices_per_input) {
  constexpr uint32_t kPieces = kTileThreads / kTileTokens;  // Of eight bytes.
  struct Step {
    union {
      Word2 pieces[kPieces];
      Words halves[4][2];
    };
    float scales[4];
  };
  __shared__ Step staged[2][kTileTokens];
  __shared__ TileResult results[kTileTokens];

  const uint32_t first = blockIdx.x * kTileTokens;
  if (first >= *used_slots) return;
  const uint32_t expert = tile_experts[blockIdx.x];
  const bool is_held = expert < experts;
  const auto matrix = Matrix<Format>{weights, scales, zeros}.at(expert, shape);

  // Each thread fetches one piece of one token's activations in every step.
  const uint32_t token = threadIdx.x / kPieces;
  const uint32_t choice = slots[first + token];
  const bool is_real = choice < choices;
  const uint32_t input = is_real ? choice / choices_per_input : 0;
  if (threadIdx.x % kPieces == 0) {
    results[token] = {choice, 1.0f, is_real && factors ? factors[choice] : 1.0f};
  }

  const uint32_t row =
      min(blockIdx.y * kTileRows + threadIdx.x / 4 * kLaneRows, shape.rows - kLaneRows);
  const uint32_t row_pieces = shape.chunks * 4;

  float sums[kTileTokens][kLaneRows] = {};
#pragma nounroll
  for (uint32_t step = 0; is_held && step * 4 < shape.chunks; ++step) {
    // The compiler would keep what follows from these between steps, and spill.
    const uint32_t along = in_register(step * kPieces + threadIdx.x % kPieces);
    const uint32_t piece = along % kPieces, lane = along % 4;
    const uint32_t at = input * row_pieces + min(along, row_pieces - 1);
    const Word2 fetched = Base(x).load<Word2>(at);
    const float fetched_scale = Base(x_scales).load<float>(at / 4);
    const uint32_t chunk = min(step * 4 + lane, shape.chunks - 1);
    const Group<Format, false> group(matrix, shape, row, chunk);
    Words words[kLaneRows];
#pragma unroll
    for (size_t r = 0; r < kLaneRows; ++r) {
      words[r] = Base(matrix.weights + r * shape.chunks * 16)
                     .load<Words>(row * shape.chunks + chunk);
    }
    // With two buffers, one barrier also keeps a write from an earlier read.
    auto& activations = staged[step % 2];
    __builtin_amdgcn_sched_barrier(0);  // Start every load before any wait.
    activations[token].pieces[piece] = fetched;
    // Past the end of a row, a lane repeats its last weights, scaled to zero.
    if (piece % 4 == 0) {
      activations[token].scales[piece / 4] = along < row_pieces ? fetched_scale : 0;
    }
    __syncthreads();

    float scale[kLaneRows];
    uint32_t zero_pairs[2], bytes[kLaneRows][8];
    group.read(shape, scale, zero_pairs);
#pragma unroll
    for (uint32_t r = 0; r < kLaneRows; ++r) {
      // 128 more than the difference is not negative, so no byte borrows.
      const uint32_t zero = Format::kHasZeros ? zero_pairs[r / 2] >> r % 2 * 16 & 15 : 8;
      const uint32_t offset = __builtin_amdgcn_perm(0, 128 - zero, 0);
#pragma unroll
      for (int w = 0; w < 8; ++w) {
        bytes[r][w] = ((words[r][w / 2] >> w % 2 * 4 & 0x0f0f0f0f) + offset) ^ 0x80808080;
      }
    }
    __builtin_amdgcn_sched_barrier(0);

    Words next = activations[0].halves[lane][0];
#pragma unroll
    for (uint32_t t = 0; t < kTileTokens; ++t) {
      const float x_scale = activations[t].scales[lane];
      int dots[kLaneRows];
#pragma unroll
      for (uint32_t half = 0; half < 2; ++half) {
        const Words now = next;
        if (t + half < kTileTokens) next = activations[t + half].halves[lane][1 - half];
        // Left alone, the compiler reads every token first, and then spills.
        __builtin_amdgcn_sched_barrier(0);
#pragma unroll
        for (int w = 0; w < 4; ++w) {
#pragma unroll
          for (uint32_t r = 0; r < kLaneRows; ++r) {
            const uint32_t four = bytes[r][4 * half + w];
            dots[r] = half + w == 0 ? dot_of_bytes<true>(four, now[w], 0)
                                    : dot_of_bytes(four, now[w], dots[r]);
          }
        }
        __builtin_amdgcn_sched_barrier(0);
      }
#pragma unroll
      for (uint32_t r = 0; r < kLaneRows; ++r) {
        sums[t][r] = in_register(__builtin_fmaf(dots[r] * scale[r], x_scale, sums[t][r]));
      }
      __builtin_amdgcn_sched_barrier(0);
    }
  }
  store_tile(out, sums, results, bias, is_held, expert, choices, shape);
}

}  // namespace vllm_gfx::quantized
