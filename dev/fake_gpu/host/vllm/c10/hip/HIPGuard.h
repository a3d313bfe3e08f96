#pragma once

namespace at::cuda {
struct OptionalCUDAGuard {
  explicit OptionalCUDAGuard(std::optional<Device>) {}
};
}  // namespace at::cuda
