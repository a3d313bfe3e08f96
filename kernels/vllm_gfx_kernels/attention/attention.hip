// SPDX-License-Identifier: Apache-2.0
//
// The operators of paged attention. README.md describes the kernels, and
// launch.py the arguments.

#include "../host.h"
#include "kernels.h"

namespace vllm_gfx::attention {
namespace {

constexpr int64_t kFar = 1 << 30;  // Further than any sequence is long.

void check_heads(const char* name, const Tensor& tensor, const Tensor& out) {
  STD_TORCH_CHECK(tensor.dim() == 3 && tensor.stride(2) == 1 &&
                      tensor.size(0) == out.size(0) &&
                      tensor.size(1) == out.size(1) &&
                      tensor.scalar_type() == out.scalar_type() &&
                      tensor.device() == out.device() &&
                      tensor.stride(0) < 1 << 23,
                  name, " must be [tokens, heads, size] with the type and the ",
                  "device of the result, and is ", text(sizes_of(tensor)));
}

// Checks what both operators take. A step that splits no keys has no parts.
Sharing sharing_of(const Tensor& out, const Optional& log_totals,
                   const Optional& parts, const Optional& logs,
                   const Tensor& starts, const Tensor& lengths, int64_t kv_heads,
                   int64_t block_rows) {
  check_heads("out", out, out);
  STD_TORCH_CHECK(out.scalar_type() == ScalarType::Half ||
                      out.scalar_type() == ScalarType::BFloat16,
                  "the result must be float16 or bfloat16");
  STD_TORCH_CHECK(kv_heads > 0 && out.size(1) % kv_heads == 0,
                  "each KV head must have as many query heads");
  const int64_t sequences = starts.size(0) - 1;
  const int64_t budget = parts && logs ? parts->size(2) : 1;
  check("starts", starts, ScalarType::Int, {sequences + 1}, out);
  check("lengths", lengths, ScalarType::Int, {sequences}, out);
  check("parts", parts, ScalarType::Float,
        {sequences, kv_heads, budget, block_rows, out.size(2)}, out);
  check("logs", logs, ScalarType::Float,
        {sequences, kv_heads, budget, block_rows}, out);
  check("log_totals", log_totals, ScalarType::Float, {out.size(0), out.size(1)},
        out);
  return {uint32_t(out.size(1) / kv_heads), uint32_t(block_rows),
          uint32_t(budget), uint32_t(out.stride(0)), uint32_t(out.stride(1))};
}

// Calls `use` with whichever of the choices is `value`, as a constant.
template <uint32_t... Choices, typename Use>
void with_constant(const char* name, int64_t value, Use use) {
  const bool is_known =
      ((value == Choices &&
        (use(std::integral_constant<uint32_t, Choices>{}), true)) || ...);
  STD_TORCH_CHECK(is_known, "no kernel has ", value, " as its ", name);
}

// The teams that load the cache.
template <typename T, uint32_t Size, uint32_t Rows, typename Use>
void with_loaders(int64_t teams, Use use) {
  const char* const name = "teams that load";
  if constexpr (Rows == kManyRows)
    with_constant<4>(name, std::min<int64_t>(teams, 4), use);
  else if constexpr (kHasTwoKernels<T, Size, Rows>)
    with_constant<1, 2>(name, std::min<int64_t>(teams, 2), use);
  else
    with_constant<1>(name, std::min<int64_t>(teams, 1), use);
}

template <uint32_t Size, typename Use>
void with_team_rows(int64_t rows, Use use) {
  const char* const name = "rows for a team";
  if constexpr (Size == 64)
    with_constant<8, kManyRows>(name, rows, use);
  else if constexpr (Size == 512)
    with_constant<4, kManyRows>(name, rows, use);
  else
    with_constant<6, 8, kManyRows>(name, rows, use);
}

template <typename Use>
void with_type(const Tensor& tensor, Use use) {
  if (tensor.scalar_type() == ScalarType::Half)
    use(address<_Float16>(tensor));
  else
    use(address<BFloat16>(tensor));
}

Pages pages_of(const Tensor& cache, const Tensor& query, int64_t size) {
  const ScalarType type = cache.scalar_type();
  const bool is_fp8 = type == ScalarType::Float8_e4m3fn;
  const int64_t bytes = is_fp8 || type == ScalarType::Char ? 1 : 2;
  STD_TORCH_CHECK(bytes == 1 || type == query.scalar_type(),
                  "the cache must be int8, e4m3fn or of the queries' type");
  STD_TORCH_CHECK(cache.dim() == 4 && cache.stride(3) == 1 &&
                      cache.device() == query.device() &&
                      cache.size(2) % kGroup == 0 &&
                      cache.stride(2) * bytes < 1 << 24 &&
                      cache.size(2) * cache.stride(2) * bytes < kFar,
                  "the cache must be [blocks, KV heads, a multiple of 16, slot]");
  const int64_t slot = cache.size(3), key_size = query.size(2);
  const bool is_latent = slot == key_size && key_size % 64 == 0 && size <= slot;
  const bool has_scales = bytes == 1 && slot == 2 * (size + 4);
  STD_TORCH_CHECK(
      is_latent || (key_size == size && (has_scales || slot == 2 * size)),
      "a slot of ", slot, " does not hold a key of ", key_size,
      " and a value of ", size);
  return {uint64_t(cache.stride(0) * bytes),
          uint64_t(cache.stride(1) * bytes),
          uint32_t(cache.stride(2) * bytes),
          uint32_t(is_latent ? 0 : slot / 2 * bytes),
          uint32_t(cache.size(2)),
          is_fp8,
          has_scales};
}

void attention(const Tensor& out, const Optional& log_totals,
               const Optional& parts, const Optional& logs, const Tensor& starts,
               const Tensor& lengths, const Tensor& query, const Tensor& cache,
               const Tensor& tables, const Optional& sinks,
               const Optional& images, const Optional& key_scale,
               const Optional& value_scale, double scale, double soft_cap,
               int64_t window, bool is_causal, bool window_cuts_images,
               int64_t most_queries, int64_t team_rows, int64_t teams) {
  const int64_t sequences = starts.size(0) - 1, kv_heads = cache.size(1);
  const Sharing sharing = sharing_of(out, log_totals, parts, logs, starts,
                                     lengths, kv_heads, teams * team_rows);
  check_heads("query", query, out);
  const Pages pages = pages_of(cache, query, out.size(2));
  STD_TORCH_CHECK(tables.dim() == 2 && tables.size(0) >= sequences &&
                      tables.stride(1) == 1 && tables.device() == out.device() &&
                      tables.scalar_type() == ScalarType::Int,
                  "tables must have a row of int32 for each sequence");
  STD_TORCH_CHECK(scale > 0, "the scale must be positive");
  const bool has_float_sinks = sinks && sinks->scalar_type() == ScalarType::Float;
  check("sinks", sinks, has_float_sinks ? ScalarType::Float : out.scalar_type(),
        {out.size(1)}, out);
  const int64_t image_count = images ? images->size(1) : 0;
  check("images", images, ScalarType::Int, {sequences, image_count, 2}, out);
  check("key_scale", key_scale, ScalarType::Float, {1}, out);
  check("value_scale", value_scale, ScalarType::Float, {1}, out);

  const int32_t reach = window > 0 ? std::min(window - 1, kFar) : kFar;
  const Step step{
      uint32_t(sequences),
      uint32_t(kv_heads),
      uint32_t(query.size(2)),
      uint32_t(tables.stride(0)),
      uint32_t(query.stride(0)),
      uint32_t(query.stride(1)),
      most_queries * sharing.heads > sharing.block_rows * sharing.budget,
      has_float_sinks,
      float(scale * kLog2E),
      float(soft_cap),
      reach,
      is_causal ? 0 : reach,
      window_cuts_images ? reach : int32_t(kFar),
      uint32_t(image_count)};
  const dim3 grid(
      sequences * sharing.budget +
          step.is_ragged * out.size(0) * sharing.heads / sharing.block_rows,
      kv_heads);
  const int64_t bytes = cache.scalar_type() == out.scalar_type() ? 2 : 1;
  with_constant<64, 128, 256, 512>("head size", out.size(2), [&](auto size) {
    with_team_rows<size>(team_rows, [&](auto rows) {
      STD_TORCH_CHECK((teams <= kMostTeams<size, rows>), "a workgroup cannot have ",
                      teams, " teams of ", team_rows, " rows");
      with_constant<1, 2>("element size", bytes, [&](auto element) {
        with_type(out, [&]<typename T>(T* result) {
          with_loaders<T, size, rows>(teams, [&](auto loaders) {
            launch(out, gfx_attention<T, size, rows, loaders, element>, grid,
                   dim3(teams * kTeam), teams * kTeamWords<rows> * 4, result,
                   address<float>(log_totals), address<float>(parts),
                   address<float>(logs), address<T>(query), address<char>(cache),
                   address<int32_t>(tables), address<uint32_t>(starts),
                   address<int32_t>(lengths), address<void>(sinks),
                   address<Span>(images), address<float>(key_scale),
                   address<float>(value_scale), sharing, step, pages);
          });
        });
      });
    });
  });
}

void attention_merge(const Tensor& out, const Optional& log_totals,
                     const Tensor& parts, const Tensor& logs,
                     const Tensor& starts, const Tensor& lengths,
                     int64_t most_queries) {
  const Sharing sharing = sharing_of(out, log_totals, parts, logs, starts,
                                     lengths, parts.size(1), parts.size(3));
  STD_TORCH_CHECK(sharing.budget > 1 && out.size(2) % 64 == 0,
                  "there are no segments to merge");
  const uint32_t most_rows = std::min<int64_t>(
      most_queries * sharing.heads, sharing.budget / 2 * sharing.block_rows);
  with_type(out, [&]<typename T>(T* result) {
    launch(out, gfx_attention_merge<T>,
           dim3(parts.size(0) * most_rows, parts.size(1), out.size(2) / 64),
           dim3(kMergeThreads), 0, result, address<float>(log_totals),
           address<float>(parts), address<float>(logs),
           address<uint32_t>(starts), address<int32_t>(lengths), sharing, most_rows,
           uint32_t(parts.size(1)), uint32_t(out.size(2)));
  });
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(vllm_gfx, CUDA, library) {
  library.impl("attention", TORCH_BOX(&attention));
  library.impl("attention_merge", TORCH_BOX(&attention_merge));
}

}  // namespace vllm_gfx::attention
