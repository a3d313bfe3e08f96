// SPDX-License-Identifier: Apache-2.0
//
// A decoder for each kind of code. It takes eight weights as layout.py stores
// them. `bytes` gives them as signed bytes in units of kByteUnit, in the order
// 0, 4, 1, 5, 2, 6, 3, 7. `halves` gives them as fp16, in their own order.
// Both are exact.
#pragma once

#include "../device.h"

namespace vllm_gfx::quantized {

// The top four bits of each code and its other bits, or else eight whole bytes.
struct Eight {
  uint32_t first, second;
};

using Pairs = Half2[4];
constexpr uint32_t kLowNibbles = 0x0f0f0f0f, kHighNibbles = 0xf0f0f0f0;

// 0 to 15.
struct Nibbles {
  static constexpr uint32_t kBits = 4;
  static constexpr float kByteUnit = 1;
  // In fp16, bit 0 of 1024 and bit 4 of 64 are both worth 1.
  const uint32_t bits_of_1024 = in_register(0x64006400);
  const uint32_t bits_of_64 = in_register(0x54005400);

  __device__ Word2 bytes(Eight codes) const {
    return {codes.first & kLowNibbles, codes.first >> 4 & kLowNibbles};
  }

  __device__ void halves(Eight codes, uint32_t zero, Pairs& pairs) const {
    const _Float16 zero_plus_1024 = as_halves(zero | 0x6400).x;
    const _Float16 zero_plus_64 = as_halves(zero << 4 | 0x5400).x;
#pragma unroll
    for (int p = 0; p < 4; p += 2) {
      const uint32_t word = codes.first >> 4 * p;
      pairs[p] = as_halves((word & 0x000f000f) | bits_of_1024) - zero_plus_1024;
      pairs[p + 1] = as_halves((word & 0x00f000f0) | bits_of_64) - zero_plus_64;
    }
  }
};

// -8 to 7, in two's complement.
struct CentredNibbles : Nibbles {
  static constexpr float kByteUnit = 1.0f / 16;

  __device__ Word2 bytes(Eight codes) const {
    return {codes.first << 4 & kHighNibbles, codes.first & kHighNibbles};
  }

  __device__ void halves(Eight codes, uint32_t, Pairs& pairs) const {
    Nibbles::halves({in_register(codes.first ^ 0x88888888)}, 8, pairs);
  }
};

// 5 or 6 bits in two's complement, which go to the top of a byte.
template <uint32_t Bits>
struct Signed {
  static constexpr uint32_t kBits = Bits, kExtra = Bits - 4;
  static constexpr float kByteUnit = 1.0f / (1 << (8 - Bits));
  static constexpr uint32_t kMask = (16 - (16 >> kExtra)) * 0x01010101;

  __device__ Word2 bytes(Eight codes) const {
    return {(codes.first << 4 & kHighNibbles) | (codes.second << (4 - kExtra) & kMask),
            (codes.first & kHighNibbles) | (codes.second << (4 - 2 * kExtra) & kMask)};
  }
};

struct SignedBytes {
  static constexpr uint32_t kBits = 8;
  static constexpr float kByteUnit = 1;
  const uint32_t bits_of_1024 = in_register(0x64646464);

  __device__ Word2 bytes(Eight codes) const { return {codes.first, codes.second}; }

  __device__ void halves(Eight codes, uint32_t, Pairs& pairs) const {
#pragma unroll
    for (int p = 0; p < 4; ++p) {
      const uint32_t plus_128 = (p % 2 ? codes.second : codes.first) ^ 0x80808080;
      const uint32_t picks = p < 2 ? 0x04020400 : 0x04030401;
      pairs[p] = as_halves(__builtin_amdgcn_perm(bits_of_1024, plus_128, picks)) -
                 _Float16(1024 + 128);
    }
  }
};

// E4M3. With a zero put before its exponent, it is an fp16 of 1/256 its value.
struct E4M3 {
  static constexpr uint32_t kBits = 8;

  // Those in the odd bytes. None is subnormal, which not every chip's dot keeps.
  __device__ static Half2 pair(uint32_t word) {
    using Short2 = int16_t __attribute__((ext_vector_type(2)));
    const Short2 shifted = __builtin_bit_cast(Short2, word) >> 1;
    return as_halves(__builtin_bit_cast(uint32_t, shifted) & 0xbf80bf80) * _Float16(256);
  }

  __device__ void halves(Eight codes, uint32_t, Pairs& pairs) const {
    pairs[0] = pair(codes.first << 8), pairs[1] = pair(codes.second << 8);
    pairs[2] = pair(codes.first), pairs[3] = pair(codes.second);
  }
};

// A nibble picks one of 16 bytes. One instruction looks four up in either half.
template <uint32_t From0, uint32_t From4, uint32_t From8, uint32_t From12>
struct Table {
  static constexpr uint32_t kBits = 4;
  static constexpr float kByteUnit = 1;
  const uint32_t from_0 = in_register(From0), from_8 = in_register(From8);
  const uint32_t in_order = in_register(0x03020100);

  __device__ uint32_t four(uint32_t word) const {
    const uint32_t places = word & 0x07070707;
    return __builtin_amdgcn_perm(__builtin_amdgcn_perm(From12, from_8, places),
                                 __builtin_amdgcn_perm(From4, from_0, places),
                                 (word >> 1 & 0x04040404) | in_order);
  }

  __device__ Word2 bytes(Eight codes) const {
    return {four(codes.first), four(codes.first >> 4)};
  }
};

// GGUF's -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113.
using NonLinear = Table<0xbfad9881, 0xf6eaddcf, 0x26190d01, 0x71594535>;

// Twice each of its values is an integer, and each fits the high byte of an fp16.
struct E2M1 : Table<0x03020100, 0x0c080604, 0xfdfeff00, 0xf4f8fafc> {
  static constexpr float kByteUnit = 0.5f;
  const uint32_t up_to_1_5 = in_register(0x3e3c3800);

  __device__ uint32_t high_bytes(uint32_t magnitudes, uint32_t signs) const {
    return __builtin_amdgcn_perm(0x46444240, up_to_1_5, magnitudes & 0x07070707) |
           (signs & 0x80808080);
  }

  __device__ void halves(Eight codes, uint32_t, Pairs& pairs) const {
    const uint32_t word = codes.first;
    const uint32_t found[] = {high_bytes(word, word << 4), high_bytes(word >> 4, word)};
#pragma unroll
    for (int p = 0; p < 2; ++p) {
      pairs[p] = as_halves(__builtin_amdgcn_perm(0, found[p], 0x020c000c));
      pairs[p + 2] = as_halves(found[p] & 0xff00ff00);
    }
  }
};

}  // namespace vllm_gfx::quantized
