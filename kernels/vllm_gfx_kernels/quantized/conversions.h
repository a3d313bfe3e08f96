// SPDX-License-Identifier: Apache-2.0
//
// Activations into fp16, and whole matrices into 16 bits.
#pragma once

#include "formats.h"

namespace vllm_gfx::quantized {

constexpr uint32_t kConversionThreads = 256;

// A row of bfloat16 as fp16 times a power of two, which puts its largest value
// just below 2^15. That is exact down to 2^-31 of it. The grid is (rows).
__global__ void __launch_bounds__(kConversionThreads)
    gfx_to_float16(Half8* __restrict__ out, float* __restrict__ scales,
                   const Words* __restrict__ x, uint32_t pieces) {
  constexpr uint32_t kBias = 127, kWanted = kBias + 14;
  __shared__ uint32_t largest_of[kConversionThreads / 16];
  const auto larger = [](uint32_t a, uint32_t b) { return a < b ? b : a; };
  const size_t start = size_t{blockIdx.x} * pieces;

  uint32_t exponent = kWanted - kBias + 1;  // So that both factors are normal.
  for (uint32_t i = threadIdx.x; i < pieces; i += kConversionThreads) {
    const Words words = x[start + i];
#pragma unroll
    for (int w = 0; w < 4; ++w) {
      exponent = larger(exponent, larger(words[w] >> 7 & 255, words[w] >> 23 & 255));
    }
  }
  exponent = across_lanes<16>(exponent, larger);
  if (threadIdx.x % 16 == 0) largest_of[threadIdx.x / 16] = exponent;
  __syncthreads();
  exponent = across_lanes<16>(largest_of[threadIdx.x % 16], larger);

  if (threadIdx.x == 0) {
    scales[blockIdx.x] = __uint_as_float((kBias + exponent - kWanted) << 23);
  }
  const float factor = __uint_as_float((kBias + kWanted - exponent) << 23);
  for (uint32_t i = threadIdx.x; i < pieces; i += kConversionThreads) {
    const Words words = x[start + i];
    Half8 values;
#pragma unroll
    for (int v = 0; v < 8; ++v) {
      values[v] = widened(words[v / 2] >> v % 2 * 16, true) * factor;
    }
    out[start + i] = values;
  }
}

// The matrix in 16 bits, each value rounded once. A thread takes eight weights,
// and the grid is (rows, tiles of eights).
template <typename Format>
__global__ void __launch_bounds__(kConversionThreads) gfx_dequantize(
    Words* __restrict__ out, const uint32_t* __restrict__ weights,
    const typename Format::Scale* __restrict__ scales,
    const uint8_t* __restrict__ zeros, Shape shape, uint32_t eights,
    uint32_t eights_per_group) {
  constexpr uint32_t kWords = Format::kBits / 4;
  const size_t row = blockIdx.x;
  const uint32_t column = blockIdx.y * kConversionThreads + threadIdx.x;
  if (column >= eights) return;
  const uint32_t group = column / eights_per_group;
  const size_t index = row * eights + column;
  const float scale = Format::scale(
      scales[(row >> shape.row_shift) * shape.groups + group], shape.bfloat16);
  const uint32_t zero =
      Format::kHasZeros ? zeros[row / 2 * shape.groups + group] >> row % 2 * 4 : 0;
  Half2 pairs[4];
  Format().decode(weights + index * kWords, zero, 0, pairs);
  uint16_t values[8];
#pragma unroll
  for (int v = 0; v < 8; ++v) {
    values[Format::kOrder[v]] =
        narrowed(float(pairs[v / 2][v % 2]) * Format::kUnit * scale, shape.bfloat16);
  }
  out[index] = __builtin_bit_cast(Words, values);
}

}  // namespace vllm_gfx::quantized
