// SPDX-License-Identifier: Apache-2.0
//
// Brings a tile's keys and values from the paged cache to the products, a chunk
// at a time. A chunk is fetched into registers while the one before it is
// multiplied. A cache of 8 bits is decoded on the way, once for all of the rows.
#pragma once

#include "products.h"

namespace vllm_gfx::attention {

constexpr uint32_t kGroup = 16;  // Keys that always lie in one block.
// A weight takes its value's scale. This keeps their product a normal float16.
constexpr float kScaleLift = 64;

// Strides and offsets are in bytes.
struct Pages {
  uint64_t block_stride, head_stride;
  uint32_t slot_stride, value_offset, block_size;
  uint32_t is_fp8;      // Otherwise a cache of 8 bits has integers.
  uint32_t has_scales;  // A float then follows each key, and each value.
};

// What lies so many bytes past an address that the whole wave shares. Hiding
// that from the compiler keeps it from adding the two up in every lane.
template <typename T>
__device__ __forceinline__ T loaded(const void* shared, uint32_t& bytes) {
  auto address = (const __attribute__((address_space(1))) char*)shared;
  asm("" : "+s"(address), "+v"(bytes));
  T value;
  __builtin_memcpy(&value, address + bytes, sizeof(T));
  return value;
}

// Frees the registers of values that only some teams are about to replace.
template <typename T, uint32_t Count>
__device__ __forceinline__ void forget(T (&values)[Count]) {
#ifdef __AMDGCN__
#pragma unroll
  for (T& value : values) asm volatile("" : "=v"(value));
#endif
}

template <typename T>
__device__ __forceinline__ uint32_t pair_of(float low, float high) {
  if constexpr (std::is_same_v<T, _Float16>)
    return __builtin_bit_cast(uint32_t, Half2{T(low), T(high)});
  else
    return T(low).bits | uint32_t{T(high).bits} << 16;
}

// Byte I of `low` and byte J of `high`, as a word of T. Both types are exact.
template <typename T, bool Fp8, uint32_t I, uint32_t J>
__device__ __forceinline__ uint32_t decoded(uint32_t low, uint32_t high) {
  Half2 pair;
  if constexpr (Fp8) {  // One bit lower, e4m3 is a float16 of a 256th its size.
    const auto both = __builtin_bit_cast(
        Vector<short, 2>,
        __builtin_amdgcn_perm(high, low, 0x000c000c | (4 + J) << 24 | I << 8));
    pair = as_halves(__builtin_bit_cast(uint32_t, both >> 1) & 0xbf80bf80) *
           _Float16(256);
  } else {
#if defined(__GFX9__) || defined(__GFX10__)
    asm("v_cvt_f16_i16_sdwa %0, sext(%1) dst_sel:WORD_0 dst_unused:UNUSED_PAD "
        "src0_sel:BYTE_%2"
        : "=v"(pair)
        : "v"(low), "n"(I));
    asm("v_cvt_f16_i16_sdwa %0, sext(%1) dst_sel:WORD_1 "
        "dst_unused:UNUSED_PRESERVE src0_sel:BYTE_%2"
        : "+v"(pair)
        : "v"(high), "n"(J));
#else  // From 1024, a float16 counts in ones.
    const uint32_t both =
        __builtin_amdgcn_perm(high, low, 0x0c000c00 | (4 + J) << 16 | I);
    pair = as_halves(both ^ 0x64806480) - _Float16(1024 + 128);
#endif
  }
  if constexpr (std::is_same_v<T, _Float16>)
    return __builtin_bit_cast(uint32_t, pair);
  else
    return __builtin_amdgcn_perm(__float_as_uint(float(pair.y)),
                                 __float_as_uint(float(pair.x)), 0x07060302);
}

// The first `Teams` of a workgroup do this for all. `Bytes` is an element's.
template <typename T, uint32_t Size, uint32_t Bytes, uint32_t Teams,
          typename Product>
struct Cache {
  using Octet = Vector<uint32_t, 2 * Bytes>;  // Eight elements.
  static constexpr bool kIsAlone = Product::kIsAlone;
  static constexpr uint32_t kGroups = kKeys / kGroup;
  static constexpr uint32_t kOwnGroups = kGroups / Teams;
  static constexpr uint32_t kPieces = Product::kKeyWords / 16;
  // A team loads values a unit at a time: a run of two keys for each lane.
  static constexpr uint32_t kRun = kIsAlone ? Product::kDimensions : 8;
  using Run = Vector<uint32_t, kRun * Bytes / 4>;
  static constexpr uint32_t kUnitRuns = kIsAlone ? kTeam : std::min(Size / 8, 16u);
  static constexpr uint32_t kUnitKeys = 2 * kTeam / kUnitRuns;
  static constexpr uint32_t kUnitsAcross = Size / kRun / kUnitRuns;
  static constexpr uint32_t kOwnUnits =
      Product::kValueKeys / kUnitKeys * kUnitsAcross / Teams;
  static constexpr uint32_t kLdsWords =
      std::max(kKeys * Product::kKeyPitch, Product::kValueKeys * Size / 2);

  const char* const start;
  const int32_t* const table;
  const Pages& pages;
  const uint32_t team, &lane;
  // Whole groups are loaded, so slots past the last key may hold anything.
  const uint32_t last;
  uint32_t offset_of_lane = 0;
  uint32_t tile = 0, blocks[kGroups] = {}, slots[kGroups] = {};
  Octet keys[kOwnGroups * kPieces];
  Run values[2 * kOwnUnits];

  __device__ bool is_loader() const { return team < Teams; }
  __device__ uint32_t own(uint32_t index, uint32_t count) const {
    return Teams == 1 ? index : team * count + index;
  }

  __device__ void aim_at(uint32_t key, uint32_t bytes) {
    offset_of_lane = key * (pages.slot_stride & 0xffffff) + bytes;
  }

  __device__ void move_to(uint32_t first) {
    tile = first;
    aim_at(lane / 4, lane % 4 * sizeof(Octet));
#pragma unroll
    for (uint32_t g = 0; g < kGroups; ++g) {
      const uint32_t key = std::min(tile + g * kGroup, last / kGroup * kGroup);
      blocks[g] = Constant<int32_t>(table)[key / pages.block_size];
      slots[g] = key % pages.block_size;
    }
  }

  __device__ static uint32_t pick(const uint32_t (&all)[kGroups], uint32_t g) {
    const uint32_t a = all[0], b = all[1], c = all[2], d = all[3];
    return g & 2 ? (g & 1 ? d : c) : (g & 1 ? b : a);
  }

  // What lies `offset` and `own_offset` bytes past the first slot of a group.
  template <typename Loaded>
  __device__ Loaded load(uint32_t group, uint32_t offset,
                         uint32_t& own_offset) const {
    return loaded<Loaded>(start + pick(blocks, group) * pages.block_stride +
                              (pick(slots, group) * pages.slot_stride + offset),
                          own_offset);
  }

  __device__ void fetch_keys(uint32_t dimension) {
    if (!is_loader()) return forget(keys);
#pragma unroll
    for (uint32_t g = 0; g < kOwnGroups; ++g)
#pragma unroll
      for (uint32_t p = 0; p < kPieces; ++p)
        keys[g * kPieces + p] = load<Octet>(
            own(g, kOwnGroups), (dimension + 32 * p) * Bytes, offset_of_lane);
  }

  __device__ static uint32_t key_of(uint32_t unit) {
    return unit / kUnitsAcross * kUnitKeys;
  }
  __device__ static uint32_t run_of(uint32_t unit) {
    return unit % kUnitsAcross * kUnitRuns;
  }
  __device__ uint32_t key_in_unit() const {
    return kIsAlone ? 0 : lane / 4 / kUnitRuns * 8 + lane % 4 * 2;
  }
  __device__ uint32_t run_in_unit() const {
    return kIsAlone ? lane : lane / 4 % kUnitRuns;
  }

  __device__ void turn_to_values() {
    aim_at(key_in_unit(), run_in_unit() * sizeof(Run));
  }

  __device__ void fetch_values(uint32_t first) {
    if (!is_loader()) return forget(values);
#pragma unroll
    for (uint32_t u = 0; u < kOwnUnits; ++u) {
      const uint32_t unit = own(u, kOwnUnits), key = first + key_of(unit);
#pragma unroll
      for (uint32_t i = 0; i < 2; ++i)
        values[2 * u + i] =
            load<Run>(key / kGroup,
                      (key % kGroup + i) * pages.slot_stride +
                          pages.value_offset + run_of(unit) * sizeof(Run),
                      offset_of_lane);
    }
  }

  // Calls `work` with a function that decodes, so that it branches just once.
  template <typename Work>
  __device__ void decoding(Work work) const {
    if (!is_loader()) return;
    if (Bytes == 1 && pages.is_fp8)
      work(std::true_type{});
    else
      work(std::false_type{});
  }

  __device__ void stage_keys(uint32_t* chunk) const {
    decoding([&](auto fp8) {
#pragma unroll
      for (uint32_t i = 0; i < kOwnGroups * kPieces; ++i) {
        const uint32_t key = own(i / kPieces, kOwnGroups) * kGroup + lane / 4;
        Words& words = *reinterpret_cast<Words*>(
            kIsAlone ? chunk + 4 * i
                     : chunk + key * Product::kKeyPitch + i % kPieces * 16 +
                           lane % 4 * 4);
        const Octet a = keys[i];
        if constexpr (Bytes == 2)
          words = a;
        else
          words = {
              decoded<T, fp8, 0, 1>(a.x, a.x), decoded<T, fp8, 2, 3>(a.x, a.x),
              decoded<T, fp8, 0, 1>(a.y, a.y), decoded<T, fp8, 2, 3>(a.y, a.y)};
      }
    });
  }

  __device__ void stage_values(uint32_t* chunk, uint32_t first) {
    using Layout = Values<Size>;
    if (is_loader() && tile + first + Product::kValueKeys > last + 1)
#pragma unroll
      for (uint32_t i = 0; i < 2 * kOwnUnits; ++i) {  // Zero times NaN is NaN.
        const uint32_t key = tile + first + key_of(own(i / 2, kOwnUnits)) + i % 2;
        if (key + in_register(key_in_unit()) > last) values[i] = 0;
      }
    decoding([&](auto fp8) {
#pragma unroll
      for (uint32_t u = 0; u < kOwnUnits; ++u) {
        const uint32_t unit = own(u, kOwnUnits);
        uint32_t* const words =
            chunk + Layout::word_of(key_of(unit), run_of(unit)) +
            (kIsAlone ? 0 : Layout::word_of(key_in_unit(), run_in_unit()));
        const auto put = [&](uint32_t d, uint32_t word) {
          words[Layout::word_of(0, kIsAlone ? d : Layout::place_of(d))] = word;
        };
#pragma unroll
        for (uint32_t i = 0; i < sizeof(Run) / 4; ++i) {
          const uint32_t a = values[2 * u][i], b = values[2 * u + 1][i];
          if constexpr (Bytes == 2) {
            put(2 * i, __builtin_amdgcn_perm(b, a, 0x05040100));
            put(2 * i + 1, __builtin_amdgcn_perm(b, a, 0x07060302));
          } else {
            put(4 * i, decoded<T, fp8, 0, 0>(a, b));
            put(4 * i + 1, decoded<T, fp8, 1, 1>(a, b));
            put(4 * i + 2, decoded<T, fp8, 2, 2>(a, b));
            put(4 * i + 3, decoded<T, fp8, 3, 3>(a, b));
          }
        }
      }
    });
  }

  // The scales of the tile's keys, and then those of its values.
  __device__ void stage_scales(float (&lds)[2][kKeys]) const {
    if (!is_loader() || lane >= 2 * kGroup) return;
    const uint32_t key = lane % kGroup, side = lane / kGroup;
    uint32_t offset = key * pages.slot_stride + side * pages.value_offset;
    float found[kOwnGroups];
#pragma unroll
    for (uint32_t g = 0; g < kOwnGroups; ++g)
      found[g] = load<float>(own(g, kOwnGroups), Size, offset);
#pragma unroll
    for (uint32_t g = 0; g < kOwnGroups; ++g) {
      const uint32_t first = own(g, kOwnGroups) * kGroup;
      const bool is_past = int32_t(key) > int32_t(last - tile - first);
      (&lds[side][key])[first] = is_past ? 0 : found[g] * (side ? kScaleLift : 1);
    }
  }
};

}  // namespace vllm_gfx::attention
