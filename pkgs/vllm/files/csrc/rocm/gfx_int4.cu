// SPDX-License-Identifier: Apache-2.0
//
// The operators for gfx_int4_kernels.cuh, which describes the layout. Each is
// one launch that depends on shapes alone, so a graph can capture it.

#include <ATen/core/Tensor.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <optional>

// CMake builds this file for these two targets alone.
#if !defined(__HIP_DEVICE_COMPILE__) || defined(__gfx906__) || \
    defined(__gfx1030__)

  #include "gfx_int4_kernels.cuh"

namespace vllm::gfx_int4 {
namespace {

using at::Tensor;
using Optional = std::optional<Tensor>;

constexpr int64_t kMaxTokensInTile = 4;
constexpr int64_t kMaxRows = 65535 * kTeamRows;
constexpr int64_t kMaxMatrixBytes = int64_t{1} << 32;

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

template <typename T>
T* address(const Optional& tensor) {
  return tensor ? static_cast<T*>(tensor->data_ptr()) : nullptr;
}

void check(const char* name, const Optional& tensor, at::ScalarType type,
           at::IntArrayRef sizes, const Tensor& weights) {
  if (!tensor) return;
  TORCH_CHECK(tensor->scalar_type() == type && tensor->sizes() == sizes &&
                  tensor->is_contiguous() &&
                  tensor->device() == weights.device(),
              "gfx_int4: ", name, " must be contiguous ", type, " ", sizes,
              " on ", weights.device(), ", and is ", tensor->scalar_type(), " ",
              tensor->sizes(), " with strides ", tensor->strides(), " on ",
              tensor->device());
}

// The sizes of one matrix, or of each in a stack, checked.
struct Matrix {
  int64_t rows, columns, groups;

  Matrix(int64_t dimensions, const Tensor& weights, const Tensor& scales,
         const Optional& zeros) {
    TORCH_CHECK(weights.dim() == dimensions && scales.dim() == dimensions,
                "gfx_int4: weights and scales must have ", dimensions,
                " dimensions");
    rows = weights.size(-2);
    columns = weights.size(-1) * 2;
    groups = scales.size(-1);
    TORCH_CHECK(rows > 0 && rows % kLaneRows == 0 && rows <= kMaxRows &&
                    columns > 0 && rows * columns / 2 < kMaxMatrixBytes &&
                    groups > 0 && columns % (groups * 8) == 0,
                "gfx_int4: ", rows, " rows of ", columns, " weights in ",
                groups, " groups are not supported");
    auto sizes = weights.sizes().vec();
    check("weights", weights, at::kByte, sizes, weights);
    sizes.back() = groups;
    check("scales", scales, at::kHalf, sizes, weights);
    sizes[dimensions - 2] = rows / 2;
    check("zeros", zeros, at::kByte, sizes, weights);
  }
};

// How a product with a matrix is launched. It does not depend on the batch.
struct Plan {
  Shape shape;
  bool wide_groups;

  explicit Plan(const Matrix& matrix) {
    const int64_t group = matrix.columns / matrix.groups;
    TORCH_CHECK(group % kChunk == 0 &&
                    (matrix.groups == 1 || (group & (group - 1)) == 0),
                "gfx_int4: a group size of ", group, " is not supported");
    wide_groups = group % (4 * kChunk) == 0;
    shape.rows = matrix.rows;
    shape.chunks = matrix.columns / kChunk;
    shape.groups = matrix.groups;
    shape.group_shift =
        matrix.groups == 1 ? 31 : __builtin_ctzll(group / kChunk);
    // A wave of 64 is two teams. Splitting K gives more waves, but each team
    // needs two steps to repay its start and its sums, and with an odd number
    // of steps one team idles for the last.
    const int64_t steps = divide_up(shape.chunks, kLanesAlongK);
    const bool splits = steps >= 4 && (steps % 2 == 0 || steps > 16);
    shape.teams_along_k =
        splits ? std::min<int64_t>(steps / 4 * 2, kMaxTeams) : 1;
    shape.teams_along_n = splits ? 1 : 2;
  }

  template <typename Kernel, typename... Arguments>
  void launch(Kernel kernel, int64_t tiles, int64_t tokens_in_tile,
              Arguments... arguments) const {
    const dim3 grid(tiles,
                    divide_up(shape.rows, shape.teams_along_n * kTeamRows));
    const dim3 block(kTeamLanes, shape.teams_along_k, shape.teams_along_n);
    const size_t lds = block.y * block.z * tokens_in_tile * sizeof(Exchange);
    const cudaStream_t stream = at::cuda::getCurrentCUDAStream();
    kernel<<<grid, block, lds, stream>>>(arguments...);
  }
};

template <int Tokens>
auto dense_kernel(bool zeros, bool wide) {
  return zeros ? (wide ? gfx_int4_dense_kernel<Tokens, true, true>
                       : gfx_int4_dense_kernel<Tokens, true, false>)
               : (wide ? gfx_int4_dense_kernel<Tokens, false, true>
                       : gfx_int4_dense_kernel<Tokens, false, false>);
}

auto moe_kernel(bool zeros, bool wide) {
  return zeros ? (wide ? gfx_int4_moe_kernel<true, true>
                       : gfx_int4_moe_kernel<true, false>)
               : (wide ? gfx_int4_moe_kernel<false, true>
                       : gfx_int4_moe_kernel<false, false>);
}

}  // namespace

// [tokens, K] -> [tokens, N]. The weights are read once for every four tokens.
Tensor gfx_int4_gemm(const Tensor& x, const Tensor& weights,
                     const Tensor& scales, const Optional& zeros,
                     const Optional& bias) {
  const Matrix matrix(2, weights, scales, zeros);
  const Plan plan(matrix);
  const int64_t tokens = x.size(0);
  check("x", x, at::kHalf, {tokens, matrix.columns}, weights);
  check("bias", bias, at::kHalf, {matrix.rows}, weights);

  const at::cuda::OptionalCUDAGuard guard(x.device());
  Tensor out = x.new_empty({tokens, matrix.rows});
  if (tokens == 0) return out;
  const int64_t tiles = divide_up(tokens, kMaxTokensInTile);
  const int64_t tokens_in_tile = divide_up(tokens, tiles);
  const auto choose = std::array{dense_kernel<1>, dense_kernel<2>,
                                 dense_kernel<3>, dense_kernel<4>};
  plan.launch(choose[tokens_in_tile - 1](zeros.has_value(), plan.wide_groups),
              tiles, tokens_in_tile, address<_Float16>(out),
              address<_Float16>(x), address<uint8_t>(weights),
              address<_Float16>(scales), address<uint8_t>(zeros),
              address<_Float16>(bias), plan.shape, uint32_t(tokens));
  return out;
}

// Each token times each expert that it chose, and times `factors` if there are
// any: [tokens, top_k, N]. `x` has a row for each token, or for each choice.
Tensor gfx_int4_moe_gemm(const Tensor& x, const Tensor& weights,
                         const Tensor& scales, const Optional& zeros,
                         const Tensor& choices, const Optional& factors,
                         const Optional& expert_map) {
  const Matrix matrix(3, weights, scales, zeros);
  const Plan plan(matrix);
  const int64_t tokens = choices.size(0), top_k = choices.size(1);
  const int64_t per_input = x.size(0) == tokens ? top_k : 1;
  const int64_t mapped = expert_map ? expert_map->numel() : 0;
  TORCH_CHECK(top_k > 0, "gfx_int4: a token must choose an expert");
  check("x", x, at::kHalf, {tokens * top_k / per_input, matrix.columns},
        weights);
  check("choices", choices, at::kInt, {tokens, top_k}, weights);
  check("factors", factors, at::kFloat, {tokens, top_k}, weights);
  check("expert_map", expert_map, at::kInt, {mapped}, weights);

  const at::cuda::OptionalCUDAGuard guard(x.device());
  Tensor out = x.new_empty({tokens, top_k, matrix.rows});
  if (tokens == 0) return out;
  plan.launch(moe_kernel(zeros.has_value(), plan.wide_groups), tokens * top_k,
              1, address<_Float16>(out), address<_Float16>(x),
              address<uint8_t>(weights), address<_Float16>(scales),
              address<uint8_t>(zeros), address<uint32_t>(choices),
              address<float>(factors), address<uint32_t>(expert_map),
              plan.shape, uint32_t(weights.size(0)), uint32_t(mapped),
              uint32_t(per_input));
  return out;
}

// The matrix as fp16 [N, K]. Any group size that is a multiple of 8 will do.
Tensor gfx_int4_dequantize(const Tensor& weights, const Tensor& scales,
                           const Optional& zeros) {
  const Matrix matrix(2, weights, scales, zeros);
  const at::cuda::OptionalCUDAGuard guard(weights.device());
  Tensor out = scales.new_empty({matrix.rows, matrix.columns});
  const int64_t words = matrix.columns / 8;
  const dim3 grid(matrix.rows, divide_up(words, kDequantizeThreads));
  const cudaStream_t stream = at::cuda::getCurrentCUDAStream();
  gfx_int4_dequantize_kernel<<<grid, kDequantizeThreads, 0, stream>>>(
      address<Half8>(out), address<uint32_t>(weights),
      address<_Float16>(scales), address<uint8_t>(zeros), words / matrix.groups,
      matrix.groups);
  return out;
}

}  // namespace vllm::gfx_int4

using namespace vllm::gfx_int4;

TORCH_LIBRARY_FRAGMENT(_rocm_C, ops) {
  ops.def(
      "gfx_int4_gemm(Tensor x, Tensor weights, Tensor scales, Tensor? zeros, "
      "Tensor? bias) -> Tensor");
  ops.impl("gfx_int4_gemm", c10::kCUDA, &gfx_int4_gemm);
  ops.def(
      "gfx_int4_moe_gemm(Tensor x, Tensor weights, Tensor scales, "
      "Tensor? zeros, Tensor choices, Tensor? factors, Tensor? expert_map) -> "
      "Tensor");
  ops.impl("gfx_int4_moe_gemm", c10::kCUDA, &gfx_int4_moe_gemm);
  ops.def(
      "gfx_int4_dequantize(Tensor weights, Tensor scales, Tensor? zeros) -> "
      "Tensor");
  ops.impl("gfx_int4_dequantize", c10::kCUDA, &gfx_int4_dequantize);
}

#endif
