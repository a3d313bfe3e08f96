// SPDX-License-Identifier: Apache-2.0
//
// Every format, as a kind of code and a kind of scale.
#pragma once

#include "scales.h"

namespace vllm_gfx::quantized {

// The activations that a format can multiply: in fp16, or rounded to bytes.
enum Takes { kHalves = 1, kBytes = 2, kBoth = 3 };

template <typename CodeKind, typename ScaleKind, Takes Taken = kBoth>
struct Format {
  using Codes = CodeKind;
  using Scales = ScaleKind;
  static constexpr Takes kTakes = Taken;
};

struct Plain {  // In the activations' own type, and not repacked.
  static constexpr Takes kTakes = kHalves;
};

// In the order of layout.py's Decoder.
using Formats = std::tuple<Plain,
                           Format<Nibbles, WithZeros<128>>,
                           Format<Nibbles, WithZeros<32>>,
                           Format<Nibbles, WithZeros<16>, kHalves>,
                           Format<CentredNibbles, Scales16<32>>,
                           Format<SignedBytes, Scales16<128>>,
                           Format<SignedBytes, Scales16<32>>,
                           Format<E4M3, Scales32<128>, kHalves>,
                           Format<E4M3, Scales32<32>, kHalves>,
                           Format<E2M1, PowersOfTwo>,
                           Format<E2M1, Scales8>,
                           Format<Nibbles, WithOffsets<0>, kBytes>,
                           Format<Signed<5>, Scales16<32>, kBytes>,
                           Format<Nibbles, TwoLevelsWithLeast<0>, kBytes>,
                           Format<Signed<5>, TwoLevelsWithLeast<16>, kBytes>,
                           Format<Signed<6>, TwoLevels<16>, kBytes>,
                           Format<NonLinear, Scales16<32>, kBytes>,
                           Format<NonLinear, TwoLevels<32>, kBytes>,
                           Format<Signed<5>, WithOffsets<16>, kBytes>>;

template <uint32_t Decoder>
using FormatOf = std::tuple_element_t<Decoder, Formats>;

constexpr uint32_t kPlain = 0, kWideInt8 = 5, kNarrowInt8 = 6;

// The 8-bit format that a shared expert may have beside these experts: GGUF's
// own beside GGUF's, and otherwise what rounding at load makes.
template <uint32_t Decoder>
constexpr uint32_t kInt8Beside = FormatOf<Decoder>::kTakes == kBytes ? kNarrowInt8 : kWideInt8;

// The activations that share a scale.
template <typename Format, bool Rounded>
constexpr uint32_t kGroupOf = Rounded && Format::Scales::kSpan < kStep ? 32 : kStep;

}  // namespace vllm_gfx::quantized
