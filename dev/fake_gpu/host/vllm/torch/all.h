// As much of torch's header as vLLM's kernels use. What they make on the GPU is made on the CPU.
#pragma once

#include <ATen/DeviceGuard.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <torch/library.h>

namespace torch {
using namespace at;
constexpr auto kFloat32 = kFloat, kInt32 = kInt;
}  // namespace torch

#define kCUDA kCPU
#define is_cuda is_cpu
