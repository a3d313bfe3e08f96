// Takes the place of torch's header of this name, whose neural-network library no kernel uses. It is precompiled.
#ifndef VLLM_GFX_TORCH_ALL_H
#define VLLM_GFX_TORCH_ALL_H
#include <ATen/Parallel.h>
#include <torch/library.h>
#include <torch/types.h>
#endif
