// As much of the HIP runtime, and of torch's GPU half, as host code needs to launch a kernel. Each launch goes to
// `on_launch`.
#pragma once

#include <hip/hip_runtime.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>

#include <map>
#include <tuple>

#ifndef WAVE
#define WAVE 64
#endif

namespace {

std::map<const void*, const char*> kernel_names;
std::tuple<dim3, dim3, size_t, hipStream_t> configuration;

}  // namespace

extern "C" {

// It returns 0, or else the launch has failed.
__attribute__((visibility("default"))) int (*on_launch)(const char* name, const dim3* grid, const dim3* block,
                                                        size_t dynamic_lds, void** arguments);
__attribute__((visibility("default"))) char gpu_name[16] = "gfx906";
__attribute__((visibility("default"))) int compute_units = 60;
static hipError_t last_error = hipSuccess;

// The library is linked without start files, and is never unloaded.
void* __dso_handle = &__dso_handle;
int atexit(void (*)()) noexcept { return 0; }

void** __hipRegisterFatBinary(const void*) { return &__dso_handle; }
void __hipUnregisterFatBinary(void**) {}

int __hipRegisterFunction(void**, const void* handle, char*, const char* name, unsigned, void*, void*, void*,
                          void*, int*) {
  kernel_names[handle] = name;
  return 0;
}

hipError_t __hipPushCallConfiguration(dim3 grid, dim3 block, size_t lds, hipStream_t stream) {
  configuration = {grid, block, lds, stream};
  return hipSuccess;
}

hipError_t __hipPopCallConfiguration(dim3* grid, dim3* block, size_t* lds, hipStream_t* stream) {
  std::tie(*grid, *block, *lds, *stream) = configuration;
  return hipSuccess;
}

hipError_t hipLaunchKernel(const void* handle, dim3 grid, dim3 block, void** arguments, size_t lds, hipStream_t) {
  const bool failed = on_launch(kernel_names.at(handle), &grid, &block, lds, arguments);
  return last_error = failed ? hipErrorLaunchFailure : hipSuccess;
}

hipError_t hipGetLastError() { return last_error; }
const char* hipGetErrorString(hipError_t) { return "on_launch refused it"; }

hipError_t hipGetDevice(int* device) {
  *device = 0;
  return hipSuccess;
}

hipError_t hipGetDeviceCount(int* count) {
  *count = 1;
  return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int) {
  *properties = {.warpSize = WAVE, .multiProcessorCount = compute_units};
  __builtin_strcpy(properties->gcnArchName, gpu_name);
  return hipSuccess;
}

AOTITorchError aoti_torch_create_device_guard(int32_t, DeviceGuardHandle*) { return AOTI_TORCH_SUCCESS; }
AOTITorchError aoti_torch_delete_device_guard(DeviceGuardHandle) { return AOTI_TORCH_SUCCESS; }
AOTITorchError aoti_torch_get_current_cuda_stream(int32_t, void**) { return AOTI_TORCH_SUCCESS; }
}
