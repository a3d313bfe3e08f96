// SPDX-License-Identifier: Apache-2.0
//
// wvSplitK_dot: one to five tokens through a linear layer, on chips that have a
// dot instruction and few registers (gfx906, gfx908, gfx1030).
//
// A workgroup owns 16 rows of the weights. Its teams of 64 threads take turns
// along them, 128 columns at a step. Sixteen neighbouring lanes share four
// rows, so one load of activations serves four of weights, and the final sum
// stays inside a DPP row whatever the wave size. Each weight is read once.

#include <ATen/core/Tensor.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <cuda_runtime.h>
#include <torch/library.h>

#include <cstdint>
#include <optional>
#include <type_traits>

namespace {

constexpr int kMaxTokens = 5;
constexpr uint32_t kChunk = 8;  // Elements in one lane's load.
constexpr uint32_t kLanesPerRow = 16;
constexpr uint32_t kRowsPerLane = 4;
constexpr uint32_t kTeam = 64;
constexpr uint32_t kMaxTeams = 8;
constexpr uint32_t kRows = kTeam / kLanesPerRow * kRowsPerLane;
constexpr uint32_t kStep = kLanesPerRow * kChunk;
// Byte offsets within a workgroup's rows are 32 bits wide.
constexpr int64_t kMaxStride = INT32_MAX / kRows;

using Chunk = uint32_t __attribute__((ext_vector_type(kChunk / 2)));

// Strides are in elements.
struct Layout {
  uint32_t rows, columns;
  uint32_t weight_stride, x_stride;
  uint32_t bias_token_stride, bias_row_stride;
};

#if defined(__gfx906__) || defined(__gfx908__) || defined(__gfx1030__)
  #define HAS_WVSPLITK_DOT

// sum + a.x * b.x + a.y * b.y, in fp32.
template <typename T>
__device__ float dot2(uint32_t a, uint32_t b, float sum) {
  if constexpr (std::is_same_v<T, c10::Half>) {
    using Pair = _Float16 __attribute__((ext_vector_type(2)));
    return __builtin_amdgcn_fdot2(__builtin_bit_cast(Pair, a),
                                  __builtin_bit_cast(Pair, b), sum, false);
  } else {  // A bfloat16 is the upper half of a float.
    sum = fmaf(__uint_as_float(a << 16), __uint_as_float(b << 16), sum);
    return fmaf(__uint_as_float(a & 0xffff0000),
                __uint_as_float(b & 0xffff0000), sum);
  }
}

// Each of 16 neighbouring lanes gets the sum of them all.
template <int Distance = kLanesPerRow / 2>
__device__ float row_sum(float value) {
  constexpr int kRotateRight = 0x120;
  value += __int_as_float(__builtin_amdgcn_update_dpp(
      0, __float_as_int(value), kRotateRight + Distance, 0xf, 0xf, true));
  if constexpr (Distance > 1) return row_sum<Distance / 2>(value);
  return value;
}

// A uniform base and a 32-bit offset make one instruction, and one register.
__device__ const Chunk* chunk_at(const void* base, uint32_t bytes) {
  return reinterpret_cast<const Chunk*>(static_cast<const char*>(base) + bytes);
}
#endif

template <typename T, int Tokens>
__global__ void __launch_bounds__(kTeam* kMaxTeams)
    wvSplitK_dot_(const T* __restrict__ weight, const T* __restrict__ x,
                  const T* __restrict__ bias, T* __restrict__ out,
                  const Layout layout, const uint32_t teams) {
#ifdef HAS_WVSPLITK_DOT
  alignas(16) __shared__ float partial[kMaxTeams][Tokens][kRows];
  const uint32_t team = threadIdx.y, lane = threadIdx.x % kLanesPerRow;
  const uint32_t own_row = threadIdx.x % kTeam / kLanesPerRow * kRowsPerLane;
  const uint32_t first_row = blockIdx.x * kRows;
  const uint32_t last_row = layout.rows - 1 - first_row;
  weight += size_t{first_row} * layout.weight_stride;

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
      partial[team][t][own_row + r] = row_sum(sum[t][r]);
  __syncthreads();

  #pragma unroll 1
  for (uint32_t i = team * kTeam + threadIdx.x; i < Tokens * kRows;
       i += teams * kTeam) {
    const uint32_t t = i / kRows, row = first_row + i % kRows;
    if (row >= layout.rows) continue;
    float total = 0;
    if (bias)
      total = bias[t * layout.bias_token_stride + row * layout.bias_row_stride];
  #pragma unroll 1
    for (uint32_t each = 0; each < teams; ++each)
      total += partial[each][t][i % kRows];
    out[t * layout.rows + row] = T(total);
  }
#else
  __builtin_trap();
#endif
}

// As many teams as still have enough steps each to pay for their final sums.
uint32_t team_count(int64_t columns, int64_t tokens) {
  const int64_t least_steps = tokens <= 2 ? 2 : 4;
  uint32_t teams = kMaxTeams;
  while (teams > 1 && teams * least_steps * kStep > columns) teams /= 2;
  return teams;
}

template <typename T, int Tokens = kMaxTokens>
void launch(const at::Tensor& weight, const at::Tensor& x, const void* bias,
            at::Tensor& out, const Layout& layout) {
  if constexpr (Tokens > 1) {
    if (x.size(0) < Tokens)
      return launch<T, Tokens - 1>(weight, x, bias, out, layout);
  }
  const uint32_t teams = team_count(layout.columns, Tokens);
  const dim3 grid((layout.rows + kRows - 1) / kRows), block(kTeam, teams);
  const cudaStream_t stream = at::cuda::getCurrentCUDAStream();
  wvSplitK_dot_<T, Tokens><<<grid, block, 0, stream>>>(
      weight.const_data_ptr<T>(), x.const_data_ptr<T>(),
      static_cast<const T*>(bias), out.mutable_data_ptr<T>(), layout, teams);
}

// x @ weight.T + bias, summed in fp32 and rounded once.
at::Tensor wvSplitK_dot(const at::Tensor& weight, const at::Tensor& x,
                        const std::optional<at::Tensor>& bias) {
  TORCH_CHECK(weight.dim() == 2 && x.dim() == 2 && x.size(1) == weight.size(1),
              "cannot multiply ", x.sizes(), " by the transpose of ",
              weight.sizes());
  const int64_t tokens = x.size(0), rows = weight.size(0), columns = x.size(1);
  const auto dtype = x.scalar_type();
  TORCH_CHECK(1 <= tokens && tokens <= kMaxTokens, "x must have 1 to ",
              kMaxTokens, " rows, not ", tokens);
  TORCH_CHECK(dtype == at::kHalf || dtype == at::kBFloat16,
              "x must be float16 or bfloat16");
  for (const at::Tensor& other : {weight, bias.value_or(x)})
    TORCH_CHECK(other.scalar_type() == dtype && other.device() == x.device(),
                "the weights and the bias must have x's dtype and device");
  TORCH_CHECK(
      columns % kChunk == 0 && weight.stride(1) == 1 && x.stride(1) == 1,
      "rows must be contiguous, and a multiple of 8 long");
  for (const int64_t size : {rows, columns, weight.stride(0), x.stride(0)})
    TORCH_CHECK(size <= kMaxStride, "sizes and strides must be at most ",
                kMaxStride);

  const at::cuda::OptionalCUDAGuard device_guard(x.device());
  at::Tensor out = x.new_empty({tokens, rows});
  if (rows == 0) return out;
  Layout layout{uint32_t(rows), uint32_t(columns), uint32_t(weight.stride(0)),
                uint32_t(x.stride(0)), 0, 0};
  const void* bias_data = nullptr;
  if (bias) {
    const at::Tensor broadcast = bias->expand({tokens, rows});
    layout.bias_token_stride = broadcast.stride(0);
    layout.bias_row_stride = broadcast.stride(1);
    bias_data = broadcast.const_data_ptr();
  }
  if (dtype == at::kHalf)
    launch<c10::Half>(weight, x, bias_data, out, layout);
  else
    launch<c10::BFloat16>(weight, x, bias_data, out, layout);
  return out;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(_rocm_C, library) {
  library.def("wvSplitK_dot(Tensor weight, Tensor x, Tensor? bias) -> Tensor");
  library.impl("wvSplitK_dot", c10::kCUDA, &wvSplitK_dot);
}
