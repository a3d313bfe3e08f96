// SPDX-License-Identifier: Apache-2.0
//
// A decoder for each format of weights. README.md describes the layouts.
//
// `decode` turns eight weights into four pairs of fp16, exactly, in whichever
// order is cheapest. kOrder names that order, and the activations follow it.
// A weight is its decoded value times kUnit times its scale.
#pragma once

#include "../device.h"

namespace vllm_gfx::quantized {

constexpr uint32_t kChunk = 32;    // Rows and groups are multiples of this.
constexpr uint32_t kLaneRows = 4;  // The rows that a lane multiplies.

struct Shape {
  uint32_t rows;
  uint32_t chunks;       // In a row.
  uint32_t groups;       // In a row.
  uint32_t group_shift;  // A chunk's group is chunk >> group_shift.
  uint32_t scale_rows;   // A row's scales are those of row >> row_shift.
  uint32_t row_shift;
  uint32_t bfloat16;  // The type of the result, the bias and 16-bit scales.
  // blockDim.y and blockDim.z, which would each cost a wait for memory.
  uint32_t teams_along_k, teams_along_n;
};

struct FourBits {
  static constexpr uint32_t kBits = 4;
  static constexpr int kOrder[] = {0, 4, 1, 5, 2, 6, 3, 7};
  static constexpr bool kHasZeros = false;
  static constexpr float kUnit = 1;
};

struct EightBits {
  static constexpr uint32_t kBits = 8;
  static constexpr int kOrder[] = {0, 2, 1, 3, 4, 6, 5, 7};
  static constexpr bool kHasZeros = false;
  static constexpr float kUnit = 1;
};

// In fp16, bit 0 of 1024 and bit 4 of 64 are both worth 1.
template <bool HasZeros>
struct Int4 : FourBits {
  using Scale = uint16_t;
  static constexpr bool kHasZeros = HasZeros;
  const uint32_t bits_of_1024 = in_register(0x64006400);
  const uint32_t bits_of_64 = in_register(0x54005400);

  __device__ static float scale(uint32_t bits, bool bfloat16) {
    return widened(bits, bfloat16);
  }

  __device__ Half2 low_plus_1024(uint32_t word) const {
    return as_halves((word & 0x000f000f) | bits_of_1024);
  }

  __device__ Half2 high_plus_64(uint32_t word) const {
    return as_halves((word & 0x00f000f0) | bits_of_64);
  }

  // `zeros` has two rows' zero points, in bits 0 to 3 and 16 to 19.
  __device__ void decode(const uint32_t* words, uint32_t zeros, int which,
                         Half2 (&pairs)[4]) const {
    const Half2 zeros_plus_1024 = low_plus_1024(HasZeros ? zeros : 0x00080008);
    Half2 zeros_plus_64 = zeros_plus_1024 - _Float16(1024 - 64);
    if (HasZeros) zeros_plus_64 = in_register(zeros_plus_64);  // As a pair.
    pairs[0] = low_plus_1024(*words) - zeros_plus_1024[which];
    pairs[1] = high_plus_64(*words) - zeros_plus_64[which];
    pairs[2] = low_plus_1024(*words >> 8) - zeros_plus_1024[which];
    pairs[3] = high_plus_64(*words >> 8) - zeros_plus_64[which];
  }
};

// Each byte is its value plus 128.
struct Int8 : EightBits {
  using Scale = uint16_t;
  const uint32_t bits_of_1024 = in_register(0x64006400);

  __device__ static float scale(uint32_t bits, bool bfloat16) {
    return widened(bits, bfloat16);
  }

  __device__ void decode(const uint32_t* words, uint32_t, int,
                         Half2 (&pairs)[4]) const {
#pragma unroll
    for (int p = 0; p < 4; ++p) {
      const uint32_t bytes = words[p / 2] >> p % 2 * 8 & 0x00ff00ff;
      pairs[p] = as_halves(bytes | bits_of_1024) - _Float16(1024 + 128);
    }
  }
};

// E4M3. With a zero put before its exponent, it is an fp16 of 1/256 its value.
struct Fp8 : EightBits {
  using Scale = uint32_t;
  static constexpr float kUnit = 256;

  __device__ static float scale(uint32_t bits, bool) {
    return __uint_as_float(bits);
  }

  __device__ void decode(const uint32_t* words, uint32_t, int,
                         Half2 (&pairs)[4]) const {
    using Short2 = int16_t __attribute__((ext_vector_type(2)));
#pragma unroll
    for (int p = 0; p < 4; ++p) {
      const uint32_t high = p % 2 ? words[p / 2] : words[p / 2] << 8;
      const Short2 shifted = __builtin_bit_cast(Short2, high) >> 1;
      pairs[p] = as_halves(__builtin_bit_cast(uint32_t, shifted) & 0xbf80bf80);
    }
  }
};

// E2M1, with a power of two as its scale. Each of its eight magnitudes fits
// the high byte of an fp16, so one instruction looks four of them up.
struct Mxfp4 : FourBits {
  using Scale = uint8_t;
  const uint32_t up_to_1_5 = in_register(0x3e3c3800);
  const uint32_t from_2 = in_register(0x46444240);

  __device__ static float scale(uint32_t bits, bool) {
    return __uint_as_float(bits << 23);
  }

  __device__ uint32_t high_bytes(uint32_t magnitudes, uint32_t signs) const {
    return __builtin_amdgcn_perm(from_2, up_to_1_5, magnitudes & 0x07070707) |
           (signs & 0x80808080);
  }

  __device__ void decode(const uint32_t* words, uint32_t, int,
                         Half2 (&pairs)[4]) const {
    const uint32_t bytes[] = {high_bytes(*words, *words << 4),
                              high_bytes(*words >> 4, *words)};
#pragma unroll
    for (int p = 0; p < 2; ++p) {
      pairs[p] = as_halves(__builtin_amdgcn_perm(0, bytes[p], 0x020c000c));
      pairs[p + 2] = as_halves(bytes[p] & 0xff00ff00);
    }
  }
};

// Eight activations in the pairs that a format's weights come in. This is no
// shuffle of the vector, because clang 21 gets that wrong for gfx1100.
template <typename Format>
__device__ __forceinline__ Words paired(Half8 x) {
  const Words words = __builtin_bit_cast(Words, x);
  Words pairs;
#pragma unroll
  for (int p = 0; p < 4; ++p) {
    const int low = Format::kOrder[2 * p], high = Format::kOrder[2 * p + 1];
    const uint32_t bytes = 0x05040100 + low % 2 * 0x0202 + high % 2 * 0x02020000;
    pairs[p] = __builtin_amdgcn_perm(words[high / 2], words[low / 2], bytes);
  }
  return pairs;
}

// One matrix of a stack.
template <typename Format>
struct Matrix {
  const uint8_t* weights;
  const typename Format::Scale* scales;
  const uint8_t* zeros;

  __device__ Matrix at(size_t expert, Shape shape) const {
    const size_t row_bytes = shape.chunks * (kChunk * Format::kBits / 8);
    return {weights + expert * shape.rows * row_bytes,
            scales + expert * shape.scale_rows * shape.groups,
            zeros + expert * (shape.rows / 2) * shape.groups};
  }
};

// The scales and zero points of a lane's rows, for one chunk. With Shared, the
// four lanes of a quad are in one group, so each fetches one row's.
template <typename Format, bool Shared>
struct Group {
  static constexpr uint32_t kFetched = Shared ? 1 : kLaneRows;
  typename Format::Scale scale_bits[kFetched];
  uint8_t zero_bytes[(kFetched + 1) / 2];

  __device__ Group(Matrix<Format> matrix, Shape shape, uint32_t row,
                   uint32_t chunk) {
    const uint32_t group = chunk >> shape.group_shift;
    const uint32_t step = shape.row_shift ? 0 : shape.groups;
    if (Shared) row += threadIdx.x % 4;
#pragma unroll
    for (size_t r = 0; r < kFetched; ++r) {
      scale_bits[r] = Base(matrix.scales + r * step)
                          .template load<typename Format::Scale>(
                              (row >> shape.row_shift) * shape.groups + group);
      if (Format::kHasZeros && r % 2 == 0) {
        zero_bytes[r / 2] =
            Base(matrix.zeros + r / 2 * shape.groups)
                .template load<uint8_t>(row / 2 * shape.groups + group);
      }
    }
  }

  template <int Row>
  __device__ float scale(Shape shape) const {
    const float own = Format::scale(scale_bits[Shared ? 0 : Row], shape.bfloat16);
    return Shared ? from_lane_of_quad<Row>(own) : own;
  }

  // Those of Row and the next, as `decode` takes them.
  template <int Row>
  __device__ uint32_t zero_pair() const {
    if (!Format::kHasZeros) return 0;
    const uint32_t byte = zero_bytes[Shared ? 0 : Row / 2];
    const uint32_t pair = byte | byte << 12;
    return Shared ? from_lane_of_quad<Row>(pair) : pair;
  }

  __device__ void read(Shape shape, float (&scales)[kLaneRows],
                       uint32_t (&zeros)[2]) const {
    scales[0] = scale<0>(shape), scales[1] = scale<1>(shape);
    scales[2] = scale<2>(shape), scales[3] = scale<3>(shape);
    zeros[0] = zero_pair<0>(), zeros[1] = zero_pair<2>();
  }
};

}  // namespace vllm_gfx::quantized
