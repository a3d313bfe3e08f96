// SPDX-License-Identifier: Apache-2.0
//
// A decoder for each kind of scale. It holds a row's records for one step. A
// weight is its code times the scale of its span, plus that span's offset.
#pragma once

#include <tuple>

#include "codes.h"

namespace vllm_gfx::quantized {

constexpr uint32_t kStep = 128;  // The columns that a lane loads at once.

template <uint32_t Bytes>
struct Record {
  static constexpr uint32_t kBytes = Bytes;
  uint32_t words[(Bytes + 3) / 4];

  __device__ void load(Base base, uint32_t byte) {
    using Loaded = std::tuple_element_t<__builtin_ctz(Bytes),
                                        std::tuple<uint8_t, uint16_t, uint32_t, Word2, Words>>;
    const Loaded loaded = base.at<Loaded>(byte);
    if constexpr (Bytes <= 4) words[0] = loaded;
    else __builtin_memcpy(words, &loaded, Bytes);
  }

  template <uint32_t Bits>
  __device__ uint32_t field(uint32_t index) const {
    return words[index * Bits / 32] >> index * Bits % 32 & ~0u >> (32 - Bits);
  }

  __device__ float half(uint32_t index) const { return as_halves(words[index / 2])[index % 2]; }
};

template <>
struct Record<0> {
  static constexpr uint32_t kBytes = 0;
  __device__ void load(Base, uint32_t) {}
};

template <uint32_t Span, uint32_t ScaleBytes, uint32_t MinorBytes = 0, uint32_t ScaleSteps = 1>
struct Scales {
  static constexpr uint32_t kSpan = Span;
  static constexpr uint32_t kScaleSteps = ScaleSteps;  // That one record of scales serves.
  static constexpr bool kHasOffset = false;
  static constexpr bool kIsShort = true;  // A span's scale has at most 22 significant bits.
  Record<ScaleBytes> scales;
  Record<MinorBytes> minors;

  // What `halves` subtracts from a code. The offset is then not added.
  __device__ uint32_t zero(uint32_t) const { return 0; }
};

// In fp16 or in bfloat16.
template <uint32_t Span, uint32_t MinorBytes = 0>
struct Scales16 : Scales<Span, 2 * kStep / Span, MinorBytes> {
  __device__ float scale(uint32_t span, bool bfloat16) const {
    return widened(this->scales.template field<16>(span), bfloat16);
  }
};

template <uint32_t Span>
struct WithZeros : Scales16<Span, (kStep / Span + 1) / 2> {
  static constexpr bool kHasOffset = true;
  __device__ uint32_t zero(uint32_t span) const { return this->minors.template field<4>(span); }
  __device__ float offset(uint32_t span, float scale) const { return -scale * zero(span); }
};

template <uint32_t Span>
struct Scales32 : Scales<Span, 4 * kStep / Span> {
  static constexpr bool kIsShort = false;
  __device__ float scale(uint32_t span, bool) const {
    return __uint_as_float(this->scales.words[span]);
  }
};

struct PowersOfTwo : Scales<32, 4> {
  __device__ float scale(uint32_t span, bool) const {
    return __uint_as_float(scales.field<8>(span) << 23);
  }
};

// A float32 for the row, times E4M3 for the span.
struct Scales8 : Scales<16, 4, 8> {
  static constexpr bool kIsShort = false;
  __device__ float scale(uint32_t span, bool) const {
    const Half2 pair = E4M3::pair(minors.words[span / 4] << (span % 2 ? 0 : 8));
    return __uint_as_float(scales.words[0]) * pair[span / 2 % 2];
  }
};

// Codes are less Centre.
template <int Centre>
struct WithOffsets : Scales<32, 16> {
  static constexpr bool kHasOffset = true;
  __device__ float scale(uint32_t span, bool) const { return scales.half(2 * span); }

  __device__ float offset(uint32_t span, float scale) const {
    return Centre ? __builtin_fmaf(Centre, scale, scales.half(2 * span + 1)) : scales.half(2 * span + 1);
  }
};

// An fp16 for 256 weights, times a signed byte for the span.
template <uint32_t Span>
struct TwoLevels : Scales<Span, 2, kStep / Span, 2> {
  __device__ float scale(uint32_t span, bool) const {
    return this->scales.half(0) * int8_t(this->minors.template field<8>(span));
  }
};

// The same with a second pair, for the span's least value. Codes are less Centre.
template <int Centre>
struct TwoLevelsWithLeast : Scales<32, 4, 8, 2> {
  static constexpr bool kHasOffset = true;

  __device__ float scale(uint32_t span, bool) const {
    return scales.half(0) * minors.field<8>(2 * span);
  }

  __device__ float offset(uint32_t span, float scale) const {
    const float least = -scales.half(1) * minors.field<8>(2 * span + 1);
    return Centre ? __builtin_fmaf(Centre, scale, least) : least;
  }
};

}  // namespace vllm_gfx::quantized
