// SPDX-License-Identifier: Apache-2.0
//
// What the host code of every kernel uses. It keeps to torch's stable ABI, so
// one build loads into any torch from 2.11 on.
#pragma once

#include <hip/hip_runtime.h>
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// ROCm's torch has this under the same name, and declares it only for CUDA.
extern "C" AOTITorchError aoti_torch_get_current_cuda_stream(int32_t device,
                                                             void** stream);

namespace vllm_gfx {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Optional = std::optional<Tensor>;
using Sizes = std::vector<int64_t>;

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

inline Sizes sizes_of(const Tensor& tensor) {
  const auto sizes = tensor.sizes();
  return Sizes(sizes.begin(), sizes.end());
}

inline std::string text(const Sizes& sizes) {
  std::string joined;
  for (const int64_t size : sizes)
    joined += (joined.empty() ? "" : ", ") + std::to_string(size);
  return "[" + joined + "]";
}

template <typename T>
T* address(const Optional& tensor) {
  return tensor ? static_cast<T*>(tensor->data_ptr()) : nullptr;
}

// Refuses a tensor that a kernel would misread. One that is absent passes.
inline void check(const char* name, const Optional& tensor, ScalarType type,
                  const Sizes& sizes, const Tensor& beside) {
  if (!tensor) return;
  STD_TORCH_CHECK(tensor->device() == beside.device(), name,
                  " must be on the same device as the other tensors");
  STD_TORCH_CHECK(tensor->scalar_type() == type && sizes_of(*tensor) == sizes &&
                      tensor->is_contiguous(),
                  name, " must be contiguous ", type, " ", text(sizes),
                  ", and is ", tensor->is_contiguous() ? "" : "strided ",
                  tensor->scalar_type(), " ", text(sizes_of(*tensor)));
}

// Launches a kernel on the current stream of the GPU that holds `tensor`.
template <typename Kernel, typename... Arguments>
void launch(const Tensor& tensor, Kernel kernel, dim3 grid, dim3 block,
            size_t lds, Arguments... arguments) {
  const int32_t device = tensor.get_device_index();
  const torch::stable::accelerator::DeviceGuard guard(device);
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device, &stream));
  (void)hipGetLastError();  // That of an earlier call is not this launch's.
  kernel<<<grid, block, lds, static_cast<hipStream_t>(stream)>>>(arguments...);
  const hipError_t error = hipGetLastError();
  STD_TORCH_CHECK(error == hipSuccess,
                  "the launch failed: ", hipGetErrorString(error));
}

}  // namespace vllm_gfx
