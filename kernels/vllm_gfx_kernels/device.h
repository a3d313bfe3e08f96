// SPDX-License-Identifier: Apache-2.0
//
// What the device code of every kernel uses.
#pragma once

#include <hip/hip_runtime.h>

#include <cstdint>

namespace vllm_gfx {

using Half2 = _Float16 __attribute__((ext_vector_type(2)));
using Half8 = _Float16 __attribute__((ext_vector_type(8)));
using Word2 = uint32_t __attribute__((ext_vector_type(2)));
using Words = uint32_t __attribute__((ext_vector_type(4)));

#ifdef __GFX9__
constexpr uint32_t kWaveLanes = 64;
#else
constexpr uint32_t kWaveLanes = 32;
#endif

// Memory that no kernel writes while this one runs. A wave reads it into scalar
// registers wherever all its lanes have the same address.
#ifdef __AMDGCN__
template <typename T>
using Constant = const __attribute__((address_space(4))) T*;
#else
template <typename T>
using Constant = const T*;
#endif

// Not every compiler has a bfloat16 that it can convert on every chip.
struct BFloat16 {
  uint16_t bits;

  __device__ explicit BFloat16(float value) {
    const uint32_t word = __float_as_uint(value);
    bits = value != value ? 0x7fc0 : (word + 0x7fff + (word >> 16 & 1)) >> 16;
  }

  __device__ operator float() const {
    return __uint_as_float(uint32_t{bits} << 16);
  }
};

__device__ __forceinline__ Half2 as_halves(uint32_t bits) {
  return __builtin_bit_cast(Half2, bits);
}

// A 16-bit number, in whichever of the two types a launch has.
__device__ __forceinline__ float widened(uint32_t bits, bool bfloat16) {
  return bfloat16 ? __uint_as_float(bits << 16) : float(as_halves(bits).x);
}

__device__ __forceinline__ uint16_t narrowed(float value, bool bfloat16) {
  return bfloat16 ? BFloat16(value).bits
                  : __builtin_bit_cast(uint16_t, _Float16(value));
}

__device__ __forceinline__ float sigmoid(float x) {
  return __builtin_amdgcn_rcpf(1 + __builtin_amdgcn_exp2f(x * -1.44269504f));
}

// sum plus the products of four pairs of signed bytes. It must not overflow.
// With a constant sum, asking for a clamp saves gfx1030 a move.
template <bool Clamp = false>
__device__ __forceinline__ int dot_of_bytes(uint32_t a, uint32_t b, int sum) {
#if defined(__GFX11__) || defined(__GFX12__)
  return __builtin_amdgcn_sudot4(true, a, true, b, sum, false);
#else
  return __builtin_amdgcn_sdot4(a, b, sum, Clamp);
#endif
}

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

  __device__ Base plus(uint32_t bytes) const {
    Base moved = *this;
    moved.address += bytes;
    return moved;
  }

  template <typename T>
  __device__ void put(uint32_t byte, T value) const {
    *(__attribute__((address_space(1))) T*)(address + byte) = value;
  }

  // A number or a vector, whose address is a multiple of its size.
  template <typename T>
  __device__ T at(uint32_t byte) const {
    return *(const __attribute__((address_space(1))) T*)(address + byte);
  }
};

// Hides a value from the compiler, which then keeps it whole in a register.
template <typename T>
__device__ __forceinline__ T in_register(T value) {
  asm("" : "+v"(value));
  return value;
}

// The same, and the value is made here: the compiler moves what makes it no
// later, and what uses it no earlier. Either could take many more registers.
template <typename T>
__device__ __forceinline__ T pinned(T value) {
#ifdef __AMDGCN__
  asm volatile("" : "+v"(value));
#endif
  return value;
}

// The same for a value that the whole wave shares.
template <typename T>
__device__ __forceinline__ T pinned_scalar(T value) {
#ifdef __AMDGCN__
  asm volatile("" : "+s"(value));
#endif
  return value;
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

// Each of 4, 8 or 16 neighbouring lanes gets all their values, combined.
template <int Lanes, typename T, typename Combine>
__device__ __forceinline__ T across_lanes(T value, Combine combine) {
  value = combine(value, from_other_lane<0xb1>(value));  // quad_perm:[1,0,3,2]
  value = combine(value, from_other_lane<0x4e>(value));  // quad_perm:[2,3,0,1]
  if (Lanes > 4) value = combine(value, from_other_lane<0x141>(value));
  if (Lanes > 8) value = combine(value, from_other_lane<0x140>(value));
  return value;
}

template <int Lanes>
__device__ __forceinline__ float sum_of_lanes(float value) {
  return across_lanes<Lanes>(value, [](float a, float b) { return a + b; });
}

}  // namespace vllm_gfx
