// SPDX-License-Identifier: Apache-2.0
//
// The two products of attention, from LDS: queries by keys, and weights by
// values. A row is one head of one query token, and a team of 64 threads has
// up to 16 rows. A word holds two 16-bit terms.
//
// Each form says which scores and sums a lane holds, and how much of the keys
// and the values is in LDS at a time.
#pragma once

#include <algorithm>
#include <type_traits>

#include "../device.h"

namespace vllm_gfx::attention {

constexpr uint32_t kTeam = 64;
constexpr uint32_t kKeys = 64;  // In a tile.
constexpr uint32_t kManyRows = 16;
// A row has this many words of LDS. They hold a part of its query, and then its
// scores, which become its weights. Then come a factor for its sums, and the
// first and the last key that it sees.
constexpr uint32_t kFactor = kKeys, kFirstSeen = kKeys + 2, kLastSeen = kKeys + 3;
constexpr uint32_t kRowPitch = kKeys + 4;

template <typename T, uint32_t Count>
using Vector = T __attribute__((ext_vector_type(Count)));

template <uint32_t Count, typename T>
__device__ __forceinline__ Vector<uint32_t, Count> words_at(const T* place) {
  return *reinterpret_cast<const Vector<uint32_t, Count>*>(place);
}

// In the softmax a lane has `kShare` keys of one row. It writes their weights
// over the first half of their scores.
template <uint32_t Rows>
struct Weights {
  static constexpr uint32_t kShare = Rows == kManyRows ? 16 : 8;
  __device__ static uint32_t word_of(uint32_t key) {
    return key / kShare * kShare + key % kShare / 2;
  }
};

// In LDS, eight keys' values lie together in four words for each dimension.
// The dimensions are shuffled, so that neither writes nor reads share a bank.
template <uint32_t Size>
struct Values {
  static constexpr uint32_t kOctets = Size / 8;
  __device__ static uint32_t place_of(uint32_t dimension) {
    return dimension % 8 * kOctets + dimension / 8;
  }
  __device__ static uint32_t dimension_at(uint32_t place) {
    return place % kOctets * 8 + place / kOctets;
  }
  __device__ static uint32_t word_of(uint32_t key, uint32_t place) {
    return (key / 8 * Size + place) * 4 + key % 8 / 2;
  }
};

template <typename T>
__device__ __forceinline__ float dot2(uint32_t a, uint32_t b, float sum) {
  if constexpr (std::is_same_v<T, _Float16>) {
    return __builtin_amdgcn_fdot2(as_halves(a), as_halves(b), sum, false);
  } else {  // A bfloat16 is the upper half of a float.
    sum = fmaf(__uint_as_float(a << 16), __uint_as_float(b << 16), sum);
    return fmaf(__uint_as_float(a & 0xffff0000),
                __uint_as_float(b & 0xffff0000), sum);
  }
}

// Qwen3.5-27B's shape has one kernel for a single team, and one for several.
template <typename T, uint32_t Size, uint32_t Rows>
constexpr bool kHasTwoKernels =
    Size == 256 && Rows == 6 && std::is_same_v<T, _Float16>;

// With dot instructions. A lane has four keys, and then four dimensions or
// more, so that what it reads from LDS is used several times. Four neighbours
// have the same keys: they share out the terms of few rows, and the rows of many.
template <typename T, uint32_t Size, uint32_t Rows, uint32_t Loaders>
struct Dots {
  static constexpr bool kIsFew = Rows < kManyRows;
  // The lanes of a single team load just the keys and values that they multiply.
  // Their chunk is then in registers, with four words for each key or dimension.
  static constexpr bool kIsAlone = kHasTwoKernels<T, Size, Rows> && Loaders == 1;
  // The words of one read of keys or queries. Fewer take fewer registers.
  static constexpr uint32_t kRead =
      (Loaders == 1 ? 4 : 2) / (std::is_same_v<T, _Float16> ? 1 : 2);
  static constexpr uint32_t kKeyWords = 16;
  static constexpr uint32_t kKeyPitch = !kIsFew || kRead == 1 ? 20 : kRead == 2 ? 24 : 16;
  static constexpr uint32_t kValueKeys =
      std::max((kIsFew ? 2048 : 4096) / Size, 8u);
  static constexpr uint32_t kScoreKeys = 4, kScoreRows = kIsFew ? Rows : 4;
  static constexpr uint32_t kDimensions = std::max(Size / kTeam, 4u);
  static constexpr uint32_t kAcross = Size / kDimensions;
  static constexpr uint32_t kSumRows = Rows * kAcross / kTeam;
  static_assert(kSumRows * kTeam == Rows * kAcross);

  const uint32_t& lane;
  float scores[kScoreKeys][kScoreRows] = {};
  float sums[kDimensions][kSumRows] = {};

  // Where there are registers for it, neighbours take their keys in different
  // orders. Each then gets one key's whole score in three additions. A single
  // team's keys cannot change places. Its middle two neighbours swap the halves
  // of the rows instead, so that no two read from one bank.
  static constexpr bool kIsRotated = Loaders == 1 && !kIsAlone;
  static constexpr uint32_t kWholeKeys = kIsRotated ? 1 : kScoreKeys;
  static constexpr uint32_t kWholeRows = kIsAlone ? Rows / 2 : kScoreRows;
  __device__ uint32_t score_key(uint32_t k) const {
    return lane / 4 + 16 * (kIsRotated ? k ^ lane % 4 : k);
  }
  __device__ uint32_t row_start(uint32_t r) const {
    if (!kIsAlone) return (kIsFew ? r : lane % 4 + 4 * r) * kRowPitch;
    const bool is_swapped = (lane + 1) & 2;
    return (r + (is_swapped ? kWholeRows : 0)) % Rows * kRowPitch;
  }
  __device__ uint32_t sum_row(uint32_t r) const {
    return lane / kAcross + kTeam / kAcross * r;
  }
  __device__ uint32_t place(uint32_t d) const {
    constexpr uint32_t octets = Values<Size>::kOctets;
    return (lane % kAcross / octets * kDimensions + d) * octets + lane % octets;
  }
  __device__ uint32_t dimension(uint32_t d) const {
    return kIsAlone ? lane * kDimensions + d : Values<Size>::dimension_at(place(d));
  }
  __device__ float score(uint32_t k, uint32_t r) const {
    if constexpr (kIsAlone) {
      const float half =
          scores[k][r] + from_other_lane<0xb1>(scores[k][r + kWholeRows]);
      return half + from_other_lane<0x1b>(half);  // quad_perm:[3,2,1,0]
    }
    if (!kIsRotated) return kIsFew ? sum_of_lanes<4>(scores[k][r]) : scores[k][r];
    const float low = scores[0][r] + from_other_lane<0xb1>(scores[1][r]);
    const float high = scores[2][r] + from_other_lane<0xb1>(scores[3][r]);
    return low + from_other_lane<0x4e>(high);
  }

  __device__ void add_scores(const uint32_t* keys, const uint32_t* rows) {
    const uint32_t first = kIsFew ? lane % 4 * kRead : 0;
#pragma unroll 1
    for (uint32_t word = 0; word < kKeyWords; word += kIsFew ? 4 * kRead : kRead) {
      Vector<uint32_t, kRead> key[kScoreKeys];
#pragma unroll
      for (uint32_t k = 0; k < kScoreKeys; ++k)
        key[k] = words_at<kRead>(
            kIsAlone ? keys + 4 * k : keys + score_key(k) * kKeyPitch + first + word);
#pragma unroll
      for (uint32_t r = 0; r < kScoreRows; ++r) {
        const auto query = words_at<kRead>(rows + row_start(r) + first + word);
#pragma unroll
        for (uint32_t i = 0; i < kRead; ++i)
#pragma unroll
          for (uint32_t k = 0; k < kScoreKeys; ++k)
            scores[k][r] = dot2<T>(query[i], key[k][i], scores[k][r]);
        if (kIsAlone)  // Or they are multiplied only once the next chunk has come.
#pragma unroll
          for (auto& each : scores) each[r] = pinned(each[r]);
      }
    }
  }

  // `first` is the place in the tile of the keys whose values are in LDS.
  __device__ void add_values(const uint32_t* values, const uint32_t* rows,
                             uint32_t first) {
    constexpr uint32_t read = std::is_same_v<T, _Float16> ? 4 : 2;
#pragma unroll 1
    for (uint32_t key = 0; key < kValueKeys; key += 2 * read) {
      Vector<uint32_t, read> value[kDimensions];
#pragma unroll
      for (uint32_t d = 0; d < kDimensions; ++d)
        value[d] = words_at<read>(values + Values<Size>::word_of(key, 0) +
                                  Values<Size>::word_of(0, kIsAlone ? d : place(d)));
#pragma unroll
      for (uint32_t r = 0; r < kSumRows; ++r) {
        const auto weight = words_at<read>(rows + sum_row(r) * kRowPitch +
                                           Weights<Rows>::word_of(first + key));
#pragma unroll
        for (uint32_t i = 0; i < read; ++i)
#pragma unroll
          for (uint32_t d = 0; d < kDimensions; ++d)
            sums[d][r] = dot2<T>(weight[i], value[d][i], sums[d][r]);
        // Otherwise bfloat16 widens every row's weights first, and spills,
        // and a single team waits for the next chunk first.
        if ((kIsAlone || !std::is_same_v<T, _Float16>) && r % 2)
#pragma unroll
          for (uint32_t d = 0; d < kDimensions; ++d) {
            sums[d][r - 1] = pinned(sums[d][r - 1]);
            sums[d][r] = pinned(sums[d][r]);
          }
        if (r % 4 == 3) __builtin_amdgcn_sched_barrier(0);
      }
    }
  }
};

#if defined(__GFX11__) || defined(__GFX12__)

// With RDNA's matrix unit. Each of a team's two waves has half of the keys, and
// then half of the dimensions.
template <typename T, uint32_t Size>
struct Matrices {
  static constexpr bool kIsAlone = false;
  static constexpr uint32_t kKeyWords = 32, kKeyPitch = 36;
  static constexpr uint32_t kValueKeys = std::max(4096 / Size, 16u);
  static constexpr uint32_t kScoreKeys = 2, kWholeKeys = 2;
  static constexpr uint32_t kScoreRows = 8, kWholeRows = 8;
  static constexpr uint32_t kDimensions = Size / 32, kSumRows = 8;
  using Sums = Vector<float, 8>;

  const uint32_t& lane;
  Sums scores[kScoreKeys] = {};
  Sums sums[kDimensions] = {};

  // An operand has 16 terms: eight at `place`, and eight more `apart` words on.
#ifdef __GFX12__
  __device__ uint32_t sum_row(uint32_t r) const { return lane / 16 % 2 * 8 + r; }
  __device__ Words operand(const uint32_t* place, uint32_t apart) const {
    return words_at<4>(place + lane / 16 % 2 * apart);
  }
  __device__ static Sums product(Words a, Words b, Sums sum) {
    using Bits = Vector<short, 8>;
    if constexpr (std::is_same_v<T, _Float16>)
      return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(
          __builtin_bit_cast(Half8, a), __builtin_bit_cast(Half8, b), sum);
    else
      return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(
          __builtin_bit_cast(Bits, a), __builtin_bit_cast(Bits, b), sum);
  }
#else
  using Operand = Vector<uint32_t, 8>;
  __device__ uint32_t sum_row(uint32_t r) const { return lane / 16 % 2 + 2 * r; }
  __device__ Operand operand(const uint32_t* place, uint32_t apart) const {
    return __builtin_shufflevector(words_at<4>(place),
                                   words_at<4>(place + apart), 0, 1, 2, 3, 4, 5,
                                   6, 7);
  }
  __device__ static Sums product(Operand a, Operand b, Sums sum) {
    using Halves = Vector<_Float16, 16>;
    using Bits = Vector<short, 16>;
    if constexpr (std::is_same_v<T, _Float16>)
      return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(
          __builtin_bit_cast(Halves, a), __builtin_bit_cast(Halves, b), sum);
    else
      return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(
          __builtin_bit_cast(Bits, a), __builtin_bit_cast(Bits, b), sum);
  }
#endif

  __device__ uint32_t score_key(uint32_t k) const {
    return lane / 32 * 32 + 16 * k + lane % 16;
  }
  __device__ uint32_t row_start(uint32_t r) const { return sum_row(r) * kRowPitch; }
  __device__ uint32_t place(uint32_t d) const {
    return lane / 32 * (Size / 2) + 16 * d + lane % 16;
  }
  __device__ uint32_t dimension(uint32_t d) const {
    return Values<Size>::dimension_at(place(d));
  }
  __device__ float score(uint32_t k, uint32_t r) const { return scores[k][r]; }

  __device__ void add_scores(const uint32_t* keys, const uint32_t* rows) {
#pragma unroll
    for (uint32_t word = 0; word < kKeyWords; word += 8) {
      const auto query = operand(rows + lane % 16 * kRowPitch + word, 4);
#pragma unroll
      for (uint32_t k = 0; k < kScoreKeys; ++k)
        scores[k] = product(
            query, operand(keys + score_key(k) * kKeyPitch + word, 4), scores[k]);
    }
  }

  __device__ void add_values(const uint32_t* values, const uint32_t* rows,
                             uint32_t first) {
#pragma unroll
    for (uint32_t key = 0; key < kValueKeys; key += 16) {
      const auto weight = operand(rows + lane % 16 * kRowPitch + first + key, 4);
#pragma unroll
      for (uint32_t d = 0; d < kDimensions; ++d)
        sums[d] = product(weight,
                          operand(values + Values<Size>::word_of(key, place(d)),
                                  Values<Size>::word_of(8, 0)),
                          sums[d]);
    }
  }
};

template <typename T, uint32_t Size, uint32_t Rows, uint32_t Loaders>
using Products = std::conditional_t<Rows == kManyRows, Matrices<T, Size>,
                                    Dots<T, Size, Rows, Loaders>>;
#else
template <typename T, uint32_t Size, uint32_t Rows, uint32_t Loaders>
using Products = Dots<T, Size, Rows, Loaders>;
#endif

}  // namespace vllm_gfx::attention
