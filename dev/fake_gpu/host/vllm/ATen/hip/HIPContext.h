#pragma once

#include <hip/hip_runtime.h>

namespace c10::cuda {
inline DeviceIndex current_device() { return -1; }
}  // namespace c10::cuda

namespace at::cuda {
inline hipStream_t getCurrentCUDAStream() { return nullptr; }

inline const hipDeviceProp_t* getCurrentDeviceProperties() {
  static hipDeviceProp_t properties;
  (void)hipGetDeviceProperties(&properties, 0);
  return &properties;
}
}  // namespace at::cuda
