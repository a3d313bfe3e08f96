// SPDX-License-Identifier: Apache-2.0
//
// Any number of tokens. One launch converts the activations and puts them in
// records of 16 tokens. The next decodes each weight once for a tile of them, and
// spends nothing on the tokens that a tile lacks.
#pragma once

#include "output.h"
#include "weights.h"
#include "wmma.h"

namespace vllm_gfx::quantized {

constexpr uint32_t kMaxTile = 64;

// For experts, moe_align_block_size has listed the choices in tiles of one expert
// each, and has padded those with `count`. Without slots, slot i holds token i.
struct Slots {
  const uint32_t *slots, *tile_experts, *used;
  uint32_t count;

  __device__ bool ends_by(uint32_t slot) const {
    return slot >= (slots ? *Constant<uint32_t>(used) : count);
  }

  __device__ uint32_t operator[](uint32_t slot) const {
    return slots ? Constant<uint32_t>(slots)[slot] : slot;
  }

  // How many of these hold a token. They come first.
  __device__ uint32_t filled(uint32_t first, uint32_t most) const {
    if (!slots) return min(count - first, most);
    uint32_t found = 0;
#pragma unroll 16
    for (uint32_t i = 0; i < most; ++i) found = Constant<uint32_t>(slots + first)[i] < count ? i + 1 : found;
    return found;
  }
};

// The grid is (records of tokens, steps), and a workgroup is (a token's lanes, tokens).
template <bool Rounded, uint32_t Group>
__global__ void __launch_bounds__(kLanesOfToken* kRecordTokens)
    gfx_quantized_prepare(uint32_t* __restrict__ records, const uint16_t* __restrict__ x, Slots slots,
                          uint32_t choices_per_input, uint32_t eights, uint32_t bfloat16) {
  const uint32_t first = blockIdx.x * kRecordTokens;
  if (slots.ends_by(first) || slots[first] >= slots.count) return;
  const uint32_t input = min(slots[first + threadIdx.y], slots.count - 1) / choices_per_input;
  const size_t record = size_t{blockIdx.x} * ((eights + kLanesOfToken - 1) / kLanesOfToken) + blockIdx.y;
  stage<Rounded, Group, kHasWmma>(records + record * Places<Rounded, kHasWmma>::kRecordWords,
                                  threadIdx.y, threadIdx.x,
                                  Fetched(x, input, eights, blockIdx.y * kLanesOfToken + threadIdx.x),
                                  bfloat16);
}

// A thread's sums. `add` takes one step, and `each` visits every token and place.
#if defined(__GFX11__) || defined(__GFX12__)
template <typename Format, bool Rounded>
struct Sums {
  static constexpr uint32_t kTokens = kMaxTile, kRecords = kTokens / kRecordTokens, kRows = 2;
  using Decoded = Part<Format, Rounded, kSharers>;
  static constexpr uint32_t kGroups = Decoded::kGroups, kColumns = Decoded::kColumns / kGroups;
  using Group = Wmma<Format, Rounded, kColumns>;
  Floats sums[kRecords][kRows];
  Lane<Rounded> lane{threadIdx.x % 32};

  __device__ Sums(const float (&starts)[kRows]) {
#pragma unroll
    for (uint32_t i = 0; i < kRecords * kRows; ++i) sums[i / kRows][i % kRows] = starts[i % kRows];
  }

  __device__ static uint32_t place(uint32_t r) { return threadIdx.x / 32 * 32 + r * 16 + threadIdx.x % 16; }

  __device__ __forceinline__ void add(const typename Format::Codes& codes, const Matrix& matrix,
                      Row<Format> (&rows)[kRows], uint32_t step, const uint32_t* record,
                      uint32_t next_record, uint32_t tokens) {
    const bool is_second = threadIdx.x % 32 >= 16;
    const Step<Format> loaded[] = {{matrix, rows[0], step}, {matrix, rows[1], step}};
    __builtin_amdgcn_sched_barrier(0);  // Start every load before any wait.
#pragma unroll
    for (uint32_t number = 0; number < Decoded::kInStep; ++number) {
      const Decoded parts[] = {{codes, loaded[0], number, bool(matrix.bfloat16), is_second},
                               {codes, loaded[1], number, bool(matrix.bfloat16), is_second}};
#pragma unroll
      for (uint32_t m = 0; m < kRecords; ++m) {
        if (m && m * kRecordTokens >= tokens) break;
        lane.pin();
        const Base own(record + m * next_record);
        const auto load = [&](uint32_t group) {
          return Group(own, number * Decoded::kColumns + group * kColumns, group, lane);
        };
        // Only two groups have registers. A word of each cache line brings the others near.
        auto next = load(0);
        const uint32_t touched = kGroups > 2 ? own.at<uint32_t>(lane.share = pinned(lane.share)) : 0;
#pragma unroll
        for (uint32_t group = 0; group < kGroups; ++group) {
          const auto x = next;
          if (group + 1 < kGroups) next = load(group + 1);
          __builtin_amdgcn_sched_barrier(0);
          sums[m][0] = pinned(parts[0].added_to(sums[m][0], x, group));
          sums[m][1] = pinned(parts[1].added_to(sums[m][1], x, group));
          if (kGroups > 2 && group == 0) pinned(touched);
        }
      }
    }
  }

  template <typename Visit>
  __device__ void each(uint32_t tokens, Visit visit) const {
#pragma unroll
    for (uint32_t m = 0; m < kRecords; ++m) {
      if (m * kRecordTokens >= tokens) break;
#pragma unroll
      for (uint32_t i = 0; i < 8 * kRows; ++i) {
        visit(m * kRecordTokens + threadIdx.x % 32 / 16 * 8 + i / kRows, i % kRows, sums[m][i % kRows][i / kRows]);
      }
    }
  }
};
#else
template <typename Format, bool Rounded>
struct Sums {
  static constexpr uint32_t kTokens = kRecordTokens, kRows = 1;
  using Decoded = Part<Format, Rounded>;
  using Token = ScalarToken<Rounded, Decoded::kGroups>;
  float sums[kTokens];

  __device__ Sums(const float (&starts)[kRows]) {
#pragma unroll
    for (float& sum : sums) sum = pinned(starts[0]);
  }

  __device__ static uint32_t place(uint32_t) { return threadIdx.x; }

  __device__ __forceinline__ void add(const typename Format::Codes& codes, const Matrix& matrix,
                      Row<Format> (&rows)[kRows], uint32_t step, const uint32_t* record, uint32_t,
                      uint32_t tokens) {
    const Step<Format> loaded(matrix, rows[0], step);
    __builtin_amdgcn_sched_barrier(0);  // Start every load before any wait.
#pragma unroll
    for (uint32_t number = 0; number < Decoded::kInStep; ++number) {
      const Decoded part(codes, loaded, number, matrix.bfloat16);
#pragma unroll
      for (uint32_t t = 0; t < kTokens; t += 2) {
        if (t && t >= pinned_scalar(tokens)) break;
        // Two tokens fill the scalar registers, and share one wait for them.
        Token one(record, t), other(record, t + 1);
        one.wait_with(other);
        const float first = part.added_to(sums[t], one.dots());
        const float second = part.added_to(sums[t + 1], other.dots());
        sums[t] = pinned(first), sums[t + 1] = pinned(second);
      }
    }
  }

  template <typename Visit>
  __device__ void each(uint32_t, Visit visit) const {
#pragma unroll
    for (uint32_t t = 0; t < kTokens; ++t) visit(t, 0, sums[t]);
  }
};
#endif

struct Tiling {
  uint32_t tile;            // 16 tokens, or with WMMA up to 64.
  uint32_t splits, blocks;  // Of a workgroup, which is (a team, splits, blocks of rows).
  uint32_t experts;
  uint32_t room;  // The floats of LDS that a team has.
};

// The grid is (tiles, blocks of rows), so that workgroups which read the same
// weights start together. An expert has few tiles, so there it is the other way.
template <uint32_t Decoder, bool Rounded>
__global__ void __launch_bounds__(kMaxTeams* kTeam)
    gfx_quantized_many(Matrix stack, Output output, const uint32_t* __restrict__ records, Slots slots,
                       Tiling tiling) {
  using Format = FormatOf<Decoder>;
  using Own = Sums<Format, Rounded>;
  constexpr uint32_t kRecordWords = Places<Rounded, kHasWmma>::kRecordWords;
  const uint32_t tile = slots.slots ? blockIdx.y : blockIdx.x, first = tile * tiling.tile;
  if (tiling.tile > Own::kTokens) __builtin_trap();
  if (slots.ends_by(first)) return;
  const uint32_t split = __builtin_amdgcn_readfirstlane(threadIdx.y);
  const uint32_t depth = __builtin_amdgcn_readfirstlane(threadIdx.z);
  const uint32_t block = (slots.slots ? blockIdx.x : blockIdx.y) * tiling.blocks + depth;
  const uint32_t expert = slots.slots ? Constant<uint32_t>(slots.tile_experts)[tile] : 0;
  const bool is_held = expert < tiling.experts;
  const Matrix matrix = stack.of(expert);
  const uint32_t steps = matrix.steps();
  float* const rooms = reinterpret_cast<float*>(lds) + depth * tiling.splits * tiling.room;
  const typename Format::Codes codes;
  Row<Format> rows[Own::kRows];
#pragma unroll
  for (uint32_t r = 0; r < Own::kRows; ++r) rows[r] = {matrix, output.row(block, Own::place(r))};
  const uint32_t tokens = slots.filled(first, tiling.tile);
  records += size_t{first / kRecordTokens} * steps * kRecordWords;

  float biases[Own::kRows];
#pragma unroll
  for (uint32_t r = 0; r < Own::kRows; ++r) {
    biases[r] = is_held && !split ? output.bias_of(expert, output.row(block, Own::place(r))) : 0;
  }
  Own sums(biases);
#pragma nounroll
  for (uint32_t step = is_held ? split : steps; step < steps; step += tiling.splits) {
    sums.add(codes, matrix, rows, step, records + step * kRecordWords, steps * kRecordWords, tokens);
  }
  sums.each(tokens, [&](uint32_t t, uint32_t r, float sum) {
    rooms[split * tiling.room + t * kTeam + Own::place(r)] = sum;
  });
  __syncthreads();
  // The loop had no registers for these, so they are fetched back once.
  const Slots listed{pinned_scalar(slots.slots)};
  const auto factors = Constant<float>(pinned_scalar(is_held ? output.factors : nullptr));
  output.store<true>(block, rooms, tiling.room, tiling.splits, split, tokens, factors,
                     [&](uint32_t t) { return listed[first + t]; });
}

}  // namespace vllm_gfx::quantized
