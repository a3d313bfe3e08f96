// SPDX-License-Identifier: Apache-2.0
//
// Products of fp16 activations and 4-bit weights, for GPUs that have a dot
// instruction and no matrix unit. Nothing here depends on the wave size.
//
// A matrix of N rows (outputs) and K columns (inputs) is laid out as vLLM's
// Triton MoE kernel has it. Of two values in a byte, the first is the low one.
//
//   weights  [N, K / 2]       uint8
//   scales   [N, groups]      fp16
//   zeros    [N / 2, groups]  uint8; without them, every zero point is 8
#pragma once

#include <hip/hip_runtime.h>

#include <cstdint>

namespace vllm::gfx_int4 {

// In one step a lane takes a chunk of each of its rows. A team is 8 lanes
// along K by 4 along N, and so never spans two waves. A workgroup is
// (the lanes of a team, teams along K, teams along N).
constexpr uint32_t kChunk = 32;
constexpr uint32_t kLaneRows = 4;
constexpr uint32_t kLanesAlongK = 8;
constexpr uint32_t kTeamLanes = 32;
constexpr uint32_t kTeamRows = kTeamLanes / kLanesAlongK * kLaneRows;
constexpr uint32_t kMaxTeams = 16;
constexpr uint32_t kDequantizeThreads = 128;

using Half2 = _Float16 __attribute__((ext_vector_type(2)));
using Half8 = _Float16 __attribute__((ext_vector_type(8)));
using Words = uint32_t __attribute__((ext_vector_type(4)));

// The LDS that a team needs for each token.
union Exchange {
  Words activations[kTeamLanes];
  float sums[kTeamRows];
};

struct Shape {
  uint32_t rows;
  uint32_t chunks;       // In a row.
  uint32_t groups;       // In a row.
  uint32_t group_shift;  // A chunk's group is chunk >> group_shift.
  // blockDim.y and blockDim.z, which would each cost a wait for memory.
  uint32_t teams_along_k, teams_along_n;
};

// An address that the whole wave shares. It is hidden from the compiler, which
// would otherwise add such addresses up in every lane.
class Base {
  using Global = const __attribute__((address_space(1))) char*;
  Global address;

 public:
  __device__ explicit Base(const void* start) : address((Global)start) {
    asm("" : "+s"(address));
  }

  template <typename T>
  __device__ T load(uint32_t index) const {
    T value;
    __builtin_memcpy(&value, address + index * uint32_t{sizeof(T)}, sizeof(T));
    return value;
  }
};

__device__ __forceinline__ Half2 as_halves(uint32_t bits) {
  return __builtin_bit_cast(Half2, bits);
}

// Hides a constant from the compiler, which then keeps it in a register.
__device__ __forceinline__ uint32_t in_register(uint32_t value) {
  asm("" : "+v"(value));
  return value;
}

// Eight weights less their zero point, exactly, in the pairs (0, 4), (1, 5),
// (2, 6) and (3, 7). In fp16, bit 0 of 1024 and bit 4 of 64 are both worth 1.
struct Unpacker {
  const uint32_t bits_of_1024 = in_register(0x64006400);
  const uint32_t bits_of_64 = in_register(0x54005400);

  __device__ Half2 low_plus_1024(uint32_t word) const {
    return as_halves((word & 0x000f000f) | bits_of_1024);
  }

  __device__ Half2 high_plus_64(uint32_t word) const {
    return as_halves((word & 0x00f000f0) | bits_of_64);
  }

  // The zero point is one of the two that low_plus_1024 gave.
  __device__ void unpack(uint32_t word, Half2 zeros_plus_1024, int which,
                         Half2 (&pairs)[4]) const {
    const Half2 zeros_plus_64 = zeros_plus_1024 - _Float16(1024 - 64);
    const _Float16 zero_plus_1024 = zeros_plus_1024[which];
    const _Float16 zero_plus_64 = zeros_plus_64[which];
    pairs[0] = low_plus_1024(word) - zero_plus_1024;
    pairs[1] = high_plus_64(word) - zero_plus_64;
    pairs[2] = low_plus_1024(word >> 8) - zero_plus_1024;
    pairs[3] = high_plus_64(word >> 8) - zero_plus_64;
  }
};

// Eight activations in the pairs that the weights come in.
__device__ __forceinline__ Words paired(Half8 x) {
  return __builtin_bit_cast(
      Words, __builtin_shufflevector(x, x, 0, 4, 1, 5, 2, 6, 3, 7));
}

// Orders a wave's use of LDS. It binds the compiler, and is no instruction.
__device__ __forceinline__ void sync_wave() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

template <int Control, typename T>
__device__ __forceinline__ T from_other_lane(T value) {
  return __builtin_bit_cast(
      T, __builtin_amdgcn_update_dpp(0, __builtin_bit_cast(int, value), Control,
                                     0xf, 0xf, true));
}

template <int Lane, typename T>
__device__ __forceinline__ T from_lane_of_quad(T value) {
  return from_other_lane<Lane * 0x55>(value);
}

__device__ __forceinline__ float sum_of_8_lanes(float value) {
  value += from_other_lane<0xb1>(value);         // quad_perm:[1,0,3,2]
  value += from_other_lane<0x4e>(value);         // quad_perm:[2,3,0,1]
  return value + from_other_lane<0x141>(value);  // row_half_mirror
}

__device__ __forceinline__ uint32_t first_row_of_team(Shape shape) {
  return (blockIdx.y * shape.teams_along_n + threadIdx.z) * kTeamRows;
}

// Whether this thread stores the row first_row_of_team(shape) + threadIdx.x.
__device__ __forceinline__ bool stores_a_row(Shape shape) {
  return threadIdx.y == 0 && threadIdx.x < kTeamRows &&
         first_row_of_team(shape) + threadIdx.x < shape.rows;
}

// The scales and zero points of a lane's rows, for one chunk. With WideGroups,
// the four lanes of a quad are in one group, so each fetches one row's.
template <bool HasZeros, bool WideGroups>
struct Group {
  static constexpr uint32_t kFetched = WideGroups ? 1 : kLaneRows;
  uint16_t scale_bits[kFetched];
  uint8_t zero_bytes[(kFetched + 1) / 2];

  __device__ Group(const _Float16* scales, const uint8_t* zeros, Shape shape,
                   uint32_t row, uint32_t chunk) {
    const uint32_t group = chunk >> shape.group_shift;
    if (WideGroups) row += threadIdx.x % 4;
#pragma unroll
    for (size_t r = 0; r < kFetched; ++r) {
      scale_bits[r] = Base(scales + r * shape.groups)
                          .load<uint16_t>(row * shape.groups + group);
      if (HasZeros && r % 2 == 0) {
        zero_bytes[r / 2] = Base(zeros + r / 2 * shape.groups)
                                .load<uint8_t>(row / 2 * shape.groups + group);
      }
    }
  }

  template <int Row>
  __device__ _Float16 scale() const {
    const uint32_t bits = scale_bits[WideGroups ? 0 : Row];
    return as_halves(WideGroups ? from_lane_of_quad<Row>(bits) : bits).x;
  }

  // Those of Row and the next, in bits 0 to 3 and 16 to 19.
  template <int Row>
  __device__ uint32_t zero_pair() const {
    if (!HasZeros) return 0x00080008;
    const uint32_t byte = zero_bytes[WideGroups ? 0 : Row / 2];
    const uint32_t pair = byte | byte << 12;
    return WideGroups ? from_lane_of_quad<Row>(pair) : pair;
  }
};

// The workgroup's rows times each token. `finish(token, row, sum)` is called
// once for each. Every thread of the workgroup must come here.
template <int Tokens, bool HasZeros, bool WideGroups, typename Finish>
__device__ __forceinline__ void multiply(const _Float16* const (&x)[Tokens],
                                         const uint8_t* weights,
                                         const _Float16* scales,
                                         const uint8_t* zeros, Shape shape,
                                         Finish finish) {
  extern __shared__ Exchange exchanges[];
  Exchange* const exchange =
      exchanges + (threadIdx.z * shape.teams_along_k + threadIdx.y) * Tokens;
  const uint32_t along_k = threadIdx.x % kLanesAlongK;
  const uint32_t along_n = threadIdx.x / kLanesAlongK;
  // A lane past the last row repeats it: the others need its activations.
  const uint32_t row = min(first_row_of_team(shape) + along_n * kLaneRows,
                           shape.rows - kLaneRows);
  const Unpacker unpacker;

  float sums[Tokens][kLaneRows] = {};
#pragma nounroll
  for (uint32_t chunk = threadIdx.y * kLanesAlongK + along_k;
       chunk < shape.chunks; chunk += shape.teams_along_k * kLanesAlongK) {
    // The four lanes that share a chunk fetch a quarter of its activations
    // each. They leave this loop together.
    Half8 quarters[Tokens];
#pragma unroll
    for (int t = 0; t < Tokens; ++t) {
      quarters[t] = Base(x[t]).load<Half8>(chunk * 4 + along_n);
    }
    const Group<HasZeros, WideGroups> group(scales, zeros, shape, row, chunk);
    Words words[kLaneRows];
#pragma unroll
    for (size_t r = 0; r < kLaneRows; ++r) {
      words[r] = Base(weights + r * shape.chunks * sizeof(Words))
                     .load<Words>(row * shape.chunks + chunk);
    }
    __builtin_amdgcn_sched_barrier(0);  // Start every load before any wait.

    sync_wave();
#pragma unroll
    for (int t = 0; t < Tokens; ++t) {
      exchange[t].activations[threadIdx.x] = paired(quarters[t]);
    }
    sync_wave();

    const _Float16 scale[] = {
        group.template scale<0>(), group.template scale<1>(),
        group.template scale<2>(), group.template scale<3>()};
    const Half2 zeros_plus_1024[] = {
        unpacker.low_plus_1024(group.template zero_pair<0>()),
        unpacker.low_plus_1024(group.template zero_pair<2>())};

    float unscaled[Tokens][kLaneRows] = {};
#pragma unroll
    for (uint32_t quarter = 0; quarter < 4; ++quarter) {
      Half2 pairs[kLaneRows][4];
#pragma unroll
      for (uint32_t r = 0; r < kLaneRows; ++r) {
        unpacker.unpack(words[r][quarter], zeros_plus_1024[r / 2], r % 2,
                        pairs[r]);
      }
#pragma unroll
      for (int t = 0; t < Tokens; ++t) {
        const Words activations =
            exchange[t].activations[quarter * kLanesAlongK + along_k];
#pragma unroll
        for (int p = 0; p < 4; ++p) {
#pragma unroll
          for (uint32_t r = 0; r < kLaneRows; ++r) {
            unscaled[t][r] = __builtin_amdgcn_fdot2(
                pairs[r][p], as_halves(activations[p]), unscaled[t][r], false);
          }
        }
      }
    }
#pragma unroll
    for (int t = 0; t < Tokens; ++t) {
#pragma unroll
      for (uint32_t r = 0; r < kLaneRows; ++r) {
        sums[t][r] = __builtin_fmaf(unscaled[t][r], scale[r], sums[t][r]);
      }
    }
  }

  sync_wave();
#pragma unroll
  for (int t = 0; t < Tokens; ++t) {
#pragma unroll
    for (uint32_t r = 0; r < kLaneRows; ++r) {
      // All eight lanes have the same sum, and store it in the same place.
      exchange[t].sums[along_n * kLaneRows + r] = sum_of_8_lanes(sums[t][r]);
    }
  }
  __syncthreads();
  if (!stores_a_row(shape)) return;
  float totals[Tokens] = {};
#pragma nounroll
  for (uint32_t team = 0; team < shape.teams_along_k; ++team) {
#pragma unroll
    for (int t = 0; t < Tokens; ++t) {
      totals[t] += exchange[team * Tokens + t].sums[threadIdx.x];
    }
  }
#pragma unroll
  for (int t = 0; t < Tokens; ++t) {
    finish(t, first_row_of_team(shape) + threadIdx.x, totals[t]);
  }
}

// out = x @ matrix.T + bias. The grid is (tiles of tokens, tiles of rows), so
// that workgroups which read the same weights start together.
template <int Tokens, bool HasZeros, bool WideGroups>
__global__ void __launch_bounds__(kMaxTeams* kTeamLanes)
    gfx_int4_dense_kernel(_Float16* __restrict__ out,
                          const _Float16* __restrict__ x,
                          const uint8_t* __restrict__ weights,
                          const _Float16* __restrict__ scales,
                          const uint8_t* __restrict__ zeros,
                          const _Float16* __restrict__ bias, Shape shape,
                          uint32_t tokens) {
  const uint32_t first = blockIdx.x * Tokens;
  const _Float16* inputs[Tokens];
#pragma unroll
  for (uint32_t t = 0; t < Tokens; ++t) {
    inputs[t] = x + size_t{min(first + t, tokens - 1)} * shape.chunks * kChunk;
  }
  multiply<Tokens, HasZeros, WideGroups>(
      inputs, weights, scales, zeros, shape,
      [&](uint32_t t, uint32_t row, float sum) {
        if (first + t >= tokens) return;
        if (bias) sum += bias[row];
        out[size_t{first + t} * shape.rows + row] = sum;
      });
}

// A choice is one token's choice of one expert, and has one row of `out`. The
// grid is (choices, tiles of rows), whichever experts they name. An expert
// that this GPU does not hold gives zeros.
template <bool HasZeros, bool WideGroups>
__global__ void __launch_bounds__(kMaxTeams* kTeamLanes) gfx_int4_moe_kernel(
    _Float16* __restrict__ out, const _Float16* __restrict__ x,
    const uint8_t* __restrict__ weights, const _Float16* __restrict__ scales,
    const uint8_t* __restrict__ zeros, const uint32_t* __restrict__ choices,
    const float* __restrict__ factors, const uint32_t* __restrict__ expert_map,
    Shape shape, uint32_t experts, uint32_t mapped_experts,
    uint32_t choices_per_input) {
  const uint32_t choice = blockIdx.x;
  uint32_t expert = choices[choice];  // -1 reads as too large.
  if (expert_map) {
    expert = expert < mapped_experts ? expert_map[expert] : experts;
  }
  out += size_t{choice} * shape.rows;
  if (expert >= experts) {
    if (stores_a_row(shape)) out[first_row_of_team(shape) + threadIdx.x] = 0;
    return;
  }
  const float factor = factors ? factors[choice] : 1.0f;
  const size_t pairs_before = size_t{expert} * (shape.rows / 2);
  const size_t rows_before = size_t{expert} * shape.rows;
  const _Float16* const inputs[] = {x + size_t{choice / choices_per_input} *
                                            shape.chunks * kChunk};
  multiply<1, HasZeros, WideGroups>(
      inputs, weights + rows_before * shape.chunks * sizeof(Words),
      scales + rows_before * shape.groups,
      HasZeros ? zeros + pairs_before * shape.groups : nullptr, shape,
      [&](uint32_t, uint32_t row, float sum) { out[row] = sum * factor; });
}

// The matrix in fp16, each value rounded once. A thread takes a word of eight
// weights, and the grid is (rows, tiles of words).
__global__ void __launch_bounds__(kDequantizeThreads)
    gfx_int4_dequantize_kernel(Half8* __restrict__ out,
                               const uint32_t* __restrict__ weights,
                               const _Float16* __restrict__ scales,
                               const uint8_t* __restrict__ zeros,
                               uint32_t words_per_group, uint32_t groups) {
  const size_t row = blockIdx.x;
  const uint32_t column = blockIdx.y * kDequantizeThreads + threadIdx.x;
  const uint32_t group = column / words_per_group;
  if (group >= groups) return;
  const size_t index = row * groups * words_per_group + column;
  const uint32_t word = weights[index];
  const _Float16 scale = scales[row * groups + group];
  const uint32_t zero =
      zeros ? zeros[row / 2 * groups + group] >> (row % 2 * 4) : 8;
  Half2 pairs[4];
  const Unpacker unpacker;
  unpacker.unpack(word, unpacker.low_plus_1024(zero), 0, pairs);
  Half8 values;
#pragma unroll
  for (int p = 0; p < 4; ++p) {
    const Half2 scaled = pairs[p] * scale;
    values[p] = scaled.x, values[p + 4] = scaled.y;
  }
  out[index] = values;
}

}  // namespace vllm::gfx_int4
