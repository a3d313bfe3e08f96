// SPDX-License-Identifier: Apache-2.0
//
// wvSplitK_dot: up to 32 tokens through a linear layer, on chips that have a
// dot instruction and few registers.
//
// A workgroup owns 16 rows of the weights. Its teams of 64 threads take turns
// along them, 128 columns at a step. Sixteen neighbouring lanes share four
// rows, so one load of activations serves four of weights, and the final sum
// stays inside a DPP row whatever the wave size. Each weight is read once for
// every eight tokens.

#include <type_traits>

#include "../device.h"
#include "../host.h"

namespace vllm_gfx::dot_gemm {
namespace {

constexpr int kMaxTokens = 32;
constexpr int kMaxTokensInTile = 8;
constexpr uint32_t kChunk = 8;  // Elements in one lane's load.
constexpr uint32_t kLanesPerRow = 16;
constexpr uint32_t kRowsPerLane = 4;
constexpr uint32_t kTeam = 64;
constexpr uint32_t kMaxTeams = 8;
constexpr uint32_t kRows = kTeam / kLanesPerRow * kRowsPerLane;
constexpr uint32_t kStep = kLanesPerRow * kChunk;
// Byte offsets within a workgroup's rows are 32 bits wide.
constexpr int64_t kMaxStride = INT32_MAX / kRows;
constexpr int64_t kMaxRows = 65535 * kRows;

using Chunk = uint32_t __attribute__((ext_vector_type(kChunk / 2)));

// Strides are in elements.
struct Layout {
  uint32_t rows, columns, tokens;
  uint32_t weight_stride, x_stride;
  uint32_t bias_token_stride, bias_row_stride;
};

// sum + a.x * b.x + a.y * b.y, in fp32.
template <typename T>
__device__ float dot2(uint32_t a, uint32_t b, float sum) {
  if constexpr (std::is_same_v<T, _Float16>) {
    using Pair = _Float16 __attribute__((ext_vector_type(2)));
    return __builtin_amdgcn_fdot2(__builtin_bit_cast(Pair, a),
                                  __builtin_bit_cast(Pair, b), sum, false);
  } else {  // A bfloat16 is the upper half of a float.
    sum = fmaf(__uint_as_float(a << 16), __uint_as_float(b << 16), sum);
    return fmaf(__uint_as_float(a & 0xffff0000),
                __uint_as_float(b & 0xffff0000), sum);
  }
}

// A uniform base and a 32-bit offset make one instruction, and one register.
__device__ const Chunk* chunk_at(const void* base, uint32_t bytes) {
  return reinterpret_cast<const Chunk*>(static_cast<const char*>(base) + bytes);
}

// The grid is (tiles of tokens, tiles of rows), so that workgroups which read
// the same weights start together. The last tile overlaps the one before it.
template <typename T, int Tokens>
__global__ void __launch_bounds__(kTeam* kMaxTeams)
    wvSplitK_dot_(const T* __restrict__ weight, const T* __restrict__ x,
                  const T* __restrict__ bias, T* __restrict__ out,
                  const Layout layout, const uint32_t teams) {
  alignas(16) __shared__ float partial[kMaxTeams][Tokens][kRows];
  const uint32_t team = threadIdx.y, lane = threadIdx.x % kLanesPerRow;
  const uint32_t own_row = threadIdx.x % kTeam / kLanesPerRow * kRowsPerLane;
  const uint32_t new_token = blockIdx.x * Tokens;
  const uint32_t first_token = min(new_token, layout.tokens - Tokens);
  const uint32_t first_row = blockIdx.y * kRows;
  const uint32_t last_row = layout.rows - 1 - first_row;
  weight += size_t{first_row} * layout.weight_stride;
  x += size_t{first_token} * layout.x_stride;

  // Rows past the last repeat it, and are not stored.
  uint32_t row_start[kRowsPerLane];
#pragma unroll
  for (uint32_t r = 0; r < kRowsPerLane; ++r)
    row_start[r] = min(own_row + r, last_row) * layout.weight_stride * 2;

  float sum[Tokens][kRowsPerLane] = {};
#pragma unroll 1
  for (uint32_t at = (team * kStep + lane * kChunk) * 2;
       at < layout.columns * 2; at += teams * kStep * 2) {
    Chunk w[kRowsPerLane], a[Tokens];
#pragma unroll
    for (uint32_t r = 0; r < kRowsPerLane; ++r)
      w[r] = __builtin_nontemporal_load(chunk_at(weight, row_start[r] + at));
#pragma unroll
    for (int t = 0; t < Tokens; ++t)
      a[t] = *chunk_at(x, t * layout.x_stride * 2 + at);
    // All of a step's loads are in flight before the first is waited for.
    __builtin_amdgcn_sched_barrier(0);
#pragma unroll
    for (uint32_t i = 0; i < kChunk / 2; ++i)
#pragma unroll
      for (int t = 0; t < Tokens; ++t)
#pragma unroll
        for (uint32_t r = 0; r < kRowsPerLane; ++r)
          sum[t][r] = dot2<T>(w[r][i], a[t][i], sum[t][r]);
  }

#pragma unroll
  for (int t = 0; t < Tokens; ++t)
#pragma unroll
    for (uint32_t r = 0; r < kRowsPerLane; ++r)
      // The sixteen lanes write the same value to the same place.
      partial[team][t][own_row + r] = sum_of_lanes<kLanesPerRow>(sum[t][r]);
  __syncthreads();

#pragma unroll 1
  for (uint32_t i = team * kTeam + threadIdx.x; i < Tokens * kRows;
       i += teams * kTeam) {
    const uint32_t t = first_token + i / kRows, row = first_row + i % kRows;
    if (row >= layout.rows || t < new_token) continue;
    float total = 0;
    if (bias)
      total = bias[t * layout.bias_token_stride + row * layout.bias_row_stride];
#pragma unroll 1
    for (uint32_t each = 0; each < teams; ++each)
      total += partial[each][i / kRows][i % kRows];
    out[t * layout.rows + row] = T(total);
  }
}

// As many teams as still have enough steps each to pay for their final sums.
uint32_t team_count(int64_t columns, int64_t tokens) {
  const int64_t least_steps = tokens <= 2 ? 2 : 4;
  uint32_t teams = kMaxTeams;
  while (teams > 1 && teams * least_steps * kStep > columns) teams /= 2;
  return teams;
}

template <typename T, int Tokens = kMaxTokensInTile>
void multiply(const Tensor& weight, const Tensor& x, const Optional& bias,
              const Tensor& out, const Layout& layout) {
  const int64_t tiles = divide_up(layout.tokens, kMaxTokensInTile);
  if constexpr (Tokens > 1) {
    if (divide_up(layout.tokens, tiles) < Tokens)
      return multiply<T, Tokens - 1>(weight, x, bias, out, layout);
  }
  const uint32_t teams = team_count(layout.columns, Tokens);
  launch(out, wvSplitK_dot_<T, Tokens>,
         dim3(tiles, divide_up(layout.rows, kRows)),
         dim3(kTeam, teams), 0, address<T>(weight), address<T>(x),
         address<T>(bias), address<T>(out), layout, teams);
}

// A bias's stride along a dimension of the result, counted from the last.
uint32_t broadcast_stride(const Optional& bias, int64_t from_last,
                          int64_t size) {
  const int64_t dimension = bias ? bias->dim() - 1 - from_last : -1;
  if (dimension < 0 || bias->size(dimension) == 1) return 0;
  STD_TORCH_CHECK(bias->dim() <= 2 && bias->size(dimension) == size,
                  "the bias must match the result, and is ",
                  text(sizes_of(*bias)));
  return bias->stride(dimension);
}

// x @ weight.T + bias, summed in fp32 and rounded once.
Tensor wvSplitK_dot(const Tensor& weight, const Tensor& x,
                    const Optional& bias) {
  STD_TORCH_CHECK(
      weight.dim() == 2 && x.dim() == 2 && x.size(1) == weight.size(1),
      "cannot multiply ", text(sizes_of(x)), " by the transpose of ",
      text(sizes_of(weight)));
  const int64_t tokens = x.size(0), rows = weight.size(0), columns = x.size(1);
  const ScalarType dtype = x.scalar_type();
  STD_TORCH_CHECK(1 <= tokens && tokens <= kMaxTokens, "x must have 1 to ",
                  kMaxTokens, " rows, not ", tokens);
  STD_TORCH_CHECK(dtype == ScalarType::Half || dtype == ScalarType::BFloat16,
                  "x must be float16 or bfloat16");
  for (const Tensor& other : {weight, bias.value_or(x)})
    STD_TORCH_CHECK(
        other.scalar_type() == dtype && other.device() == x.device(),
        "the weights and the bias must have x's dtype and device");
  STD_TORCH_CHECK(
      columns % kChunk == 0 && weight.stride(1) == 1 && x.stride(1) == 1,
      "rows must be contiguous, and a multiple of 8 long");
  STD_TORCH_CHECK(rows <= kMaxRows, "there must be at most ", kMaxRows, " rows");
  for (const int64_t size : {columns, weight.stride(0), x.stride(0)})
    STD_TORCH_CHECK(size <= kMaxStride, "sizes and strides must be at most ",
                    kMaxStride);

  const Layout layout{uint32_t(rows),
                      uint32_t(columns),
                      uint32_t(tokens),
                      uint32_t(weight.stride(0)),
                      uint32_t(x.stride(0)),
                      broadcast_stride(bias, 1, tokens),
                      broadcast_stride(bias, 0, rows)};
  Tensor out = new_empty(x, {tokens, rows});
  if (rows == 0) return out;
  if (dtype == ScalarType::Half)
    multiply<_Float16>(weight, x, bias, out, layout);
  else
    multiply<BFloat16>(weight, x, bias, out, layout);
  return out;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(vllm_gfx, CUDA, library) {
  library.impl("wvSplitK_dot", TORCH_BOX(&wvSplitK_dot));
}

}  // namespace vllm_gfx::dot_gemm
