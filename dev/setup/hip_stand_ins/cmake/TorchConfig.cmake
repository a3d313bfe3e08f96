# What vLLM's CMake reads from a ROCm torch.
# The caller defines Torch_VERSION, TORCH_HIP_VERSION and TORCH_INCLUDE_DIRS.
set(HIP_FOUND TRUE)
add_library(torch INTERFACE IMPORTED)
target_include_directories(torch INTERFACE ${TORCH_INCLUDE_DIRS})
target_compile_definitions(torch INTERFACE
  TORCH_HIP_VERSION=${TORCH_HIP_VERSION} THRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_HIP)
