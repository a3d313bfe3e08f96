"""The experts of a 4-bit MoE layer at one token."""

import importlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import torch

from dev.counts import int4_launches, table
from dev.counts.figures import Figures, Row
from dev.fake_gpu import rocm_platform, triton_offline
from dev.fake_gpu.in_torch import moe_align_block_size
from dev.setup import source
from vllm_gfx_card.quantized_models import vllm
from vllm_gfx_kernels.quantized.mixture import Activation

NOTE = (
    "This is one token of Qwen3-30B-A3B in fp16, which chooses 8 experts. Stock is `fused_moe_kernel_gptq_awq`. "
    "Ours includes the activation in gate_up, and the sum of the experts in down. The first workgroup of each "
    "launch is run, against its share of the experts' weights, scales and zeros."
)
EXPERTS, TOP_K = 128, 8
SHAPES = {"gate_up": (1536, 2048), "down": (2048, 768)}
CHOICES = torch.arange(TOP_K, dtype=torch.int32)[None]


@dataclass(frozen=True)
class Case:
    method: str
    group: int
    layer: str

    def operands(self) -> tuple[torch.Tensor, int4_launches.Stored, torch.Tensor | None]:
        """The activations, the experts, and the router's weights where this product applies them."""
        shape, is_down = SHAPES[self.layer], self.layer == "down"
        stored = int4_launches.unfilled(EXPERTS, *shape, group=self.group, zeros=self.method == "AWQ")
        x = torch.zeros(TOP_K if is_down else 1, shape[1], dtype=torch.float16)
        return x, stored, torch.ones(1, TOP_K) if is_down else None


KINDS = (("AWQ", 128), ("GPTQ", 128), ("compressed-tensors", 32))
CASES = {
    "gfx906": [Case(*kind, layer) for kind in KINDS for layer in SHAPES],
    "gfx1030": [Case(*KINDS[0], layer) for layer in SHAPES],
}


def stock(case: Case) -> dict[str, Any]:
    """With the arguments that TritonWNA16Experts gives its launcher."""
    module = vllm("model_executor.layers.fused_moe.fused_moe")
    (x, stored, factors), rows, blocks = case.operands(), SHAPES[case.layer][0], [0, case.group]
    sizes = [(EXPERTS, outputs, inputs // 2) for outputs, inputs in SHAPES.values()]
    config = module.try_get_optimal_moe_config(*sizes, TOP_K, "int4_w4a16", 1, block_shape=blocks)
    block = config["BLOCK_SIZE_M"]
    slots, experts, used = (torch.empty(size, dtype=torch.int32) for size in (TOP_K * block, TOP_K, 1))
    moe_align_block_size(CHOICES, EXPERTS, block, slots, experts, used, None)
    start = partial(
        module.invoke_fused_moe_wna16_triton_kernel,
        *(x, stored[0], x.new_empty(1, TOP_K, rows), *stored[1:], factors, slots, experts, used),
        *(factors is not None, TOP_K // len(x), config, importlib.import_module("triton.language").float16),
        use_int8_w8a16=False,
        use_int4_w4a16=True,
        block_shape=blocks,
    )
    return asdict(
        int4_launches.tritons(stored, start, lambda launch: launch.constants["BLOCK_SIZE_N"] / rows)
    )


def all_stock(target: str) -> list[dict[str, Any]]:
    triton_offline.install(target)
    return [stock(case) for case in CASES[target]]


def ours(case: Case, target: str) -> Figures:
    """With no expert map, and no shared expert."""
    x, stored, factors = case.operands()
    if factors is None:
        rest = CHOICES, None, int(Activation.SILU), None, None, None
        return int4_launches.ours(target, "quantized_moe_up", x, stored, *rest)
    others = CHOICES, factors, None, False, None, None, None, None
    return int4_launches.ours(target, "quantized_moe_down", x, stored, *others, matrices=TOP_K)


def rows() -> Iterator[Row]:
    for target, cases in CASES.items():
        found = rocm_platform.run(source.patched([target]), target, all_stock, target)
        for case, figures in zip(cases, found, strict=True):
            yield Row(
                f"{case.method} in groups of {case.group}, {case.layer}",
                target,
                Figures(**figures),
                ours(case, target),
            )


def text() -> str:
    return table.section(NOTE, rows())
