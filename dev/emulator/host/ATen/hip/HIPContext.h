// Stands in for torch's header: the one device is a gfx906, and there are no streams.
#pragma once

#include <hip/hip_runtime.h>

namespace at::cuda {

inline hipDeviceProp_t* getCurrentDeviceProperties() {
  static hipDeviceProp_t properties = {.warpSize = 64, .gcnArchName = "gfx906"};
  return &properties;
}

inline hipStream_t getCurrentCUDAStream() { return nullptr; }

}  // namespace at::cuda
