"""Debian's build of llama.cpp beside our kernels, counted in the same interpreter."""

from collections.abc import Callable, Iterator, Sequence

import torch

from dev.counts import attention, weights
from dev.counts.llama_cpp import binary, formats, kernels
from dev.fake_gpu import hip_host
from vllm_gfx import markdown
from vllm_gfx_card.unified import Batch
from vllm_gfx_hardware import choice, targets

TARGETS = ("gfx906", "gfx1030")
ROWS, GROUP = 4096, 128
FEW_TOKENS = ((1, 768), (1, 2048), (1, 4096), (1, 9728), (8, 2048), (8, 4096))
PREFILLS = (2048,)
ATTENTION = (
    (4, 1, 2048),
    (8, 1, 2048),
    (4, 32, 256),
)  # The heads for each KV head, the queries and the keys.
Rows = Iterator[Sequence[str]]


def per_kib(instructions: float, size: int) -> str:
    return f"{instructions / size * 1024:.0f}"


def theirs(run: kernels.Run) -> str:
    return per_kib(run.counts.vector_instructions, run.needed)


def whole(call: hip_host.Call) -> float:
    """The vector instructions of a launch, from those of its first workgroup and the outputs that it wrote."""
    return float(call.counts.vector_instructions * call.result.nbytes / call.traffic(call.result).written)


def four_bits(target: str, tokens: int, columns: int, *, rounds: bool = False) -> tuple[float, int]:
    """Our instructions, and the bytes of the matrix."""
    matrix = weights.unfilled(ROWS, columns, group=GROUP)
    return weights.linear(target, matrix, tokens, rounds).instructions, matrix.nbytes


def few_tokens(target: str) -> Rows:
    for tokens, columns in FEW_TOKENS:
        peers = [theirs(kernels.few_tokens(target, format, columns, tokens)) for format in formats.FORMATS]
        yield (
            target,
            str(tokens),
            f"{columns:,}",
            *peers,
            per_kib(*four_bits(target, tokens, columns)),
        )


def few_tokens_in_fp16(target: str, columns: int = 4096) -> Rows:
    for tokens in (1, 8):
        weight, x = (torch.empty(count, columns, dtype=torch.float16) for count in (ROWS, tokens))
        ours = whole(hip_host.call("wvSplitK_dot", weight, x, None, target=target, groups=slice(1)))
        peer = theirs(kernels.few_tokens_in_fp16(target, columns, tokens))
        yield target, str(tokens), f"{columns:,}", peer, per_kib(ours, weight.nbytes)


def prefill(target: str) -> Rows:
    lanes, tokens = targets.table()[target].wave, kernels.TILE_TOKENS
    for columns in PREFILLS:
        runs = [kernels.prefill(target, format, columns) for format in formats.FORMATS]
        rates = [run.multiply_adds / run.counts.vector_instructions for run in runs]
        rates.append(tokens * ROWS * columns / four_bits(target, tokens, columns)[0])
        rates.append(tokens * ROWS * columns / four_bits(target, tokens, columns, rounds=True)[0])
        yield target, f"{columns:,}", *(f"{rate / lanes:.2f}" for rate in rates)


def our_attention(target: str) -> list[float]:
    batches = [Batch(((queries, keys),), group, 1, kernels.HEAD) for group, queries, keys in ATTENTION]
    return [attention.per_kib(attention.estimated(attention.ours(each, target)), each) for each in batches]


def attention_rows(target: str) -> Rows:
    found = attention.on(target, our_attention, target)
    for case, ours in zip(ATTENTION, found, strict=True):
        yield target, *(f"{size:,}" for size in case), theirs(kernels.attention(target, *case)), f"{ours:.0f}"


def text() -> str:
    def table(header: Sequence[str], rows: Callable[[str], Rows]) -> str:
        return markdown.table(["target", *header], [row for target in TARGETS for row in rows(target)])

    return markdown.joined(
        f"The peer is Debian's `{binary.PACKAGE}` {binary.version()}, and each of its answers is checked. Its "
        "kernels take activations that another launch has rounded to int8, and that launch is not counted. "
        "K is the length of a row of weights.",
        "This is a decode with 4-bit weights, in vector instructions for each KiB of them. Fewer is better. "
        f"Ours has groups of {GROUP} with zero points.",
        table(["tokens", "K", *formats.FORMATS, "ours"], few_tokens),
        "This is the same with fp16 weights, and sums in fp32.",
        table(["tokens", "K", "llama.cpp", "ours"], few_tokens_in_fp16),
        "This is a prefill with 4-bit weights, in multiply-adds for each lane and vector instruction. More is "
        f"better. Our activations stay in fp16 unless `{choice.INT8_PREFILL}` is set. The launch that then "
        "rounds them is not counted either.",
        table(["K", *formats.FORMATS, "ours", "ours in int8"], prefill),
        f"This is attention with heads of {kernels.HEAD} in fp16, in vector instructions for each KiB of K and V. "
        "llama.cpp's keys are not split here, and it sums the values in fp16. Ours sums in fp32, and its figure "
        "includes the splitting and the merging.",
        table(["heads for a KV head", "queries", "keys", "llama.cpp", "ours"], attention_rows),
    )
