// SPDX-License-Identifier: Apache-2.0
//
// The host's checks of what an operator is given.
#pragma once

#include <utility>

#include "../host.h"
#include "many.h"

namespace vllm_gfx::quantized {

constexpr int64_t kMaxBytes = int64_t{1} << 32, kMaxGridY = 65535;

// Calls use.operator()<Decoder>().
template <typename Use>
void with_decoder(int64_t decoder, Use use) {
  const bool found = [&]<uint32_t... Each>(std::integer_sequence<uint32_t, Each...>) {
    return ((decoder == Each && (use.template operator()<Each>(), true)) || ...);
  }(std::make_integer_sequence<uint32_t, std::tuple_size_v<Formats>>());
  STD_TORCH_CHECK(found, "there is no decoder ", decoder);
}

// Calls use.operator()<Decoder, Rounded>().
template <typename Use>
void with_product(int64_t decoder, bool rounds, Use use) {
  with_decoder(decoder, [&]<uint32_t Decoder>() {
    constexpr Takes kTakes = FormatOf<Decoder>::kTakes;
    STD_TORCH_CHECK(kTakes & (rounds ? kBytes : kHalves), "decoder ", decoder, " takes no activations in ",
                    rounds ? 8 : 16, " bits");
    if (rounds) use.template operator()<Decoder, kTakes != kHalves>();
    else use.template operator()<Decoder, kTakes == kBytes>();
  });
}

inline bool is_bfloat16(const char* name, const Tensor& tensor) {
  const ScalarType type = tensor.scalar_type();
  STD_TORCH_CHECK(type == ScalarType::Half || type == ScalarType::BFloat16, name,
                  " must be float16 or bfloat16");
  STD_TORCH_CHECK(tensor.dim() == 2 && tensor.is_contiguous(), name, " must be a contiguous matrix");
  return type == ScalarType::BFloat16;
}

// The eights in a row of activations.
inline uint32_t eights_of(const Tensor& x, const Tensor& out) {
  is_bfloat16("x", x);
  STD_TORCH_CHECK(x.device() == out.device() && x.size(1) > 0 && x.size(1) % 8 == 0 &&
                      x.numel() * 2 < kMaxBytes,
                  "x must be less than 4 GiB, on the GPU, with rows that are a multiple of 8 long");
  return x.size(1) / 8;
}

// What layout.py has made of one matrix, or of a stack of them.
struct Packed {
  const Tensor& weights;
  const Optional &scales, &minors;
  int64_t decoder;

  Sizes stack() const {
    return weights.dim() == (decoder == kPlain ? 3 : 4) ? Sizes{weights.size(0)} : Sizes{};
  }

  uint32_t experts() const { return stack().empty() ? 1 : weights.size(0); }

  Sizes stacked(Sizes sizes) const {
    if (!stack().empty()) sizes.insert(sizes.begin(), experts());
    return sizes;
  }

  uint32_t bytes_of(const Optional& tensor) const {
    const int64_t bytes = tensor ? tensor->numel() * tensor->element_size() / experts() : 0;
    STD_TORCH_CHECK(bytes < kMaxBytes, "a matrix must be less than 4 GiB");
    return bytes;
  }

  // Their number in a row, and the rows of a tile that have their own.
  std::pair<uint32_t, uint32_t> records(const char* name, const Optional& tensor, int64_t bytes,
                                        int64_t tiles, int64_t wanted, bool can_share) const {
    STD_TORCH_CHECK(tensor.has_value() == (bytes > 0), "decoder ", decoder,
                    bytes ? " needs " : " takes no ", name);
    if (!tensor) return {1, kTileRows};
    const int64_t last = tensor->dim() - 1, size = tensor->element_size();
    const int64_t count = last >= 2 && tensor->size(last - 2) == 1 ? 1 : wanted;
    const int64_t rows = can_share && last >= 2 && tensor->size(last - 1) == 1 ? 1 : kTileRows;
    check(name, tensor, tensor->scalar_type(), stacked({tiles, count, rows, bytes / size}), weights);
    return {count, rows};
  }

  Matrix checked(int64_t rows, int64_t columns, const Tensor& out, ScalarType type) const {
    STD_TORCH_CHECK(rows > 0 && rows <= kMaxGridY * kTeam && experts() > 0, rows, " rows are not supported");
    Matrix matrix{address<uint8_t>(weights), address<uint8_t>(scales), address<uint8_t>(minors),
                  uint32_t(rows), uint32_t(divide_up(columns, kChunk))};
    with_decoder(decoder, [&]<uint32_t Decoder>() {
      if constexpr (Decoder == kPlain) {
        // vLLM may have padded the rows.
        const int64_t last = weights.dim() - 1, apart = weights.stride(last - 1);
        STD_TORCH_CHECK(weights.device() == out.device() && weights.scalar_type() == type &&
                            sizes_of(weights) == stacked({rows, columns}) && weights.stride(last) == 1 &&
                            apart % 8 == 0 && rows * apart * 2 < kMaxBytes &&
                            (last == 1 || weights.stride(0) == rows * apart),
                        "plain weights must be ", type, " ", text(stacked({rows, columns})), ", in whole rows");
        matrix.chunks = apart / 8, matrix.weight_bytes = rows * apart * 2;
      } else {
        using Scales = FormatOf<Decoder>::Scales;
        const int64_t tiles = divide_up(rows, kTileRows), steps = divide_up(columns, kStep);
        check("weights", weights, ScalarType::Int,
              stacked({tiles, matrix.chunks, kTileRows * FormatOf<Decoder>::Codes::kBits}), out);
        std::tie(matrix.scale_records, matrix.scale_rows) =
            records("scales", scales, decltype(Scales::scales)::kBytes, tiles,
                    divide_up(steps, Scales::kScaleSteps), true);
        matrix.minor_records =
            records("minors", minors, decltype(Scales::minors)::kBytes, tiles, steps, false).first;
        matrix.bfloat16 = scales->scalar_type() == ScalarType::BFloat16;
        matrix.weight_bytes = bytes_of(weights);
        matrix.scale_bytes = bytes_of(scales), matrix.minor_bytes = bytes_of(minors);
      }
    });
    return matrix;
  }
};

// `factors` has one for each of so many choices.
inline Output checked_output(const Tensor& out, const Packed& packed, const Optional& bias,
                             const Optional& factors, int64_t choices, int64_t activation) {
  const bool bfloat16 = is_bfloat16("out", out);
  STD_TORCH_CHECK(kNoActivation <= activation && activation <= kSwigluOai, "there is no activation ", activation);
  STD_TORCH_CHECK(activation == kNoActivation || !factors, "an activation takes no factors");
  const int64_t rows = out.size(1) << (activation != kNoActivation);
  check("bias", bias, out.scalar_type(), packed.stacked({rows}), out);
  check("factors", factors, ScalarType::Float, {choices}, out);
  return {out.data_ptr(), address<uint16_t>(bias), address<float>(factors), uint32_t(rows),
          uint32_t(out.size(0)), Activation(activation), bfloat16};
}

// How many choices share a row of x: all of a token's, or one.
inline uint32_t choices_per_input(int64_t choices, const Tensor& x) {
  STD_TORCH_CHECK(x.size(0) > 0 && choices % x.size(0) == 0,
                  "x must have a row for each token, or for each choice");
  return choices / x.size(0);
}

}  // namespace vllm_gfx::quantized
