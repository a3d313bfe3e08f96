"""Unquantised linear layers at one to five tokens."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import torch

from dev.counts.figures import Figures, Row, compiled, executed
from dev.emulator.hip_host import HostCode, Launch
from dev.setup import hip_build, source
from vllm_gfx import codeobject
from vllm_gfx_card.layers import LAYERS

TITLE = "Unquantised linear layers"
NOTE = (
    "fp16. Stock is vLLM's `wvSplitK`, built for these chips and not tuned; ours is `wvSplitK_dot`. "
    "The first workgroup of each launch is run, against the weights of the outputs that it writes. "
    "Stock gfx1030 calls rocBLAS, which is not counted."
)
BATCHES = (1, 2, 3, 4, 5)
COMPUTE_UNITS = {"gfx906": 60, "gfx908": 120}  # An MI50 and an MI100.


@dataclass(frozen=True)
class Operator:
    source: str
    name: str
    runs_on: tuple[str, ...]
    """The targets whose code the interpreter can run. Stock spills to gfx908's matrix registers."""


STOCK = Operator("csrc/rocm/skinny_gemms.cu", "wvSplitK", ("gfx906",))
OURS = Operator("csrc/rocm/skinny_gemms_dot.cu", "wvSplitK_dot", ("gfx906", "gfx908"))
# A source's host half can be loaded once in a process, so with all that anything there calls.
FUNCTIONS = {STOCK: ("wvSplitK", "LLMM1"), OURS: ("wvSplitK_dot",)}


@cache
def build() -> hip_build.Build:
    return hip_build.configure(source.patched(["gfx906"]))


@cache
def host(operator: Operator, target: str = "gfx906") -> HostCode:
    return HostCode(build(), operator.source, FUNCTIONS[operator], target)


@cache
def code(operator: Operator, target: str) -> codeobject.CodeObject:
    return codeobject.parse(build().code_object(operator.source, target).read_bytes())


def measure(operator: Operator, target: str, shape: tuple[int, int], batch: int) -> Figures:
    """No branch depends on a value, so the tensors are left unfilled."""
    weight, x = (torch.empty(count, shape[1], dtype=torch.float16) for count in (shape[0], batch))
    arguments = (weight, x, None, *([COMPUTE_UNITS[target]] if operator is STOCK else []))

    def of(launch: Launch) -> Figures:
        return compiled(code(operator, target), launch.name, math.prod(launch.block))

    if target not in operator.runs_on:
        return of(host(operator).plan(operator.name, *arguments)[1])
    call = host(operator, target).call(operator.name, *arguments, groups=slice(1))
    needed = weight.nbytes * call.traffic(call.result).written / call.result.nbytes
    return executed(of(call.launch), call.counts, read=call.traffic(weight).read, needed=needed)


def rows() -> Iterator[Row]:
    first, *others = LAYERS
    cases = [
        *(("gfx906", first, batch) for batch in BATCHES),
        *(("gfx906", layer, batch) for layer in others for batch in (1, 5)),
        *((target, first, batch) for target in ("gfx908", "gfx1030") for batch in (1, 5)),
    ]
    for target, layer, batch in cases:
        stock = measure(STOCK, target, LAYERS[layer], batch) if target in COMPUTE_UNITS else None
        yield Row(f"{layer}, batch {batch}", target, stock, measure(OURS, target, LAYERS[layer], batch))
