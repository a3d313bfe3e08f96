"""4-bit linear layers at one token."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

import torch

from dev.counts import int4_launches, table
from dev.counts.figures import Figures, Row
from dev.fake_gpu import rocm_platform, triton_offline
from dev.setup import source
from vllm_gfx_card.layers import QUANTISABLE
from vllm_gfx_card.quantized_models import vllm

NOTE = (
    "This is one token in fp16, with groups of 128. Stock is `awq_gemm_kernel` for AWQ, and "
    "`triton_w4a16_gemm_kernel` for GPTQ and compressed-tensors. The first workgroup of each launch is run, "
    "against its share of the weights, scales and zero points. Several of stock's lanes ask for the same "
    "bytes, so its bytes read are more than memory has to deliver."
)
GROUP = 128
CASES = {
    "gfx906": [
        *(("AWQ", name) for name in QUANTISABLE),
        ("GPTQ", "Qwen3-4B qkv"),
        ("GPTQ", "Qwen3-30B-A3B qkv"),
    ],
    "gfx1030": [("AWQ", "Qwen3-4B qkv"), ("GPTQ", "Qwen3-4B qkv")],
}


def stock(method: str, layer: str) -> dict[str, Any]:
    outputs, inputs = QUANTISABLE[layer]
    x = torch.zeros(1, inputs, dtype=torch.float16)
    weights, zeros = (
        torch.empty(rows, outputs // 8, dtype=torch.int32) for rows in (inputs, inputs // GROUP)
    )
    scales = torch.empty(inputs // GROUP, outputs, dtype=torch.float16)
    stored = weights, scales, zeros if method == "AWQ" else None
    if method == "AWQ":
        start = partial(vllm("model_executor.layers.quantization.awq_triton").awq_gemm_triton, x, *stored, 8)
    else:
        module = vllm("model_executor.kernels.linear.mixed_precision.triton_w4a16")
        start = partial(module._triton_w4a16_gemm_impl, x, *stored, GROUP)
    return asdict(int4_launches.tritons(stored, start, lambda launch: 1 / math.prod(launch.grid)))


def all_stock(target: str) -> list[dict[str, Any]]:
    triton_offline.install(target)
    return [stock(*case) for case in CASES[target]]


def rows() -> Iterator[Row]:
    for target, cases in CASES.items():
        found = rocm_platform.run(source.patched([target]), target, all_stock, target)
        for (method, layer), figures in zip(cases, found, strict=True):
            stored = int4_launches.unfilled(*QUANTISABLE[layer], group=GROUP, zeros=method == "AWQ")
            x = torch.zeros(1, QUANTISABLE[layer][1], dtype=torch.float16)
            ours = int4_launches.ours(target, "quantized_gemm", x, stored, False)
            yield Row(f"{method}, {layer}", target, Figures(**figures), ours)


def text() -> str:
    return table.section(NOTE, rows())
