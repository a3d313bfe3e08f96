// Stands in for torch's header, whose guard refuses a tensor on the CPU.
#pragma once

namespace at::cuda {

struct OptionalCUDAGuard {
  template <typename Device>
  explicit OptionalCUDAGuard(Device) {}
};

}  // namespace at::cuda
