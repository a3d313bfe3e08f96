"""What vLLM's unquantised linear layers try first."""

from torch import Tensor
from vllm import envs

from vllm_gfx_hardware import choice, tuning
from vllm_gfx_kernels.adapter import is_on
from vllm_gfx_kernels.dot_gemm import launch


@tuning.Setting
def kernel(tokens: int, rows: int, columns: int, dtype: str) -> list[str]:
    return ["ours", "vllm"]


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
    """None where the product is vLLM's to make."""
    if not (envs.VLLM_ROCM_USE_SKINNY_GEMM and is_on(choice.GEMM) and launch.takes(x, weight, bias)):
        return None
    chosen = kernel(x.numel() // x.size(-1), *weight.shape, str(x.dtype))
    return launch.linear(x, weight, bias) if chosen == "ours" else None
