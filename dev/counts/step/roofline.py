"""Kernels whose machine code is not run: torch's, rocBLAS's and vLLM's own. Each is taken to be near its best."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch.utils._pytree import tree_leaves

from dev.interpreter.chip import Chip
from dev.interpreter.timing import cards, cycles, estimate

PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")
GATHERS = ("embedding", "index", "index_select", "gather")
SCATTERS = ("index_put", "index_copy", "scatter", "reshape_and_cache")
TABLES = ("cos_sin_cache",)
SHARE_OF_PEAK = 0.7  # An assumption for rocBLAS, of the rate of the chip's best 16-bit instruction.
TRIPS = 2  # For the arguments, and then for the data.


@dataclass(frozen=True)
class Bounds:
    read: int
    parts: dict[str, float]

    @property
    def running_us(self) -> float:
        return estimate.combined(self.parts)


def tensors_in(*values: object) -> list[torch.Tensor]:
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


def size(*values: object) -> int:
    return sum(min(each.nbytes, each.untyped_storage().nbytes()) for each in tensors_in(values))


def multiply_adds_a_cycle(target: str) -> int:
    """Of a compute unit, in 16 bits: two SIMDs' WMMA, or a dot product of two in each of 64 lanes."""
    rates = cycles.MATRIX_RATES.get(Chip(target).generation)
    return 2 * rates[16] if rates else 128


def bounds(target: str, name: str, inputs: Mapping[str, object], outputs: object) -> Bounds:
    card, given = cards.of(target), [value for key, value in inputs.items() if key not in TABLES]
    read = size(outputs if name in GATHERS else given)
    written = min(read, size(outputs)) if name.startswith(SCATTERS) else size(outputs)
    parts = {"memory": (read + written) / card.memory_gbps / 1e3, "latency": TRIPS * card.memory_ns / 1e3}
    if name in PRODUCTS:
        rate = SHARE_OF_PEAK * multiply_adds_a_cycle(target) * card.compute_units * card.ghz * 1e3
        parts["vector"] = tensors_in(outputs)[0].numel() * tensors_in(given)[-1].size(-2) / rate
    return Bounds(read, parts)
