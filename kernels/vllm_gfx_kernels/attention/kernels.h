// SPDX-License-Identifier: Apache-2.0
//
// The kernels. A sequence's rows are numbered token by token, for each KV head.
// A workgroup takes a block of them through a segment of the keys, a tile at a
// time. Scores are kept in base 2.
#pragma once

#include <cmath>

#include "cache.h"

namespace vllm_gfx::attention {

// A floor for running maxima. From minus infinity, a row with no key so far
// would give NaN.
constexpr float kLowest = -1e30f;
constexpr float kLog2E = 1.44269504f;

// How the workgroups share out a step, and where the results go.
struct Sharing {
  uint32_t heads;  // For each KV head.
  uint32_t block_rows;
  // Each sequence has at least so many workgroups for each KV head. With fewer
  // blocks of rows than that, it splits its keys.
  uint32_t budget;
  uint32_t out_token_stride, out_head_stride;

  __device__ uint32_t blocks(uint32_t rows) const {
    return (rows + block_rows - 1) / block_rows;
  }
  // Many rows take long to merge, which pays only for longer segments.
  __device__ uint32_t segments(uint32_t blocks, uint32_t keys) const {
    const uint32_t most = blocks <= 4 ? (keys + kKeys - 1) / kKeys : keys / 256;
    return std::max(std::min(budget / blocks, most), 1u);
  }
};

struct Step {
  uint32_t sequences, kv_heads, key_size, table_stride;
  uint32_t query_token_stride, query_head_stride;
  uint32_t is_ragged;  // A sequence may have more blocks than the budget.
  uint32_t has_float_sinks;
  float scale, soft_cap;
  int32_t behind, ahead;  // How far a query sees to each side.
  int32_t behind_in_image;
  uint32_t images;  // For each sequence.
};

struct Span {
  int32_t first, last;
};

// The keys that a query sees. The tokens of an image also see each other.
__device__ __forceinline__ Span keys_seen(int32_t position, int32_t length,
                                          const Span* images, const Step& step) {
  Span seen{position - step.behind, position + step.ahead};
#pragma unroll 1
  for (uint32_t i = 0; i < step.images; ++i) {
    const Span image = images[i];
    if (image.first <= position && position <= image.last)
      seen = {std::min(seen.first,
                       std::max(image.first, position - step.behind_in_image)),
              std::max(seen.last, image.last)};
  }
  return {std::max(seen.first, 0), std::min(seen.last, length - 1)};
}

// __syncthreads would also have RDNA wait for every load, and empty its cache.
__device__ __forceinline__ void sync_lds() {
#ifdef __AMDGCN__
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
#else
  __syncthreads();
#endif
}

// The same value, of which the compiler can work nothing out before it knows
// `when`. It would otherwise hold dozens of addresses in registers throughout.
template <typename T>
__device__ __forceinline__ T fresh(T value, int32_t when) {
  asm("" : "+v"(value) : "s"(when));
  return value;
}

template <int Lanes>
__device__ __forceinline__ float largest_of_lanes(float value) {
  return across_lanes<Lanes>(
      value, [](float a, float b) { return __builtin_fmaxf(a, b); });
}

// One lane's part in the running softmax of one row.
template <typename T, uint32_t Rows>
struct Softmax {
  static constexpr uint32_t kShare = Weights<Rows>::kShare;
  static constexpr uint32_t kLanes = kKeys / kShare;

  const uint32_t& lane;
  float largest = kLowest, total = 0;

  __device__ uint32_t row() const { return lane / kLanes; }
  __device__ bool is_first() const { return lane % kLanes == 0; }

  // Turns the row's scores into weights, and leaves what its sums decay by.
  __device__ void weigh(uint32_t* rows, int32_t tile, bool is_all_seen,
                        const float (*scales)[kKeys], float scale, float cap) {
    uint32_t* const own = rows + row() * kRowPitch;
    const int32_t first = lane % kLanes * kShare;
    float scores[kShare];
    __builtin_memcpy(scores, __builtin_assume_aligned(own + first, 16),
                     sizeof(scores));
    const auto each = [&](auto change) {
#pragma unroll
      for (uint32_t i = 0; i < kShare; ++i) change(scores[i], i);
    };
    if (scales)
      each([&](float& score, uint32_t i) { score *= scales[0][first + i]; });
    if (cap > 0) {  // The cap times tanh(score / cap).
      const float inner = 2 * scale * __builtin_amdgcn_rcpf(cap = fresh(cap, tile));
      each([&](float& score, uint32_t) {
        score = 1 - 2 * __builtin_amdgcn_rcpf(
                            __builtin_amdgcn_exp2f(score * inner) + 1);
      });
      scale = cap * kLog2E;
    }
    if (!is_all_seen) {
      const int32_t low = own[kFirstSeen] - tile - first;
      const int32_t high = own[kLastSeen] - tile - first;
      each([&](float& score, int32_t i) {
        if (i < low || i > high) score = -INFINITY;
      });
    }
    float most = -INFINITY;
    each([&](float score, uint32_t) { most = __builtin_fmaxf(most, score); });
    most = __builtin_fmaxf(largest_of_lanes<kLanes>(most) * scale, largest);
    const float decay = __builtin_amdgcn_exp2f(largest - most);
    largest = most;
    total *= decay;
    each([&](float& score, uint32_t) {
      total += score = __builtin_amdgcn_exp2f(fmaf(score, scale, -most));
    });
    if (scales)
      each([&](float& score, uint32_t i) { score *= scales[1][first + i]; });
#pragma unroll
    for (uint32_t i = 0; i < kShare / 2; ++i)
      own[first + i] = pair_of<T>(scores[2 * i], scores[2 * i + 1]);
    if (is_first()) own[kFactor] = __float_as_uint(decay);
  }
};

template <uint32_t Size, uint32_t Rows>
constexpr uint32_t kMostTeams = Rows == kManyRows && Size <= 256 ? 8 : 4;
// On a SIMD of gfx906. Two loaders need fewer registers each than one.
template <uint32_t Size, uint32_t Rows, uint32_t Loaders>
constexpr uint32_t kWaves = Loaders == 2 ? 3 : Size > 256 && Loaders == 4 ? 1 : 2;
// In LDS, where the softmax of few rows always runs over eight.
template <uint32_t Rows>
constexpr uint32_t kTeamWords = std::max(Rows, 8u) * kRowPitch;

// The grid is (workgroups of all sequences, KV heads). A sequence whose keys
// are split leaves its results in `parts` and `logs`, for the merge.
template <typename T, uint32_t Size, uint32_t Rows, uint32_t Loaders,
          uint32_t Bytes>
__global__ void __launch_bounds__((kTeam * kMostTeams<Size, Rows>),
                                  (kWaves<Size, Rows, Loaders>))
    gfx_attention(T* __restrict__ out, float* __restrict__ log_totals,
                  float* __restrict__ parts, float* __restrict__ logs,
                  const T* __restrict__ queries, const char* __restrict__ pages,
                  const int32_t* __restrict__ tables,
                  const uint32_t* __restrict__ starts,
                  const int32_t* __restrict__ lengths,
                  const void* __restrict__ sinks, const Span* __restrict__ images,
                  const float* __restrict__ key_scale,
                  const float* __restrict__ value_scale, const Sharing sharing,
                  const Step step, const Pages layout) {
  using Product = Products<T, Size, Rows, Loaders>;
  using Loader = Cache<T, Size, Bytes, Loaders, Product>;
  using Row = Softmax<T, Rows>;
  alignas(16) __shared__ uint32_t shared_chunk[Loader::kLdsWords];
  alignas(16) uint32_t own_chunk[16];
  uint32_t* const chunk = Product::kIsAlone ? own_chunk : shared_chunk;
  alignas(16) __shared__ float scales[2][kKeys];
  alignas(16) extern __shared__ uint32_t all_rows[];
  const uint32_t kv_head = blockIdx.y;
  uint32_t lane = threadIdx.x % kTeam;
  const uint32_t team =
      Product::kIsAlone ? 0 : __builtin_amdgcn_readfirstlane(threadIdx.x / kTeam);
  uint32_t* const rows = all_rows + team * kTeamWords<Rows>;

  uint32_t sequence = blockIdx.x / sharing.budget;
  uint32_t index = blockIdx.x % sharing.budget;
  if (step.is_ragged) {
    const auto first_of = [&](uint32_t i) {
      return starts[i] * sharing.heads / sharing.block_rows + i * sharing.budget;
    };
    sequence = 0;
    for (uint32_t past = step.sequences; past - sequence > 1;) {
      const uint32_t middle = (sequence + past) / 2;
      if (first_of(middle) <= blockIdx.x)
        sequence = middle;
      else
        past = middle;
    }
    index = blockIdx.x - first_of(sequence);
  }
  const uint32_t start = starts[sequence], tokens = starts[sequence + 1] - start;
  if (tokens == 0) return;
  const uint32_t blocks = sharing.blocks(tokens * sharing.heads);
  const int32_t length = lengths[sequence];
  const uint32_t segments = sharing.segments(blocks, length);
  const uint32_t segment = index / blocks;
  if (segment >= segments) return;
  // Late tokens take longest, so they start first.
  const uint32_t block = blocks - 1 - index % blocks;
  const uint32_t first_row = block * sharing.block_rows;
  const uint32_t last_row =
      std::min(first_row + sharing.block_rows, tokens * sharing.heads) - 1;
  const uint32_t team_row = first_row + team * Rows;
  const bool has_rows = Product::kIsAlone || team_row <= last_row;

  const auto seen_by = [&](uint32_t row) {
    return keys_seen(length - tokens + row / sharing.heads, length,
                     images + sequence * step.images, step);
  };
  const Span earliest = seen_by(first_row), latest = seen_by(last_row);
  int32_t first = earliest.first / kGroup * kGroup, end = latest.last + 1;
  const uint32_t tiles = (std::max(end - first, 0) + kKeys - 1) / kKeys;
  const uint32_t share = tiles / segments, longer = tiles % segments;
  first += (segment * share + std::min(segment, longer)) * kKeys;
  end = std::min(first + int32_t((share + (segment < longer)) * kKeys), end);

  const size_t part_row =
      ((size_t{sequence} * step.kv_heads + kv_head) * sharing.budget +
       block * segments + segment) * sharing.block_rows + team * Rows;
  Row softmax{lane};
  const auto reports = [&] {
    return softmax.is_first() && softmax.row() < Rows &&
           team_row + softmax.row() <= last_row;
  };
  if (segment > 0 && first >= end) {
    if (reports()) logs[part_row + softmax.row()] = -INFINITY;
    return;
  }

  // A row's place in a tensor of tokens and heads. The last stands in for those
  // past it.
  const auto place_of = [&](uint32_t row, uint32_t token_stride,
                            uint32_t head_stride) {
    row = std::min(team_row + row, last_row);
    return (row / sharing.heads - first_row / sharing.heads) * token_stride +
           (kv_head * sharing.heads + row % sharing.heads) * head_stride;
  };
  const size_t first_token = start + first_row / sharing.heads;
  if (softmax.is_first()) {
    const Span seen = seen_by(std::min(team_row + softmax.row(), last_row));
    rows[softmax.row() * kRowPitch + kFirstSeen] = seen.first;
    rows[softmax.row() * kRowPitch + kLastSeen] = seen.last;
  }
  if (sinks && segment == 0) {  // A sink is a key with no value.
    const uint32_t head = place_of(softmax.row(), 0, 1);
    const float sink = step.has_float_sinks
                           ? static_cast<const float*>(sinks)[head]
                           : float(static_cast<const T*>(sinks)[head]);
    softmax.largest = __builtin_fmaxf(sink * kLog2E, kLowest);
    softmax.total = softmax.is_first() && sink > -INFINITY;
  }
  const bool has_scales = Bytes == 1 && layout.has_scales;
  const float scale = __uint_as_float(__builtin_amdgcn_readfirstlane(
      __float_as_uint(step.scale * (key_scale ? *key_scale : 1))));

  Product product{lane};
  Loader cache{pages + kv_head * layout.head_stride,
               tables + size_t{sequence} * step.table_stride,
               layout, team, lane, uint32_t(end - 1)};
  // The queries pass through LDS with the keys, since many would not fit there.
  queries += first_token * step.query_token_stride;
  using Piece = Vector<uint32_t, 16 / Row::kLanes>;
  uint32_t query_offset =
      place_of(softmax.row(), step.query_token_stride, step.query_head_stride) *
          sizeof(T) +
      lane % Row::kLanes * sizeof(Piece);
  Piece query[Loader::kPieces];
  const auto fetch = [&](uint32_t dimension) {
    cache.fetch_keys(dimension);
    if (!has_rows) return forget(query);
#pragma unroll
    for (uint32_t p = 0; p < Loader::kPieces; ++p)
      query[p] = loaded<Piece>(queries + dimension + 32 * p, query_offset);
  };
  const auto fetch_tile = [&](int32_t tile) {
    if (tile >= end) return forget(cache.keys), forget(query);
    cache.move_to(tile);
    fetch(0);
  };
  const auto scale_sums = [&] {
#pragma unroll
    for (uint32_t r = 0; r < Product::kSumRows; ++r) {
      const float factor =
          __uint_as_float(rows[product.sum_row(r) * kRowPitch + kFactor]);
#pragma unroll
      for (uint32_t d = 0; d < Product::kDimensions; ++d)
        product.sums[d][r] *= factor;
    }
  };
  // A single team has registers to spare for them.
  const auto forget_addresses = [&](int32_t when) {
    if (!Product::kIsAlone) lane = fresh(lane, when) % kTeam;
  };

  fetch_tile(first);
#pragma unroll 1
  for (int32_t tile = first; tile < end; tile += kKeys) {
    forget_addresses(tile);
#pragma unroll
    for (uint32_t k = 0; k < Product::kScoreKeys; ++k)
#pragma unroll
      for (uint32_t r = 0; r < Product::kScoreRows; ++r) product.scores[k][r] = 0;
    const auto stage_keys = [&] {
      sync_lds();
      cache.stage_keys(chunk);
      if (has_rows)
#pragma unroll
        for (uint32_t p = 0; p < Loader::kPieces; ++p)
          reinterpret_cast<Piece*>(rows + softmax.row() * kRowPitch +
                                   16 * p)[lane % Row::kLanes] = query[p];
      sync_lds();
    };
    constexpr uint32_t dimensions = 2 * Product::kKeyWords;
    __builtin_assume(step.key_size > dimensions || Size == dimensions);
#pragma unroll 1
    for (uint32_t next = dimensions; next < step.key_size; next += dimensions) {
      stage_keys();
      fetch(next);
      if (has_rows) product.add_scores(chunk, rows);
    }
    stage_keys();
    forget_addresses(tile);
    cache.turn_to_values();
    cache.fetch_values(0);
    if (has_rows) product.add_scores(chunk, rows);

    forget_addresses(tile);
    sync_lds();
    if (has_scales) cache.stage_scales(scales);
    if (has_rows)
#pragma unroll
      for (uint32_t r = 0; r < Product::kWholeRows; ++r)
#pragma unroll
        for (uint32_t k = 0; k < Product::kWholeKeys; ++k)
          rows[product.row_start(r) + product.score_key(k)] =
              __float_as_uint(product.score(k, r));
    sync_lds();
    cache.stage_values(chunk, 0);
    if (has_rows)
      softmax.weigh(rows, tile,
                    tile >= latest.first && tile + int(kKeys) <= earliest.last + 1,
                    has_scales ? scales : nullptr, scale, step.soft_cap);
    sync_lds();

    forget_addresses(tile);
    if (has_rows && tile > first) scale_sums();
#pragma unroll 1
    for (uint32_t next = Product::kValueKeys; next < kKeys;
         next += Product::kValueKeys) {
      cache.fetch_values(next);
      if (has_rows) product.add_values(chunk, rows, next - Product::kValueKeys);
      sync_lds();
      cache.stage_values(chunk, next);
      sync_lds();
    }
    fetch_tile(tile + kKeys);
    if (has_rows) product.add_values(chunk, rows, kKeys - Product::kValueKeys);
  }

  forget_addresses(-1);
  const float value_factor =
      has_scales ? 1 / kScaleLift : value_scale ? *value_scale : 1;
  // A row with no key, such as a graph's padding, gets zeros.
  const float total = sum_of_lanes<Row::kLanes>(softmax.total);
  sync_lds();
  if (softmax.is_first())
    rows[softmax.row() * kRowPitch + kFactor] = __float_as_uint(
        total == 0 ? 0 : value_factor * __builtin_amdgcn_rcpf(total));
  sync_lds();
  if (!has_rows) return;
  scale_sums();
  const float log = softmax.largest + __builtin_amdgcn_logf(total);
  const uint32_t all_heads = step.kv_heads * sharing.heads;
  if (reports() && segments > 1)
    logs[part_row + softmax.row()] = log;
  else if (reports() && log_totals)
    log_totals[first_token * all_heads + place_of(softmax.row(), all_heads, 1)] =
        log / kLog2E;
#pragma unroll
  for (uint32_t r = 0; r < Product::kSumRows; ++r) {
    const uint32_t row = product.sum_row(r);
    if (team_row + row > last_row) break;
    const auto store = [&]<typename Out>(Out* base, uint32_t offset) {
#pragma unroll
      for (uint32_t d = 0; d < Product::kDimensions; ++d)
        base[offset + product.dimension(d)] = Out(product.sums[d][r]);
    };
    if (segments > 1)
      store(parts + part_row * Size, row * Size);
    else
      store(out + first_token * sharing.out_token_stride,
            place_of(row, sharing.out_token_stride, sharing.out_head_stride));
  }
}

constexpr uint32_t kMergeLanes = 16;  // They share out a row's segments.
constexpr uint32_t kMergeColumns = kMergeLanes;  // Each lane stores one.
constexpr uint32_t kMergeThreads = 64 / kMergeColumns * kMergeLanes;

// Weighs the segments of a row together. The grid is (`most_rows` for each
// sequence, KV heads, pieces of 64 dimensions).
template <typename T>
__global__ void __launch_bounds__(kMergeThreads)
    gfx_attention_merge(T* __restrict__ out, float* __restrict__ log_totals,
                        const float* __restrict__ parts,
                        const float* __restrict__ logs,
                        const uint32_t* __restrict__ starts,
                        const int32_t* __restrict__ lengths,
                        const Sharing sharing, const uint32_t most_rows,
                        const uint32_t kv_heads, const uint32_t size) {
  const uint32_t sequence = blockIdx.x / most_rows, row = blockIdx.x % most_rows;
  const uint32_t start = starts[sequence], kv_head = blockIdx.y;
  const uint32_t rows = (starts[sequence + 1] - start) * sharing.heads;
  if (row >= rows) return;
  const uint32_t segments =
      sharing.segments(sharing.blocks(rows), lengths[sequence]);
  if (segments == 1) return;
  const size_t first =
      ((size_t{sequence} * kv_heads + kv_head) * sharing.budget +
       row / sharing.block_rows * segments) * sharing.block_rows +
      row % sharing.block_rows;
  const uint32_t lane = threadIdx.x % kMergeLanes;
  const uint32_t column =
      blockIdx.z * 64 + threadIdx.x / kMergeLanes * kMergeColumns;
  const auto log_of = [&](uint32_t segment) {
    uint32_t offset = std::min(segment, segments - 1) * sharing.block_rows * 4;
    const float log = loaded<float>(logs + first, offset);
    return segment < segments ? log : -INFINITY;
  };

  float largest = kLowest, total = 0;
  Vector<float, kMergeColumns> sums = {};
  const auto add = [&]<uint32_t kAtOnce>(uint32_t next) {
    float found[kAtOnce], most = largest;
    decltype(sums) part[kAtOnce];
#pragma unroll
    for (uint32_t i = 0; i < kAtOnce; ++i)
      found[i] = log_of(next + i * kMergeLanes + lane);
#pragma unroll
    for (uint32_t i = 0; i < kAtOnce; ++i) {
      // A segment with no keys has no part. The first always has one.
      const uint32_t segment =
          found[i] == -INFINITY ? 0 : next + i * kMergeLanes + lane;
      uint32_t offset = (segment * (sharing.block_rows * size) + column) * 4;
      part[i] = loaded<decltype(sums)>(parts + first * size, offset);
      most = __builtin_fmaxf(most, found[i]);
    }
    most = largest_of_lanes<kMergeLanes>(most);
    const float decay = __builtin_amdgcn_exp2f(largest - most);
    largest = most;
    total *= decay;
    sums *= decay;
#pragma unroll
    for (uint32_t i = 0; i < kAtOnce; ++i) {
      const float weight = __builtin_amdgcn_exp2f(found[i] - largest);
      total += weight;
      sums += part[i] * weight;
    }
  };
  if (segments <= kMergeLanes)
    add.template operator()<1>(0);
  else
#pragma unroll 1
    for (uint32_t next = 0; next < segments; next += 4 * kMergeLanes)
      add.template operator()<4>(next);
  total = sum_of_lanes<kMergeLanes>(total);
  float own = 0;
#pragma unroll
  for (uint32_t i = 0; i < kMergeColumns; ++i) {
    const float sum = sum_of_lanes<kMergeLanes>(sums[i]);
    own = lane == i ? sum : own;
  }
  const size_t token = start + row / sharing.heads;
  const uint32_t head = kv_head * sharing.heads + row % sharing.heads;
  out[token * sharing.out_token_stride + head * sharing.out_head_stride +
      column + lane] = T(total == 0 ? 0 : own * __builtin_amdgcn_rcpf(total));
  if (log_totals && lane == 0 && column == 0)
    log_totals[token * kv_heads * sharing.heads + head] =
        (largest + __builtin_amdgcn_logf(total)) / kLog2E;
}

}  // namespace vllm_gfx::attention
