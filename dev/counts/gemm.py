"""Unquantised linear layers at one to eight tokens."""

import math
from collections.abc import Iterator

import torch

from dev.counts import table
from dev.counts.figures import Figures, Row, compiled, executed
from dev.fake_gpu import hip_host, our_hip
from vllm_gfx import codeobject
from vllm_gfx_card.layers import LAYERS

NOTE = (
    "These are in fp16. The first workgroup of each launch is run, against the weights of the outputs that it "
    "writes. Stock calls rocBLAS, which is not counted."
)
CASES = ("Qwen3-4B qkv", "Qwen3-4B down", "Qwen3-30B-A3B router")


def measure(target: str, shape: tuple[int, int], batch: int) -> Figures:
    """No branch depends on a value, so the tensors are left unfilled."""
    weight, x = (torch.empty(count, shape[1], dtype=torch.float16) for count in (shape[0], batch))
    call = hip_host.call("wvSplitK_dot", weight, x, None, target=target, groups=slice(1))
    code = codeobject.parse(our_hip.code_object("dot_gemm", target).read_bytes())
    figures = compiled(code, call.launch.name, math.prod(call.launch.block))
    needed = weight.nbytes * call.traffic(call.result).written / call.result.nbytes
    return executed(figures, call.counts, read=call.traffic(weight).read, needed=needed)


def rows() -> Iterator[Row]:
    for target in ("gfx906", "gfx1030"):
        for layer in CASES:
            for batch in (1, 8):
                yield Row(f"{layer}, batch {batch}", target, None, measure(target, LAYERS[layer], batch))


def text() -> str:
    return table.section(NOTE, rows())
