// SPDX-License-Identifier: Apache-2.0
//
// A lane owns a row of the matrix. It loads a step of it, and decodes that in
// parts which fill 32 registers.
#pragma once

#include "formats.h"

namespace vllm_gfx::quantized {

constexpr uint32_t kTileRows = 16, kChunk = 32, kChunksInStep = kStep / kChunk;

struct Matrix {
  const uint8_t *weights, *scales, *minors;
  uint32_t rows, chunks;                  // Plain rows are `chunks` eights apart.
  uint32_t scale_records, minor_records;  // In a row. A lone one serves every step.
  uint32_t scale_rows;                    // In a tile. A lone one serves every row.
  uint32_t bfloat16;                      // The type of 16-bit scales.
  uint32_t weight_bytes, scale_bytes, minor_bytes;  // Of each expert.

  __device__ Matrix of(size_t expert) const {
    Matrix own = *this;
    own.weights += expert * weight_bytes;
    own.scales += expert * scale_bytes;
    own.minors += expert * minor_bytes;
    return own;
  }

  __device__ uint32_t steps() const { return (chunks + kChunksInStep - 1) / kChunksInStep; }
};

// Where a row starts in each of a matrix's tensors.
template <typename Format>
struct Row {
  static constexpr uint32_t kRest = 4 * (Format::Codes::kBits - 4);  // Of a chunk's bytes.
  static constexpr uint32_t kChunkBytes = kTileRows * (16 + kRest);
  static constexpr uint32_t kScaleBytes = decltype(Format::Scales::scales)::kBytes;
  static constexpr uint32_t kMinorBytes = decltype(Format::Scales::minors)::kBytes;
  uint32_t first, rest, scales, minors;

  Row() = default;
  __device__ Row(const Matrix& matrix, uint32_t row) {
    const uint32_t tile = row / kTileRows, place = row % kTileRows;
    const uint32_t start = tile * (matrix.chunks * kChunkBytes);
    first = start + place * 16, rest = start + kTileRows * 16 + place * kRest;
    scales = (tile * (matrix.scale_records * matrix.scale_rows) + (place & (matrix.scale_rows - 1))) *
             kScaleBytes;
    minors = (tile * (matrix.minor_records * kTileRows) + place) * kMinorBytes;
  }
};

template <typename Format>
struct Step : Format::Scales {
  using Own = Row<Format>;
  static constexpr uint32_t kBits = Format::Codes::kBits;
  Record<16> firsts[kChunksInStep];
  Record<Own::kRest> rests[kChunksInStep];

  // Past the end of its row a lane repeats the last chunk, which zeros multiply.
  // An offset that is pinned stays in 32 bits, which the load itself then adds.
  __device__ Step(const Matrix& matrix, Own& row, uint32_t step) {
    row.first = pinned(row.first), row.scales = pinned(row.scales);
    if constexpr (Own::kRest) row.rest = pinned(row.rest);
    if constexpr (Own::kMinorBytes) row.minors = pinned(row.minors);
    const uint32_t scale = min(step / this->kScaleSteps, matrix.scale_records - 1);
    const uint32_t minor = min(step, matrix.minor_records - 1);
    this->scales.load(Base(matrix.scales + scale * matrix.scale_rows * Own::kScaleBytes), row.scales);
    this->minors.load(Base(matrix.minors + minor * kTileRows * Own::kMinorBytes), row.minors);
#pragma unroll
    for (uint32_t c = 0; c < kChunksInStep; ++c) {
      const Base chunk(matrix.weights +
                       min(step * kChunksInStep + c, matrix.chunks - 1) * Own::kChunkBytes);
      firsts[c].load(chunk, row.first);
      rests[c].load(chunk, row.rest);
    }
  }

  __device__ Eight eight(uint32_t index) const {
    const uint32_t c = index / 4, e = index % 4;
    const uint32_t* const words = firsts[c].words;
    if constexpr (kBits == 4) {
      return {words[e], 0};
    } else if constexpr (kBits == 8) {
      const uint32_t* const pair = (e < 2 ? words : rests[c].words) + e % 2 * 2;
      return {pair[0], pair[1]};
    } else {
      constexpr uint32_t kInByte = 2 * (kBits - 4);
      return {words[e], rests[c].words[e * kInByte / 8] >> e * kInByte % 8};
    }
  }
};

// Decoded weights, in bytes or in fp16. Where two lanes share a row, each has
// every second eight, and `is_second` tells which.
template <typename Format, bool Rounded, uint32_t Sharers = 1>
struct Part {
  using Scales = Format::Scales;
  static constexpr uint32_t kColumns = Rounded ? kStep : kStep / 2, kInStep = kStep / kColumns;
  static constexpr uint32_t kSpan = Scales::kSpan < kColumns ? Scales::kSpan : kColumns;
  static constexpr uint32_t kSpans = kColumns / kSpan, kWordsInEight = Rounded ? 2 : 4;
  static constexpr uint32_t kGroups = kStep / kGroupOf<Format, Rounded>;  // Of activations.
  static constexpr bool kHasOffset = Rounded && Scales::kHasOffset;

  uint32_t first_column;  // In the step.
  uint32_t words[32 / Sharers];
  float scales[kSpans], offsets[kSpans];

  __device__ Part(const typename Format::Codes& codes, const Step<Format>& step,
                  uint32_t number, bool bfloat16, bool is_second = false)
      : first_column(number * kColumns) {
#pragma unroll
    for (uint32_t s = 0; s < kSpans; ++s) {
      const uint32_t span = (first_column + s * kSpan) / Scales::kSpan;
      scales[s] = step.scale(span, bfloat16);
      if constexpr (kHasOffset) offsets[s] = step.offset(span, scales[s]);
      if constexpr (Rounded) scales[s] *= codes.kByteUnit;
    }
#pragma unroll
    for (uint32_t e = 0; e < kColumns / 8; e += Sharers) {
      const uint32_t index = first_column / 8 + e;
      const Eight one = step.eight(index), other = step.eight(index + Sharers - 1);
      const Eight own{is_second ? other.first : one.first, is_second ? other.second : one.second};
      uint32_t* const decoded = words + e / Sharers * kWordsInEight;
      if constexpr (Rounded) {
        const Word2 bytes = codes.bytes(own);
        decoded[0] = bytes.x, decoded[1] = bytes.y;
      } else {
        Pairs pairs;
        codes.halves(own, step.zero(index * 8 / Scales::kSpan), pairs);
#pragma unroll
        for (int p = 0; p < 4; ++p) decoded[p] = __builtin_bit_cast(uint32_t, pairs[p]);
      }
    }
  }

  // `sum` plus the product with those of a step's activations that share a scale.
  template <typename Sum, typename Activations>
  __device__ __forceinline__ Sum added_to(Sum sum, const Activations& x, uint32_t group) const {
    constexpr uint32_t kInGroup = kSpans / kGroups;
    Sum scaled;
#pragma unroll
    for (uint32_t i = 0; i < kInGroup; ++i) {
      const uint32_t s = group * kInGroup + i;
      const auto product = x.template times<kSpan>(words + s * kSpan / 8 / Sharers * kWordsInEight,
                                                   first_column + s * kSpan);
      scaled = i ? product * scales[s] + scaled : product * scales[s];
    }
    sum = scaled * x.number(2 * group) + sum;
    if constexpr (kHasOffset) sum = offsets[group] * x.number(2 * group + 1) + sum;
    return sum;
  }

  template <typename Activations>
  __device__ __forceinline__ float added_to(float sum, const Activations& x) const {
#pragma unroll
    for (uint32_t group = 0; group < kGroups; ++group) sum = added_to(sum, x, group);
    return sum;
  }
};

}  // namespace vllm_gfx::quantized
