// SPDX-License-Identifier: Apache-2.0
//
// The operators that launch.py declares. Each is one launch that depends on
// shapes alone, so a graph can capture it.

#include <algorithm>
#include <array>
#include <tuple>
#include <type_traits>

#include "../host.h"
#include "byte_tiles.h"
#include "conversions.h"
#include "experts.h"
#include "few_tokens.h"
#include "tiles.h"

namespace vllm_gfx::quantized {
namespace {

enum Kind : int64_t { kInt4, kInt8, kFp8, kMxfp4 };  // As launch.py's Format.

constexpr int64_t kMaxRows = 65535 * kTeamRows;
constexpr int64_t kMaxBytes = int64_t{1} << 32;

constexpr bool is_power_of_two(int64_t n) { return (n & (n - 1)) == 0; }

// One matrix, or a stack of them, checked.
struct Packed {
  const Tensor &weights, &scales;
  const Optional& zeros;
  int64_t kind, group_columns, columns, experts;
  ScalarType dtype;  // Of the result.
  Shape shape;

  Packed(int64_t dimensions, const Tensor& weights, const Tensor& scales,
         const Optional& zeros, int64_t kind, int64_t group_rows,
         int64_t group_columns, bool bfloat16)
      : weights(weights), scales(scales), zeros(zeros), kind(kind),
        group_columns(group_columns),
        dtype(bfloat16 ? ScalarType::BFloat16 : ScalarType::Half) {
    STD_TORCH_CHECK(kInt4 <= kind && kind <= kMxfp4, "there is no format ", kind);
    STD_TORCH_CHECK(weights.dim() == dimensions, "weights must have ",
                    dimensions, " dimensions");
    STD_TORCH_CHECK(!zeros || (kind == kInt4 && group_rows == 1),
                    "only 4-bit integers can have zero points");
    const int64_t rows = weights.size(dimensions - 2);
    const int64_t bytes = weights.size(dimensions - 1);
    columns = kind == kInt4 || kind == kMxfp4 ? 2 * bytes : bytes;
    experts = dimensions == 3 ? weights.size(0) : 1;
    STD_TORCH_CHECK(
        rows > 0 && rows % kLaneRows == 0 && rows <= kMaxRows && columns > 0 &&
            columns % 8 == 0 && rows * bytes < kMaxBytes && group_columns > 0 &&
            group_columns % 8 == 0 && group_rows > 0 && group_rows != 2 &&
            (group_rows >= rows || is_power_of_two(group_rows)),
        rows, " rows of ", columns, " weights in groups of ", group_rows,
        " by ", group_columns, " are not supported");
    shape = {.rows = uint32_t(rows),
             .chunks = uint32_t(columns / kChunk),
             .groups = uint32_t(divide_up(columns, group_columns)),
             .scale_rows = uint32_t(divide_up(rows, group_rows)),
             .row_shift = group_rows >= rows ? 31u : __builtin_ctzll(group_rows),
             .bfloat16 = bfloat16};
    shape.group_shift =
        shape.groups == 1 ? 31 : __builtin_ctzll(divide_up(group_columns, kChunk));

    Sizes sizes = sizes_of(weights);
    check("weights", weights, ScalarType::Byte, sizes, weights);
    sizes.back() = shape.groups;
    sizes[dimensions - 2] = shape.scale_rows;
    const ScalarType scale_type = kind == kFp8     ? ScalarType::Float
                                  : kind == kMxfp4 ? ScalarType::Byte
                                                   : dtype;
    check("scales", scales, scale_type, sizes, weights);
    sizes[dimensions - 2] = rows / 2;
    check("zeros", zeros, ScalarType::Byte, sizes, weights);
  }

  // Calls use(format), with a null pointer to the decoder.
  template <typename Use>
  void with_format(Use use) const {
    if (kind == kInt8) return use(static_cast<Int8*>(nullptr));
    if (kind == kFp8) return use(static_cast<Fp8*>(nullptr));
    if (kind == kMxfp4) return use(static_cast<Mxfp4*>(nullptr));
    if (zeros) return use(static_cast<Int4<true>*>(nullptr));
    use(static_cast<Int4<false>*>(nullptr));
  }
};

// What every product has. With x_scales, x is bfloat16 that to_float16 made.
// With `in_bytes`, both are what to_bytes made of either type.
struct Product : Packed {
  const Tensor& x;
  const Optional &bias, &x_scales;

  Product(int64_t dimensions, const Tensor& x, const Optional& x_scales,
          const Tensor& weights, const Tensor& scales, const Optional& zeros,
          int64_t kind, int64_t group_rows, int64_t group_columns,
          const Optional& bias, bool bfloat16 = false, bool in_bytes = false)
      : Packed(dimensions, weights, scales, zeros, kind, group_rows,
               group_columns, bfloat16 || (x_scales && !in_bytes)),
        x(x), bias(bias), x_scales(x_scales) {
    STD_TORCH_CHECK(columns % kChunk == 0 && group_columns % kChunk == 0 &&
                        (shape.groups == 1 || is_power_of_two(group_columns)),
                    "a group size of ", group_columns, " is not supported");
    check("x", x, in_bytes ? ScalarType::Char : ScalarType::Half, {x.size(0), columns},
          weights);
    STD_TORCH_CHECK(x.numel() * 2 < kMaxBytes, "x must be less than 4 GiB");
    check("x_scales", x_scales, ScalarType::Float,
          in_bytes ? Sizes{x.size(0), shape.chunks} : Sizes{x.size(0)}, weights);
    Sizes outputs = sizes_of(weights);
    outputs.pop_back();
    check("bias", bias, dtype, outputs, weights);

    // A wave of 64 is two teams. Splitting K gives more waves, but each team
    // needs two steps to repay its start and its sums, and with an odd number
    // of steps one team idles for the last.
    const int64_t steps = divide_up(shape.chunks, kLanesAlongK);
    const bool splits = steps >= 4 && (steps % 2 == 0 || steps > 16);
    shape.teams_along_k = splits ? std::min<int64_t>(steps / 4 * 2, kMaxTeams) : 1;
    shape.teams_along_n = splits ? 1 : 2;
  }

  // How many of these choices share a row of x: all of a token's, or one.
  uint32_t choices_per_input(int64_t tokens, int64_t top_k,
                             const Optional& factors) const {
    STD_TORCH_CHECK(top_k > 0 && (x.size(0) == tokens || x.size(0) == tokens * top_k),
                    "x must have a row for each token, or for each choice");
    check("factors", factors, ScalarType::Float, {tokens, top_k}, weights);
    return x.size(0) == tokens ? top_k : 1;
  }

  template <typename Format, typename Kernel, typename... Rest>
  void start(const Tensor& out, Kernel kernel, dim3 grid, dim3 block,
             size_t lds, Rest... rest) const {
    if (grid.x == 0) return;
    launch(out, kernel, grid, block, lds, address<uint16_t>(out),
           address<_Float16>(x), address<uint8_t>(weights),
           address<typename Format::Scale>(scales), address<uint8_t>(zeros),
           address<uint16_t>(bias), address<float>(x_scales), shape, rest...);
  }

  dim3 teams() const { return {kTeamLanes, shape.teams_along_k, shape.teams_along_n}; }

  uint32_t tiles_of(int64_t rows) const {
    return divide_up(rows, shape.teams_along_n * kTeamRows);
  }

  Routing routing(const Tensor& choices, const Optional& factors,
                  const Optional& expert_map) const {
    const int64_t tokens = choices.size(0), top_k = choices.size(1);
    const uint32_t mapped = expert_map ? expert_map->numel() : 0;
    check("choices", choices, ScalarType::Int, {tokens, top_k}, weights);
    check("expert_map", expert_map, ScalarType::Int, {mapped}, weights);
    return {uint32_t(experts), mapped, uint32_t(top_k),
            choices_per_input(tokens, top_k, factors)};
  }

  // choose(format, whether a quad's four chunks are in one group) is the kernel.
  template <typename Choose, typename... Rest>
  void start_teams(const Tensor& out, int64_t tiles, dim3 block,
                   int64_t tokens_in_tile, Choose choose, Rest... rest) const {
    const dim3 grid(tiles, tiles_of(shape.rows));
    const size_t lds = block.y * block.z * tokens_in_tile * sizeof(Exchange);
    const bool wide = group_columns % (4 * kChunk) == 0 && shape.chunks % 4 == 0;
    with_format([&]<typename Format>(Format* format) {
      auto kernel = choose(format, std::false_type());
      if constexpr (!std::is_same_v<Format, Mxfp4>) {
        if (wide) kernel = choose(format, std::true_type());
      }
      start<Format>(out, kernel, grid, block, lds, rest...);
    });
  }

  template <typename... Rest>
  void start_tiles(const Tensor& out, int64_t tiles, Rest... rest) const {
    const dim3 grid(tiles, divide_up(shape.rows, kTileRows));
    with_format([&]<typename Format>(Format*) {
      if constexpr (std::is_same_v<Format, Int4<Format::kHasZeros>>) {
        if (x.scalar_type() == ScalarType::Char) {
          return start<Format>(out, gfx_quantized_byte_tiles<Format>, grid, kTileThreads,
                               0, rest...);
        }
      }
      start<Format>(out, gfx_quantized_tiles<Format>, grid, kTileThreads, 0, rest...);
    });
  }

  // The choices, in tiles that moe_align_block_size has listed.
  Tensor grouped(const Tensor& choices, const Optional& factors, const Tensor& slots,
                 const Tensor& tile_experts, const Tensor& used_slots) const {
    const int64_t tokens = choices.size(0), top_k = choices.size(1);
    check("slots", slots, ScalarType::Int, {slots.numel()}, weights);
    check("tile_experts", tile_experts, ScalarType::Int,
          {divide_up(slots.numel(), kTileTokens)}, weights);
    check("used_slots", used_slots, ScalarType::Int, {1}, weights);
    Tensor out = new_empty(x, {tokens, top_k, shape.rows}, dtype);
    start_tiles(out, slots.numel() / kTileTokens, address<uint32_t>(slots),
                address<uint32_t>(tile_experts), address<uint32_t>(used_slots),
                address<float>(factors), uint32_t(experts), uint32_t(tokens * top_k),
                choices_per_input(tokens, top_k, factors));
    return out;
  }
};

// One matrix of a shared expert, checked. It is fp16, or 8-bit integers with scales.
SharedShape checked_shared(const Tensor& weights, const Optional& scales,
                           int64_t tokens, int64_t columns, const Product& beside) {
  const int64_t rows = weights.size(0), groups = scales ? scales->size(1) : 1;
  const int64_t group = groups > 0 ? columns / groups : 0;
  STD_TORCH_CHECK(!beside.shape.bfloat16, "a shared expert needs float16");
  STD_TORCH_CHECK(rows > 0 && rows % (2 * kTeamRows) == 0 && group > 0 &&
                      group % 8 == 0 && group * groups == columns &&
                      (groups == 1 || is_power_of_two(group)) &&
                      std::max(rows, tokens) * columns * 2 < kMaxBytes,
                  "a shared expert of ", rows, " rows of ", columns,
                  " weights in ", groups, " groups is not supported");
  check("shared_weights", weights, scales ? ScalarType::Byte : ScalarType::Half,
        {rows, columns}, beside.weights);
  check("shared_scales", scales, ScalarType::Half, {rows, groups}, beside.weights);
  const uint32_t tiles = divide_up(tokens, kSharedTokens);
  return {.rows = uint32_t(rows),
          .eights = uint32_t(columns / 8),
          .groups = uint32_t(groups),
          .group_shift = groups == 1 ? 31u : __builtin_ctzll(group / 8),
          .tokens = uint32_t(tokens),
          .token_tiles = tiles,
          .grid_x = tiles,
          .grid_y = beside.tiles_of(beside.shape.rows)};
}

constexpr auto kMoeKernel =
    []<typename Format, bool Wide>(Format*, std::bool_constant<Wide>) {
      return gfx_quantized_moe<Format, Wide>;
    };

Tensor quantized_gemm(const Tensor& x, const Optional& x_scales,
                      const Tensor& weights, const Tensor& scales,
                      const Optional& zeros, int64_t kind, int64_t group_rows,
                      int64_t group_columns, const Optional& bias, bool tiled) {
  const Product product(2, x, x_scales, weights, scales, zeros, kind,
                        group_rows, group_columns, bias);
  const uint32_t tokens = x.size(0);
  Tensor out = new_empty(x, {tokens, product.shape.rows}, product.dtype);
  if (tokens == 0) return out;
  if (tiled) {
    product.start_tiles(out, divide_up(tokens, kTileTokens), nullptr, nullptr,
                        nullptr, nullptr, 1u, tokens, 1u);
    return out;
  }
  const int64_t tiles = divide_up(tokens, kMaxTokensInTile);
  const int64_t in_tile = divide_up(tokens, tiles);
  product.start_teams(
      out, tiles, product.teams(), in_tile,
      [&]<typename Format, bool Wide>(Format*, std::bool_constant<Wide>) {
        return std::array{gfx_quantized_dense<Format, Wide, 1>,
                          gfx_quantized_dense<Format, Wide, 2>,
                          gfx_quantized_dense<Format, Wide, 3>,
                          gfx_quantized_dense<Format, Wide, 4>}[in_tile - 1];
      },
      tokens);
  return out;
}

Tensor quantized_moe_gemm(const Tensor& x, const Optional& x_scales,
                          const Tensor& weights, const Tensor& scales,
                          const Optional& zeros, int64_t kind,
                          int64_t group_rows, int64_t group_columns,
                          const Optional& bias, const Tensor& choices,
                          const Optional& factors, const Optional& expert_map) {
  const Product product(3, x, x_scales, weights, scales, zeros, kind,
                        group_rows, group_columns, bias);
  const Routing routing = product.routing(choices, factors, expert_map);
  Tensor out = new_empty(x, {choices.size(0), routing.top_k, product.shape.rows},
                         product.dtype);
  product.start_teams(out, choices.numel(), product.teams(), 1, kMoeKernel,
                      address<uint32_t>(choices), address<float>(factors),
                      address<uint32_t>(expert_map), routing, kNoActivation,
                      SharedShape{}, nullptr, nullptr, nullptr, nullptr, nullptr);
  return out;
}

// Each choice's activations. With a shared expert, also its own and its gates.
std::tuple<Tensor, Optional, Optional> quantized_moe_up(
    const Tensor& x, const Optional& x_scales, const Tensor& weights,
    const Tensor& scales, const Optional& zeros, int64_t kind, int64_t group_rows,
    int64_t group_columns, const Optional& bias, const Tensor& choices,
    const Optional& expert_map, int64_t activation, const Optional& shared_weights,
    const Optional& shared_scales, const Optional& gate_weights) {
  const Product product(3, x, x_scales, weights, scales, zeros, kind,
                        group_rows, group_columns, bias);
  const Routing routing = product.routing(choices, {}, expert_map);
  const int64_t tokens = choices.size(0), rows = product.shape.rows;
  STD_TORCH_CHECK(activation == kSilu || activation == kSwigluOai,
                  "there is no activation ", activation);
  STD_TORCH_CHECK(rows % (2 * kTeamRows) == 0 && x.size(0) == tokens,
                  "the rows must be a multiple of 32, and x needs one for each token");
  STD_TORCH_CHECK(shared_weights.has_value() == gate_weights.has_value(),
                  "a shared expert and its gate come together");
  Tensor out = new_empty(x, {choices.numel(), rows / 2},
                         activation == kSwigluOai ? ScalarType::Half : product.dtype);
  SharedShape shared{};
  Optional shared_out, gates;
  if (shared_weights) {
    shared = checked_shared(*shared_weights, shared_scales, tokens, product.columns, product);
    check("gate_weights", gate_weights, ScalarType::Half, {1, product.columns}, weights);
    shared.grid_x *= divide_up(product.tiles_of(shared.rows) + 1, shared.grid_y);
    shared_out = new_empty(x, {tokens, shared.rows / 2}, ScalarType::Half);
    gates = new_empty(x, {tokens}, ScalarType::Float);
  }
  product.start_teams(out, shared.grid_x + choices.numel(), product.teams(), 1,
                      kMoeKernel, address<uint32_t>(choices), nullptr,
                      address<uint32_t>(expert_map), routing, Activation(activation),
                      shared, address<_Float16>(shared_out), address<float>(gates),
                      address<uint8_t>(shared_weights), address<_Float16>(shared_scales),
                      address<uint8_t>(gate_weights));
  return {out, shared_out, gates};
}

// The weighted sum of each token's choices, and the shared expert's gated result.
std::tuple<Tensor, Optional> quantized_moe_down(
    const Tensor& x, const Optional& x_scales, const Tensor& weights,
    const Tensor& scales, const Optional& zeros, int64_t kind, int64_t group_rows,
    int64_t group_columns, const Optional& bias, const Tensor& choices,
    const Tensor& factors, const Optional& expert_map, bool bfloat16,
    const Optional& shared_weights, const Optional& shared_scales,
    const Optional& shared_x, const Optional& gates) {
  Product product(3, x, x_scales, weights, scales, zeros, kind, group_rows,
                  group_columns, bias, bfloat16);
  const Routing routing = product.routing(choices, factors, expert_map);
  const int64_t tokens = choices.size(0), rows = product.shape.rows;
  STD_TORCH_CHECK(x.size(0) == choices.numel() && routing.top_k <= kMaxChoices,
                  "x must have a row for each choice, and a token at most ", kMaxChoices);
  Tensor out = new_empty(x, {tokens, rows}, product.dtype);
  SharedShape shared{};
  Optional shared_out;
  if (shared_weights) {
    STD_TORCH_CHECK(shared_x && gates && shared_weights->size(0) == rows,
                    "a shared expert needs its activations, its gates and ", rows, " rows");
    const int64_t columns = shared_weights->size(1);
    shared = checked_shared(*shared_weights, shared_scales, tokens, columns, product);
    check("shared_x", shared_x, ScalarType::Half, {tokens, columns}, weights);
    check("gates", gates, ScalarType::Float, {tokens}, weights);
    shared_out = new_empty(x, {tokens, rows}, ScalarType::Half);
  }
  // Each choice gets an even number of teams, so that no wave has two experts.
  Shape& shape = product.shape;
  shape.teams_along_k =
      std::min(shape.teams_along_k, std::max(2u, kMaxTeams / routing.top_k / 2 * 2));
  product.start_teams(
      out, shared.grid_x + tokens,
      dim3(kTeamLanes, shape.teams_along_k * shape.teams_along_n, routing.top_k), 1,
      []<typename Format, bool Wide>(Format*, std::bool_constant<Wide>) {
        return gfx_quantized_down<Format, Wide>;
      },
      address<uint32_t>(choices), address<float>(factors),
      address<uint32_t>(expert_map), routing, shared,
      address<_Float16>(shared_out), address<_Float16>(shared_x), address<float>(gates),
      address<uint8_t>(shared_weights), address<_Float16>(shared_scales));
  return {out, shared_out};
}

Tensor quantized_grouped_gemm(const Tensor& x, const Optional& x_scales,
                              const Tensor& weights, const Tensor& scales,
                              const Optional& zeros, int64_t kind,
                              int64_t group_rows, int64_t group_columns,
                              const Optional& bias, const Tensor& choices,
                              const Optional& factors, const Tensor& slots,
                              const Tensor& tile_experts,
                              const Tensor& used_slots) {
  const Product product(3, x, x_scales, weights, scales, zeros, kind,
                        group_rows, group_columns, bias);
  return product.grouped(choices, factors, slots, tile_experts, used_slots);
}

Tensor quantized_grouped_byte_gemm(
    const Tensor& x, const Optional& x_scales, const Tensor& weights,
    const Tensor& scales, const Optional& zeros, int64_t kind, int64_t group_rows,
    int64_t group_columns, const Optional& bias, const Tensor& choices,
    const Optional& factors, const Tensor& slots, const Tensor& tile_experts,
    const Tensor& used_slots) {
  STD_TORCH_CHECK(kind == kInt4 && x_scales,
                  "activations in bytes need their scales, and 4-bit integers");
  const Product product(3, x, x_scales, weights, scales, zeros, kind, group_rows,
                        group_columns, bias,
                        scales.scalar_type() == ScalarType::BFloat16, true);
  return product.grouped(choices, factors, slots, tile_experts, used_slots);
}

Tensor dequantize(const Tensor& weights, const Tensor& scales,
                  const Optional& zeros, int64_t kind, int64_t group_rows,
                  int64_t group_columns, bool bfloat16) {
  const Packed matrix(2, weights, scales, zeros, kind, group_rows,
                      group_columns, bfloat16);
  Tensor out = new_empty(weights, {matrix.shape.rows, matrix.columns}, matrix.dtype);
  const uint32_t eights = matrix.columns / 8;
  matrix.with_format([&]<typename Format>(Format*) {
    launch(out, gfx_dequantize<Format>,
           dim3(matrix.shape.rows, divide_up(eights, kConversionThreads)),
           kConversionThreads, 0, address<Words>(out),
           address<uint32_t>(weights), address<typename Format::Scale>(scales),
           address<uint8_t>(zeros), matrix.shape, eights,
           uint32_t(group_columns / 8));
  });
  return out;
}

std::tuple<Tensor, Tensor> to_float16(const Tensor& x) {
  STD_TORCH_CHECK(x.dim() == 2 && x.size(1) % 8 == 0,
                  "x must have rows that are a multiple of 8 long");
  check("x", x, ScalarType::BFloat16, sizes_of(x), x);
  Tensor out = new_empty(x, {x.size(0), x.size(1)}, ScalarType::Half);
  Tensor scales = new_empty(x, {x.size(0)}, ScalarType::Float);
  if (x.size(0) > 0) {
    launch(out, gfx_to_float16, x.size(0), kConversionThreads, 0,
           address<Half8>(out), address<float>(scales), address<Words>(x),
           uint32_t(x.size(1) / 8));
  }
  return {out, scales};
}

std::tuple<Tensor, Tensor> to_bytes(const Tensor& x) {
  STD_TORCH_CHECK(x.dim() == 2 && x.size(1) % kChunk == 0 && x.numel() * 2 < kMaxBytes,
                  "x must be less than 4 GiB, with rows that are a multiple of 32 long");
  const bool bfloat16 = x.scalar_type() == ScalarType::BFloat16;
  check("x", x, bfloat16 ? ScalarType::BFloat16 : ScalarType::Half, sizes_of(x), x);
  Tensor out = new_empty(x, {x.size(0), x.size(1)}, ScalarType::Char);
  Tensor scales = new_empty(x, {x.size(0), x.size(1) / kChunk}, ScalarType::Float);
  if (const uint32_t eights = x.numel() / 8) {
    launch(out, gfx_to_bytes, divide_up(eights, kConversionThreads), kConversionThreads,
           0, address<Word2>(out), address<float>(scales), address<Words>(x), eights,
           uint32_t{bfloat16});
  }
  return {out, scales};
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(vllm_gfx, CUDA, library) {
  library.impl("quantized_gemm", TORCH_BOX(&quantized_gemm));
  library.impl("quantized_moe_gemm", TORCH_BOX(&quantized_moe_gemm));
  library.impl("quantized_moe_up", TORCH_BOX(&quantized_moe_up));
  library.impl("quantized_moe_down", TORCH_BOX(&quantized_moe_down));
  library.impl("quantized_grouped_gemm", TORCH_BOX(&quantized_grouped_gemm));
  library.impl("quantized_grouped_byte_gemm", TORCH_BOX(&quantized_grouped_byte_gemm));
  library.impl("to_bytes", TORCH_BOX(&to_bytes));
  library.impl("dequantize", TORCH_BOX(&dequantize));
  library.impl("to_float16", TORCH_BOX(&to_float16));
}

}  // namespace vllm_gfx::quantized
