"""What every kernel's adapter asks of vLLM."""

from typing import Any

import torch
from vllm import envs
from vllm.platforms import current_platform

from vllm_gfx_hardware import targets
from vllm_gfx_hardware.choice import Tuned


def gpu() -> targets.Target:
    if not current_platform.is_rocm():
        return targets.table()["cpu"]
    from vllm.platforms import rocm

    return targets.facts(rocm._GCN_ARCH)


def is_on(tuned: Tuned) -> bool:
    """Our choice among kernels depends on the batch, and so does their rounding."""
    return tuned.is_for(gpu()) and not (tuned.is_switched_off() or envs.VLLM_BATCH_INVARIANT)


def plain_weight(layer: Any, kind: object, dtype: torch.dtype) -> torch.Tensor | None:
    """The weight of a linear layer that does nothing but multiply by it. One with LoRA is of another class.

    On RDNA 3, vLLM leaves a gap after each row.
    """
    from vllm.model_executor.layers.linear import UnquantizedLinearMethod

    if layer.__class__ is not kind or type(layer.quant_method) is not UnquantizedLinearMethod:
        return None
    weight: torch.Tensor = layer.weight
    return weight if layer.bias is None and weight.dtype == dtype and weight.stride(1) == 1 else None
