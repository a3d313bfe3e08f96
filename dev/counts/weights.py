"""Our kernels for packed weights, through their launchers, in the time model."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache

import torch

from dev import interpreter
from dev.fake_gpu import hip_host
from dev.interpreter.timing import cards
from vllm_gfx import markdown
from vllm_gfx_card import block_weights, quantized_weights
from vllm_gfx_hardware import targets
from vllm_gfx_kernels.quantized import launch
from vllm_gfx_kernels.quantized.layout import TILE_ROWS, Format, Matrix

TARGETS = ("gfx906", "gfx1030", "gfx1100", "gfx1151", "gfx1201")
TOKENS = (1, 2, 4, 8, 16)
# Qwen3.5-27B's layers as rows and columns, and how many of each it has.
LAYERS = {(34816, 5120): 64, (5120, 17408): 64, (16384, 5120): 48, (5120, 6144): 64, (14336, 5120): 16}
GATE_UP = 34816, 5120
# Qwen3.5-35B-A3B's experts, and the tokens that each gets of a prefill of 2,048.
EXPERT, EXPERT_TOKENS, PREFILL_TOKENS = ((1024, 2048), (2048, 512)), 64, 256


@cache
def unfilled(*shape: int, kind: Format = Format.INT4, group: int = 128, zeros: bool = True) -> Matrix:
    """No branch depends on a weight's value, so one tile is packed and the others are left empty."""
    *stack, rows, columns = shape
    if kind in block_weights.BLOCKS:
        tile = block_weights.blocks(TILE_ROWS, columns, kind=kind).on()
    else:
        zeros = zeros and kind == Format.INT4
        tile = quantized_weights.matrix(TILE_ROWS, columns, group=group, zeros=zeros, kind=kind).on()

    def whole(part: torch.Tensor) -> torch.Tensor:
        return part.new_empty(*stack, -(-rows // TILE_ROWS), *part.shape[1:])

    scales, minors = (None if each is None else whole(each) for each in tile.tensors[1:])
    return replace(tile, weights=whole(tile.weights), scales=scales, minors=minors, rows=rows)


@dataclass(frozen=True)
class Cost:
    """Of all the launches of a product, with the one that prepares its activations."""

    instructions: float
    us: float
    running_us: float


def cost(target: str, action: Callable[[], object]) -> Cost:
    with hip_host.running(target), interpreter.estimating(workgroups=4) as found:
        action()
    return Cost(
        *(sum(getattr(each, name) for each in found) for name in ("vector_instructions", "us", "running_us"))
    )


def linear(target: str, matrix: Matrix, tokens: int, rounds: bool) -> Cost:
    x = torch.empty(tokens, matrix.columns, dtype=torch.float16)
    return cost(target, lambda: launch.linear(x, matrix, rounds=rounds))


def experts(target: str, stack: Matrix, tokens: int, rounds: bool) -> Cost:
    """Each expert has so many tokens, in whole tiles."""

    def multiply() -> None:
        count, tile = tokens * len(stack.weights), launch.expert_tile(tokens, 1)
        slots = torch.arange(count, dtype=torch.int32)
        listed = launch.Listed(count, tile, slots, slots[::tile] // tokens, slots[-1:] + 1)
        x = torch.empty(count, stack.columns, dtype=torch.float16)
        launch.many(x, launch.Product(stack, rounds=rounds), listed)

    return cost(target, multiply)


def multiply_adds(target: str, products: Iterable[tuple[Matrix, int, Cost]]) -> float:
    """For each lane and vector instruction. Each product is a matrix, its tokens in all, and its cost."""
    made, spent = zip(
        *((m.rows * m.columns * tokens, c.instructions) for m, tokens, c in products), strict=True
    )
    return float(sum(made) / sum(spent) / targets.table()[target].wave)


def share_of_memory(target: str, rounds: bool) -> float:
    """One token through all of the 27B's layers, without the gaps between launches."""
    layers = [(unfilled(*shape), count) for shape, count in LAYERS.items()]
    spent = sum(count * linear(target, matrix, 1, rounds).running_us for matrix, count in layers)
    return sum(count * matrix.nbytes for matrix, count in layers) / spent / 1e3 / cards.of(target).memory_gbps


def rows() -> Iterator[list[str]]:
    matrix, stacks = unfilled(*GATE_UP), [unfilled(32, *shape) for shape in EXPERT]
    for target in TARGETS:
        for rounds in (False, True):
            decodes = (linear(target, matrix, tokens, rounds) for tokens in TOKENS)
            dense = [(matrix, PREFILL_TOKENS, linear(target, matrix, PREFILL_TOKENS, rounds))]
            sparse = [
                (each, 32 * EXPERT_TOKENS, experts(target, each, EXPERT_TOKENS, rounds)) for each in stacks
            ]
            yield [
                *(target, "8 bits" if rounds else "16 bits"),
                *(f"{each.instructions / matrix.nbytes * 1024:.0f} / {each.us:.0f}" for each in decodes),
                *(f"{multiply_adds(target, each):.2f}" for each in (dense, sparse)),
                f"{share_of_memory(target, rounds):.0%}",
            ]


def text() -> str:
    note = (
        "The weights have 4 bits, in groups of 128 with zero points. Under a count of tokens are the vector "
        "instructions for each KiB of Qwen3.5-27B's gate_up, and its estimated microseconds. A prefill is in "
        f"multiply-adds for each lane and instruction: that layer with {PREFILL_TOKENS} tokens, and "
        f"Qwen3.5-35B-A3B's experts with {EXPERT_TOKENS} each. Converting the activations is counted. The last "
        "column is the share of the memory's speed that one token reaches over all of the 27B's layers, "
        "without the gaps between launches."
    )
    header = ["target", "activations", *map(str, TOKENS), "prefill", "experts' prefill", "of memory"]
    return markdown.joined(note, markdown.table(header, rows()))
