// SPDX-License-Identifier: Apache-2.0
//
// A team is 64 threads, and has a block of 64 rows. The teams that share a block
// each take some of its steps. Their sums meet in LDS, always in the same order.
#pragma once

#include "../device.h"

namespace vllm_gfx::quantized {

constexpr uint32_t kTeam = 64, kMaxTeams = 8;

// As in launch.py. SiLU and GELU have all gates and then all values, and
// gpt-oss's alternate. The sigmoid is a shared expert's gate, and is in float32.
enum Activation : uint32_t { kNoActivation, kSilu, kGelu, kSwigluOai, kSigmoid };

extern __shared__ Words lds[];

__device__ __forceinline__ float gated(Activation activation, float gate, float value) {
  float steep = gate;
  if (activation == kGelu) steep *= 1.59576912f + 0.0713548163f * gate * gate;
  if (activation == kSwigluOai) {
    constexpr float kLimit = 7;
    gate = gate > kLimit ? kLimit : gate;
    value = (value > kLimit ? kLimit : value < -kLimit ? -kLimit : value) + 1;
    steep = 1.702f * gate;
  }
  return gate * sigmoid(steep) * value;
}

struct Output {
  void* out;
  const uint16_t* bias;
  const float* factors;
  uint32_t rows;   // Of the matrix.
  uint32_t count;  // Of the rows of `out`.
  Activation activation;
  uint32_t bfloat16;  // The type of the activations, the bias and `out`.

  __device__ bool is_in_halves() const { return activation == kSilu || activation == kGelu; }

  // The row of one of a block's 64 places. One past the end repeats the last.
  __device__ uint32_t row(uint32_t block, uint32_t place) const {
    if (!is_in_halves()) return min(block * kTeam + place, rows - 1);
    return min(block * (kTeam / 2) + place % (kTeam / 2), rows / 2 - 1) +
           (place < kTeam / 2 ? 0 : rows / 2);
  }

  __device__ float bias_of(uint32_t expert, uint32_t row) const {
    return bias ? widened(bias[expert * rows + row], bfloat16) : 0;
  }

  // Adds up the teams' sums, which are [teams, Rooms, `room` floats] with a row of 64
  // for each token. It stores them in the row that find(token) gives, times that
  // row's one of `by`, if there are any. The teams share the tokens.
  template <bool IsPrefill, uint32_t Rooms = 1, typename Find>
  __device__ void store(uint32_t block, const float* sums, uint32_t room, uint32_t teams,
                        uint32_t team, uint32_t tokens, Constant<float> by, Find find) const {
    const bool is_gated = is_in_halves() || activation == kSwigluOai;
    const uint32_t place = pinned(threadIdx.x);
    // The compiler may shift in a vector register, and then fail to make an address of it.
    const uint32_t width = __builtin_amdgcn_readfirstlane(rows >> is_gated);
    const uint32_t column = block * (kTeam >> is_gated) + place;
    if (place >= kTeam >> is_gated || column >= width) return;
    const auto of_team = [&](const float* own) { return Rooms == 1 ? *own : *own + own[room]; };
    const auto total = [&](const float* own) {
      float sum = of_team(own);
#pragma nounroll
      for (uint32_t other = 1; other < teams; ++other) sum += of_team(own + other * Rooms * room);
      return sum;
    };
    sums += (place << (activation == kSwigluOai)) + team * kTeam;
    uint32_t byte = 2 * column;
    const auto put = [&](uint32_t row, float sum) {
      const uint16_t bits = bfloat16 ? pinned(uint32_t{narrowed(sum, true)}) : narrowed(sum, false);
      Base(static_cast<uint16_t*>(out) + size_t{row} * width).put(byte = pinned(byte), bits);
    };
    if (IsPrefill && teams == 1 && activation == kNoActivation) {
      constexpr uint32_t kAtOnce = 8;  // Their factors lie far apart, and share one wait.
#pragma nounroll
      for (uint32_t first = 0; first < tokens; first += kAtOnce) {
        uint32_t to[kAtOnce];
        float own[kAtOnce];
#pragma unroll
        for (uint32_t t = 0; t < kAtOnce; ++t) to[t] = find(min(first + t, tokens - 1)), own[t] = 1;
        if (by) {
#pragma unroll
          for (uint32_t t = 0; t < kAtOnce; ++t) own[t] = by[to[t]];
        }
#pragma unroll
        for (uint32_t t = 0; t < kAtOnce; ++t) {
          if (t && first + t >= tokens) break;
          put(to[t], of_team(sums + (first + t) * kTeam) * own[t]);
        }
      }
      return;
    }
#pragma nounroll
    for (uint32_t t = team; t < tokens; t += teams, sums += teams * kTeam) {
      const uint32_t to = find(t);
      float sum = total(sums) * (by ? by[to] : 1);
      if (is_gated) sum = gated(activation, sum, total(sums + (is_in_halves() ? kTeam / 2 : 1)));
      if (activation == kSigmoid) static_cast<float*>(out)[to] = sigmoid(sum);
      else put(to, sum);
    }
  }
};

}  // namespace vllm_gfx::quantized
