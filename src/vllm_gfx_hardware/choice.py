"""Which of our kernels a GPU gets, by what it has, and the variables that switch back to vLLM's own."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from vllm_gfx_hardware import tuning
from vllm_gfx_hardware.targets import Target


def is_set(variable: str, environ: Mapping[str, str] = os.environ) -> bool:
    return environ.get(variable, "").strip().lower() in ("1", "true", "yes", "on")


@dataclass(frozen=True)
class Tuned:
    switch: str
    rule: Callable[[Target], bool]

    def is_for(self, gpu: Target) -> bool:
        return gpu.is_known_gpu and self.rule(gpu)

    def is_switched_off(self) -> bool:
        return is_set(self.switch)


GEMM = Tuned("VLLM_GFX_STOCK_GEMM", lambda gpu: not gpu.skinny_gemm)
INTEGERS = Tuned("VLLM_GFX_STOCK_INT4", lambda gpu: gpu.family != "cdna")
PLAIN_EXPERTS = Tuned("VLLM_GFX_STOCK_EXPERTS", lambda gpu: gpu.family != "cdna")
FP8 = Tuned("VLLM_GFX_STOCK_FP8", lambda gpu: gpu.fp8 == "none")
MXFP4 = Tuned("VLLM_GFX_STOCK_MXFP4", lambda gpu: gpu.family != "cdna" or not gpu.mxfp4_moe)
GGUF = Tuned("VLLM_GFX_STOCK_GGUF", lambda gpu: gpu.family != "cdna")
ATTENTION = Tuned("VLLM_GFX_STOCK_ATTENTION", lambda gpu: gpu.family != "cdna")
TILES = Tuned("VLLM_GFX_STOCK_TILES", lambda gpu: True)
SAMPLING = Tuned("VLLM_GFX_STOCK_SAMPLING", lambda gpu: gpu.family != "cdna")
HEAD = Tuned("VLLM_GFX_STOCK_HEAD", lambda gpu: gpu.family != "cdna")
DELTA_NET = Tuned("VLLM_GFX_STOCK_DELTA_NET", lambda gpu: gpu.family != "cdna")
DECODER = Tuned("VLLM_GFX_STOCK_DECODER", lambda gpu: gpu.family != "cdna")

IN_HIP = (GEMM, INTEGERS, PLAIN_EXPERTS, FP8, MXFP4, GGUF, ATTENTION)
OURS = (*IN_HIP, TILES, SAMPLING, HEAD, DELTA_NET, DECODER)
"""The first start checks each of these on the card, and sets the switch of one that fails."""
ROUNDING = "VLLM_GFX_ROUND_TO_INT8"
INT8_PREFILL = "VLLM_GFX_INT8_PREFILL"
FAST = "VLLM_GFX_FAST"
OPTIONS = (FAST, ROUNDING, INT8_PREFILL)
"""These change a model's results, so each is off unless it is set. The first implies the others."""
SWITCHES: dict[str, Callable[[], object]] = {
    **{name: partial(is_set, name) for name in (*OPTIONS, *(each.switch for each in OURS))},
    tuning.VARIABLE: tuning.digest,
}
"""As vLLM's table of variables takes them, which puts them in the key of torch.compile's cache."""


DISABLED = "VLLM_DISABLED_KERNELS"
"""vLLM's list of the linear kernels that it may not use. Ours also takes attention backends and other kernels."""


def is_disabled(kernel: str) -> bool:
    return kernel in os.environ.get(DISABLED, "").split(",")


def is_asked(option: str) -> bool:
    return is_set(option) or is_set(FAST)


def needs_extension(gpu: Target) -> bool:
    return any(each.is_for(gpu) for each in IN_HIP)
