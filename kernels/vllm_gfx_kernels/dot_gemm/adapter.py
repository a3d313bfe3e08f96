"""What vLLM's unquantised linear layers try first."""

from torch import Tensor
from vllm import envs

from vllm_gfx_hardware import choice
from vllm_gfx_kernels.adapter import is_on
from vllm_gfx_kernels.dot_gemm import launch


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
    """None where the product is vLLM's to make."""
    if envs.VLLM_ROCM_USE_SKINNY_GEMM and is_on(choice.GEMM) and launch.takes(x, weight, bias):
        return launch.linear(x, weight, bias)
    return None
