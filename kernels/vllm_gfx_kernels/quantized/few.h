// SPDX-License-Identifier: Apache-2.0
//
// Up to four tokens, in one launch. Memory and launches bound this, so each wave
// converts its own activations, and a shared expert joins the routed ones.
#pragma once

#include <array>

#include "plain.h"
#include "products.h"

namespace vllm_gfx::quantized {

constexpr uint32_t kFewTokens = 4, kWavesInTeam = kTeam / kWaveLanes;

// A wave's LDS. Its sums take the place of its activations.
union alignas(16) FewRoom {
  uint32_t staged[kFewTokens * Places<false, false>::kTokenWords];
  float sums[kFewTokens][kTeam];
};

// A choice is one token's choice of one expert. A row of the output is the sum
// of `terms` choices, each times its factor. Without choices it is one token's.
struct Job {
  Matrix matrix;
  Output output;
  const uint16_t* x;
  const uint32_t* choices;
  uint32_t decoder, eights;  // In a row of x.
  uint32_t tile;             // The rows of the output that a workgroup has.
  uint32_t terms, choices_per_input;
  uint32_t ways, splits;  // Their product is the teams: so many terms at once, each split so.
};

// The routed experts or the linear layer, the shared expert, and its gate.
struct Jobs {
  const uint32_t* expert_map;
  uint32_t experts, mapped_experts;
  uint32_t starts[3];  // In the grid.
  Job each[3];

  // It is `experts` or more for one that this GPU does not hold, as -1 also reads.
  __device__ uint32_t local(uint32_t expert) const {
    if (!expert_map) return expert;
    return expert < mapped_experts ? Constant<uint32_t>(expert_map)[expert] : experts;
  }
};

// What `make` gives for 0 and, with a Count of 2, for 1.
template <uint32_t Count, typename Make>
__device__ __forceinline__ auto array_of(Make make) {
  using Made = std::array<decltype(make(0)), Count>;
  if constexpr (Count == 1) return Made{make(0)};
  else return Made{make(0), make(1)};
}

// For a thread's own row, and for that of the same lane in its team's other wave.
using FewSums = float[kWavesInTeam][kFewTokens];

// With 4 bits the registers hold two rows, so where a team has two waves, each
// takes all of the rows in every second step, and converts half as much.
template <typename Format, bool Rounded>
__device__ __forceinline__ void add_packed(FewSums& sums, const Matrix& matrix, const uint32_t* numbers,
                                           const uint16_t* x, uint32_t tokens, uint32_t eights,
                                           bool bfloat16, uint32_t split, uint32_t splits,
                                           uint32_t wave, uint32_t* staged) {
  using Decoded = Part<Format, Rounded>;
  constexpr uint32_t kRows = Format::Codes::kBits == 4 ? kWavesInTeam : 1;
  constexpr uint32_t kAtOnce = kWaveLanes / kLanesOfToken;
  const uint32_t thread = pinned(threadIdx.x % kWaveLanes);
  const uint32_t token = thread / kLanesOfToken, lane = thread % kLanesOfToken;
  auto rows = array_of<kRows>([&](uint32_t r) { return Row<Format>(matrix, pinned(numbers[r])); });
  const typename Format::Codes codes;
  const uint32_t* const start = staged + 4 * in_register(0u);  // Or each read would copy its address.
#pragma nounroll
  for (uint32_t step = split * kRows + wave % kRows; step < matrix.steps(); step += splits * kRows) {
    Fetched fetched[kFewTokens / kAtOnce];
#pragma unroll
    for (uint32_t t = 0; t < kFewTokens; t += kAtOnce) {
      fetched[t / kAtOnce] = {x, min(t + token, tokens - 1), eights, step * kLanesOfToken + lane};
    }
    const auto loaded = array_of<kRows>([&](uint32_t r) { return Step<Format>(matrix, rows[r], step); });
    __builtin_amdgcn_sched_barrier(0);  // Start every load before any wait.

    sync_wave();
#pragma unroll
    for (uint32_t t = 0; t < kFewTokens; t += kAtOnce) {
      if (t && t >= tokens) break;
      stage<Rounded, kGroupOf<Format, Rounded>, false>(staged, t + token, lane,
                                                       fetched[t / kAtOnce], bfloat16);
    }
    sync_wave();
#pragma unroll
    for (uint32_t p = 0; p < Decoded::kInStep; ++p) {
      const auto parts =
          array_of<kRows>([&](uint32_t r) { return Decoded(codes, loaded[r], p, matrix.bfloat16); });
#pragma unroll
      for (uint32_t t = 0; t < kFewTokens; ++t) {
        if (t && t >= tokens) break;
        const uint32_t* const own = start + Places<Rounded, false>::value(t, 0);
        const auto aligned = static_cast<const uint32_t*>(__builtin_assume_aligned(own, 16));
        const auto added =
            array_of<kRows>([&](uint32_t r) { return parts[r].added_to(sums[r][t], Dots<Rounded>{aligned}); });
#pragma unroll
        for (uint32_t r = 0; r < kRows; ++r) sums[r][t] = pinned(added[r]);
      }
    }
  }
}

// The grid is (tiles of every job, blocks of rows), so that workgroups which read
// the same weights start together. A workgroup is (a team, teams).
template <uint32_t Decoder, bool Rounded>
__global__ void __launch_bounds__(kMaxTeams* kTeam) gfx_quantized_few(const Jobs jobs) {
  const bool is_shared = blockIdx.x >= jobs.starts[1], is_gate = blockIdx.x >= jobs.starts[2];
  const Job& job = jobs.each[is_gate ? 2 : is_shared];
  const Output& output = job.output;
  const uint32_t block = blockIdx.y, team = __builtin_amdgcn_readfirstlane(threadIdx.y);
  if (block * kTeam >= output.rows) return;
  const uint32_t first = (blockIdx.x - (is_gate ? jobs.starts[2] : is_shared ? jobs.starts[1] : 0)) * job.tile;
  const uint32_t tokens = min(job.tile, output.count - first);
  const uint32_t wave = kWavesInTeam > 1 ? __builtin_amdgcn_readfirstlane(threadIdx.x / kWaveLanes) : 0;
  const uint32_t split = team / job.ways;
  const auto rows =
      array_of<kWavesInTeam>([&](uint32_t r) { return output.row(block, threadIdx.x ^ r * kWaveLanes); });
  FewRoom* const rooms = reinterpret_cast<FewRoom*>(lds);
  FewRoom& room = rooms[team * kWavesInTeam + wave];

  FewSums totals = {};
#pragma nounroll
  for (uint32_t term = team % job.ways; term < job.terms; term += job.ways) {
    const uint32_t choice = first * job.terms + term;
    const uint32_t expert = job.choices ? jobs.local(Constant<uint32_t>(job.choices)[choice]) : 0;
    if (expert >= jobs.experts) continue;
    const Matrix matrix = job.matrix.of(expert);
    const uint16_t* const x = job.x + size_t{choice / job.choices_per_input} * job.eights * 8;
    FewSums sums = {};
    const auto add = [&]<uint32_t Own>() {
      add_packed<FormatOf<Own>, Rounded>(sums, matrix, rows.data(), x, tokens, job.eights,
                                         output.bfloat16, split, job.splits, wave, room.staged);
    };
    if (Decoder == kPlain || job.decoder == kPlain) {
      add_plain(sums[0], matrix, output, block, x, tokens, job.eights, split, job.splits);
    } else if constexpr (Decoder != kPlain) {
      if (Decoder == kInt8Beside<Decoder> || job.decoder == Decoder) add.template operator()<Decoder>();
      else add.template operator()<kInt8Beside<Decoder>>();
    }
    const float bias = split ? 0 : output.bias_of(expert, rows[0]);
#pragma unroll
    for (uint32_t t = 0; t < kFewTokens; ++t) {
      const float factor = output.factors ? Constant<float>(output.factors)[choice + min(t, tokens - 1)] : 1;
      sums[0][t] += bias;
#pragma unroll
      for (uint32_t r = 0; r < kWavesInTeam; ++r) totals[r][t] += sums[r][t] * factor;
    }
  }
  sync_wave();
#pragma unroll
  for (uint32_t i = 0; i < kWavesInTeam * kFewTokens; ++i) {
    const uint32_t r = i / kFewTokens, t = i % kFewTokens;
    room.sums[t][threadIdx.x ^ r * kWaveLanes] = totals[r][t];
  }
  __syncthreads();
  output.store<false, kWavesInTeam>(block, rooms->sums[0], sizeof(FewRoom) / sizeof(float),
                                    job.ways * job.splits, team, tokens, nullptr,
                                    [&](uint32_t t) { return first + t; });
}

}  // namespace vllm_gfx::quantized
