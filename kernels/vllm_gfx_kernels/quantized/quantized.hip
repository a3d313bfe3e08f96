// SPDX-License-Identifier: Apache-2.0
//
// The operators that launch.py declares. Each is one launch that depends on
// shapes alone, so a graph can capture it.

#include <algorithm>
#include <numeric>

#include "expand.h"
#include "few.h"
#include "operands.h"

namespace vllm_gfx::quantized {
namespace {

void check_teams(int64_t teams) {
  STD_TORCH_CHECK(0 < teams && teams <= kMaxTeams, "a workgroup has 1 to ", kMaxTeams, " teams");
}

// The jobs of one launch, side by side in its grid.
struct Grid {
  Jobs jobs{};
  uint32_t teams, count = 0;
  dim3 size{0, 0};

  void add(const Tensor& x, const Tensor& beside, const Packed& packed, Output output,
           const Optional& choices = {}) {
    const uint32_t eights = eights_of(x, beside), listed = choices ? choices->numel() : output.count;
    STD_TORCH_CHECK(x.scalar_type() == beside.scalar_type(), "x and out must have the same type");
    STD_TORCH_CHECK(choices ? listed % output.count == 0 : x.size(0) == listed,
                    "out must have a row for each token, or for each choice");
    check("choices", choices, ScalarType::Int, {listed}, beside);
    const uint32_t most = choices ? 1 : packed.decoder == kPlain ? kPlainTokens : kFewTokens;
    const uint32_t tiles = divide_up(output.count, most), terms = listed / output.count;
    const uint32_t ways = std::gcd(teams, terms);
    jobs.each[count++] = {packed.checked(output.rows, x.size(1), beside, x.scalar_type()),
                          output, address<uint16_t>(x), address<uint32_t>(choices),
                          uint32_t(packed.decoder), eights,
                          uint32_t(divide_up(output.count, tiles)), terms,
                          choices_per_input(listed, x), ways, teams / ways};
    size.x += tiles;
    size.y = std::max<uint32_t>(size.y, divide_up(output.rows, kTeam));
    for (uint32_t later = count; later < 3; ++later) jobs.starts[later] = size.x;
  }
};

// With `gate_weights` this fills `gates`, and without them it multiplies the
// shared expert's result by those.
void quantized_few(const Tensor& out, const Tensor& x, const Tensor& weights, const Optional& scales,
                   const Optional& minors, int64_t decoder, bool rounds, int64_t teams,
                   const Optional& bias, const Optional& choices, const Optional& factors,
                   const Optional& expert_map, int64_t activation, const Optional& shared_out,
                   const Optional& shared_x, const Optional& shared_weights,
                   const Optional& shared_scales, const Optional& shared_minors,
                   int64_t shared_decoder, const Optional& gates, const Optional& gate_weights) {
  check_teams(teams);
  if (out.numel() == 0) return;
  const Packed packed{weights, scales, minors, decoder};
  Grid grid{.teams = uint32_t(teams)};
  const int64_t listed = choices ? choices->numel() : out.size(0);
  grid.add(x, out, packed, checked_output(out, packed, bias, factors, listed, activation), choices);
  grid.jobs.expert_map = address<uint32_t>(expert_map), grid.jobs.experts = packed.experts();
  grid.jobs.mapped_experts = expert_map ? expert_map->numel() : 0;
  check("expert_map", expert_map, ScalarType::Int, {grid.jobs.mapped_experts}, out);
  if (shared_out) {
    STD_TORCH_CHECK(shared_x && shared_weights && shared_out->size(0) > 0 &&
                        shared_out->scalar_type() == out.scalar_type() && (gates || !gate_weights),
                    "a shared expert needs its activations and weights, and its gate needs gates");
    const Packed shared{*shared_weights, shared_scales, shared_minors, shared_decoder};
    const int64_t tokens = shared_out->size(0);
    Output output = checked_output(*shared_out, shared, {}, gate_weights ? Optional() : gates, tokens, activation);
    grid.add(*shared_x, *shared_out, shared, output);
    if (gate_weights) {
      check("gates", gates, ScalarType::Float, {tokens}, out);
      output.out = gates->data_ptr(), output.rows = 1, output.activation = kSigmoid;
      grid.add(*shared_x, *shared_out, {*gate_weights, {}, {}, kPlain}, output);
    }
  }
  with_product(decoder, rounds, [&]<uint32_t Decoder, bool Rounded>() {
    const bool can_join = shared_decoder == kPlain || shared_decoder == Decoder ||
                          (Decoder != kPlain && shared_decoder == kInt8Beside<Decoder>);
    STD_TORCH_CHECK(!shared_out || can_join, "decoder ", shared_decoder, " cannot join decoder ", decoder);
    launch(out, gfx_quantized_few<Decoder, Rounded>, grid.size, dim3(kTeam, teams),
           teams * (kTeam / 32) * sizeof(FewRoom), grid.jobs);
  });
}

// Also checks that `records` has room for every slot.
Slots checked_slots(const Tensor& records, bool rounds, int64_t columns, int64_t count,
                    const Optional& slots, const Optional& used) {
  const int64_t listed = slots ? slots->numel() : count;
  STD_TORCH_CHECK(slots.has_value() == used.has_value(), "slots come with the number that are used");
  check("slots", slots, ScalarType::Int, {listed}, records);
  check("used", used, ScalarType::Int, {1}, records);
  const int64_t words = rounds ? Places<true, false>::kRecordWords : Places<false, false>::kRecordWords;
  check("records", records, ScalarType::Float,
        {divide_up(listed, kRecordTokens), divide_up(columns, kStep), words}, records);
  return {address<uint32_t>(slots), nullptr, address<uint32_t>(used), uint32_t(count)};
}

void quantized_prepare(const Tensor& records, const Tensor& x, int64_t decoder, bool rounds,
                       int64_t count, const Optional& slots, const Optional& used) {
  const uint32_t eights = eights_of(x, records);
  const Slots listed = checked_slots(records, rounds, x.size(1), count, slots, used);
  if (count == 0) return;
  with_product(decoder, rounds, [&]<uint32_t Decoder, bool Rounded>() {
    STD_TORCH_CHECK(Decoder != kPlain, "plain weights take no records");
    if constexpr (Decoder != kPlain) {
      launch(x, gfx_quantized_prepare<Rounded, kGroupOf<FormatOf<Decoder>, Rounded>>,
             dim3(records.size(0), records.size(1)), dim3(kLanesOfToken, kRecordTokens), 0,
             address<uint32_t>(records), address<uint16_t>(x), listed, choices_per_input(count, x),
             eights, uint32_t{is_bfloat16("x", x)});
    }
  });
}

void quantized_many(const Tensor& out, const Tensor& records, int64_t columns, const Tensor& weights,
                    const Optional& scales, const Optional& minors, int64_t decoder, bool rounds,
                    int64_t tile, int64_t splits, int64_t blocks, const Optional& bias,
                    const Optional& factors, int64_t activation, const Optional& slots,
                    const Optional& tile_experts, const Optional& used) {
  check_teams(splits), check_teams(blocks), check_teams(splits * blocks);
  STD_TORCH_CHECK(tile > 0 && tile % kRecordTokens == 0 && tile <= kMaxTile, "a tile has 16 to 64 tokens");
  const Packed packed{weights, scales, minors, decoder};
  const Output output = checked_output(out, packed, bias, factors, out.size(0), activation);
  const Matrix matrix = packed.checked(output.rows, columns, out, out.scalar_type());
  Slots listed = checked_slots(records, rounds, columns, output.count, slots, used);
  dim3 grid(divide_up(output.count, tile), divide_up(output.rows, blocks * kTeam));
  if (slots) {
    grid = dim3(grid.y, slots->numel() / tile);
    STD_TORCH_CHECK(tile_experts && grid.y <= kMaxGridY, "slots need an expert for each of at most 65,535 tiles");
    check("tile_experts", tile_experts, ScalarType::Int, {divide_up(slots->numel(), tile)}, out);
    listed.tile_experts = address<uint32_t>(tile_experts);
  }
  if (output.count == 0) return;
  const int64_t at_once = std::min(tile, divide_up(output.count, kRecordTokens) * kRecordTokens);
  STD_TORCH_CHECK(splits * blocks * at_once <= 4 * kMaxTile, "so many teams' sums do not fit in LDS");
  const Tiling tiling{uint32_t(tile), uint32_t(splits), uint32_t(blocks), packed.experts(), uint32_t(at_once * kTeam)};
  with_product(decoder, rounds, [&]<uint32_t Decoder, bool Rounded>() {
    STD_TORCH_CHECK(Decoder != kPlain, "plain weights take no records");
    if constexpr (Decoder != kPlain) {
      launch(out, gfx_quantized_many<Decoder, Rounded>, grid, dim3(kTeam, splits, blocks),
             splits * blocks * tiling.room * sizeof(float), matrix, output, address<uint32_t>(records),
             listed, tiling);
    }
  });
}

void quantized_expand(const Tensor& out, const Tensor& weights, const Optional& scales,
                      const Optional& minors, int64_t decoder, int64_t rows, const Optional& chosen) {
  const uint32_t bfloat16 = is_bfloat16("out", out), count = out.size(0);
  const Packed packed{weights, scales, minors, decoder};
  const Matrix matrix = packed.checked(rows, out.size(1), out, out.scalar_type());
  STD_TORCH_CHECK(decoder != kPlain && packed.stack().empty() && out.size(1) % 8 == 0 && (chosen || count == rows),
                  "only the rows of one packed matrix can be expanded");
  check("chosen", chosen, ScalarType::Long, {count}, out);
  if (count == 0) return;
  with_decoder(decoder, [&]<uint32_t Decoder>() {
    if constexpr (Decoder != kPlain) {
      launch(out, gfx_quantized_expand<Decoder>,
             dim3(divide_up(count, kTeam), divide_up(out.size(1), kStep * kExpandedSteps)),
             dim3(kTeam, kExpandedSteps), 0, address<Words>(out), matrix, address<int64_t>(chosen),
             count, uint32_t(out.size(1) / 8), bfloat16);
    }
  });
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(vllm_gfx, CUDA, library) {
  library.impl("quantized_few", TORCH_BOX(&quantized_few));
  library.impl("quantized_prepare", TORCH_BOX(&quantized_prepare));
  library.impl("quantized_many", TORCH_BOX(&quantized_many));
  library.impl("quantized_expand", TORCH_BOX(&quantized_expand));
}

}  // namespace vllm_gfx::quantized
