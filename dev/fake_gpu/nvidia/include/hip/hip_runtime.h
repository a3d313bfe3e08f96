// As much of HIP and of AMD's built-ins as our kernels use, for clang's NVIDIA back end. A wave is a warp of 32.
#pragma once

#include <__clang_cuda_builtin_vars.h>

// With these, torch's headers want CUDA's.
#undef __CUDA__
#undef __CUDA_ARCH__

#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(threads, ...) __attribute__((launch_bounds(threads)))

#include <stdlib.h>

#include <cmath>
#include <cstdint>

// The host's half is only parsed here.
struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
using hipStream_t = void*;
enum hipError_t { hipSuccess };
hipError_t hipGetLastError();
const char* hipGetErrorString(hipError_t);
int cudaConfigureCall(dim3, dim3, size_t = 0, hipStream_t = nullptr);

constexpr uint32_t min(uint32_t a, uint32_t b) { return a < b ? a : b; }
constexpr uint32_t max(uint32_t a, uint32_t b) { return a < b ? b : a; }
#define fmaf __builtin_fmaf
#define __uint_as_float(bits) __builtin_bit_cast(float, uint32_t(bits))
#define __int_as_float(bits) __builtin_bit_cast(float, int(bits))
#define __float_as_uint(value) __builtin_bit_cast(uint32_t, float(value))
#define __float_as_int(value) __builtin_bit_cast(int, float(value))

namespace on_nvidia {

template <typename Pair>
__device__ inline float dot2(Pair a, Pair b, float sum, bool) {
  return fmaf(a.x, b.x, fmaf(a.y, b.y, sum));
}

__device__ inline int dot4(uint32_t a, uint32_t b, int sum, bool) {
  for (int shift = 0; shift < 32; shift += 8) sum += int8_t(a >> shift) * int8_t(b >> shift);
  return sum;
}

// The lane that a DPP control reads. Any other control traps.
__device__ inline int dpp_source(int control, int lane) {
  if (control < 0x100) return (lane & ~3) | (control >> 2 * (lane & 3) & 3);
  if (control > 0x120 && control < 0x130) return (lane & ~15) | ((lane - control) & 15);
  if (control == 0x140) return lane ^ 15;
  if (control == 0x141) return lane ^ 7;
  __builtin_trap();
}

__device__ inline int dpp(int, int value, int control, int rows, int banks, bool zero_fills) {
  if (rows != 15 || banks != 15 || !zero_fills) __builtin_trap();
  const unsigned active = __nvvm_activemask();
  const int source = dpp_source(control, __nvvm_read_ptx_sreg_laneid());
  const int found = __nvvm_shfl_sync_idx_i32(active, value, source, 31);
  return active >> source & 1 ? found : 0;
}

// Each byte of `picks` takes one of the eight bytes, or with 12 a zero.
__device__ inline uint32_t perm(uint32_t high, uint32_t low, uint32_t picks) {
  uint32_t result = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    const uint32_t pick = picks >> shift & 255;
    if (pick < 8) result |= ((pick < 4 ? low : high) >> pick % 4 * 8 & 255) << shift;
    else if (pick != 12) __builtin_trap();
  }
  return result;
}

}  // namespace on_nvidia

#define __builtin_amdgcn_fdot2 on_nvidia::dot2
#define __builtin_amdgcn_sdot4 on_nvidia::dot4
#define __builtin_amdgcn_exp2f __nvvm_ex2_approx_f
#define __builtin_amdgcn_logf __nvvm_lg2_approx_f
#define __builtin_amdgcn_rcpf(value) (1.0f / (value))
#define __builtin_amdgcn_readfirstlane(value) (value)  // Ours are the same in every lane.
#define __builtin_amdgcn_perm on_nvidia::perm
#define __builtin_amdgcn_update_dpp on_nvidia::dpp
#define __builtin_amdgcn_wave_barrier() __nvvm_bar_warp_sync(__nvvm_activemask())
#define __builtin_amdgcn_fence(...)
#define __builtin_amdgcn_sched_barrier(mask)
#define asm(...)  // Ours are empty, and only steer AMD's register allocation.
