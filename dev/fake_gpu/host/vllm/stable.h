// The same for the sources that keep to torch's stable ABI.
#pragma once

#include <hip/hip_runtime.h>
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>

#define is_cuda is_cpu
// Debian's HIP 6.4 has none.
#define __syncwarp() \
  (__builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "wavefront"), __builtin_amdgcn_wave_barrier())
