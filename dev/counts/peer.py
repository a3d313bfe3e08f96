"""Debian's build of llama.cpp beside our kernels, counted in the same interpreter."""

from collections.abc import Callable, Iterator, Sequence

import torch

from dev.counts import attention, weights
from dev.counts.llama_cpp import binary, formats, kernels
from dev.fake_gpu import hip_host
from dev.interpreter.timing import cards
from vllm_gfx import markdown
from vllm_gfx_card.unified import Batch
from vllm_gfx_hardware import targets
from vllm_gfx_kernels.quantized.layout import Format, Matrix

TARGETS, FOR_GGUF = ("gfx906", "gfx1030"), ("gfx906", "gfx1100")
ROWS, TOKENS = 4096, (1, 4, 8)
KINDS = {"Q4_0": Format.INT4, "Q4_K": Format.Q4_K, "Q6_K": Format.Q6_K, "Q8_0": Format.INT8}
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


def repacked(format: str, *shape: int) -> Matrix:
    return weights.unfilled(*shape, kind=KINDS[format], group=32, zeros=False)


def few_tokens(target: str) -> Rows:
    rows, columns = weights.GATE_UP
    for format, kind in formats.FORMATS.items():
        size, cells = rows * columns // kind.block * kind.bytes, []
        for tokens in TOKENS:
            ours = weights.linear(target, repacked(format, rows, columns), tokens, True)
            share = size / ours.running_us / 1e3 / cards.of(target).memory_gbps
            peer = theirs(kernels.few_tokens(target, format, columns, tokens))
            cells.append(f"{peer} → {per_kib(ours.instructions, size)}, {share:.0%}")
        yield target, format, *cells


def few_tokens_in_fp16(target: str, columns: int = 4096) -> Rows:
    for tokens in (1, 8):
        weight, x = (torch.empty(count, columns, dtype=torch.float16) for count in (ROWS, tokens))
        ours = whole(hip_host.call("wvSplitK_dot", weight, x, None, target=target, groups=slice(1)))
        peer = theirs(kernels.few_tokens_in_fp16(target, columns, tokens))
        yield target, str(tokens), f"{columns:,}", peer, per_kib(ours, weight.nbytes)


def prefill(target: str) -> Rows:
    def rate(runs: Sequence[kernels.Run], shapes: Sequence[tuple[int, int]]) -> float:
        """Over whole matrices of these shapes."""
        sizes = [rows * columns for rows, columns in shapes]
        costs = (each.counts.vector_instructions / each.multiply_adds for each in runs)
        return (
            sum(sizes)
            / sum(size * cost for size, cost in zip(sizes, costs, strict=True))
            / targets.table()[target].wave
        )

    for format in formats.FORMATS:
        matrix, stacks = (
            repacked(format, *weights.GATE_UP),
            [repacked(format, 32, *each) for each in weights.EXPERT],
        )
        dense = [
            (matrix, weights.PREFILL_TOKENS, weights.linear(target, matrix, weights.PREFILL_TOKENS, True))
        ]
        tokens = weights.EXPERT_TOKENS
        sparse = [(each, 32 * tokens, weights.experts(target, each, tokens, True)) for each in stacks]
        peers = (
            rate(
                [kernels.prefill(target, format, matrix.columns, kernels.LARGEST_TILE[target])],
                [weights.GATE_UP],
            ),
            rate([kernels.prefill(target, format, each.columns, tokens) for each in stacks], weights.EXPERT),
        )
        pairs = zip(peers, (dense, sparse), strict=True)
        yield (
            target,
            format,
            *(f"{peer:.2f} → {weights.multiply_adds(target, ours):.2f}" for peer, ours in pairs),
        )


def our_attention(target: str) -> list[float]:
    batches = [Batch(((queries, keys),), group, 1, kernels.HEAD) for group, queries, keys in ATTENTION]
    return [attention.counted(each, target) for each in batches]


def attention_rows(target: str) -> Rows:
    found = attention.on(target, our_attention, target)
    for case, ours in zip(ATTENTION, found, strict=True):
        yield target, *(f"{size:,}" for size in case), theirs(kernels.attention(target, *case)), f"{ours:.0f}"


def text() -> str:
    def table(header: Sequence[str], rows: Callable[[str], Rows], chips: Sequence[str] = TARGETS) -> str:
        return markdown.table(["target", *header], [row for target in chips for row in rows(target)])

    return markdown.joined(
        f"The peer is Debian's `{binary.PACKAGE}` {binary.version()}, and each of its answers is checked. Its "
        "figure comes first, and ours after the arrow. Rounding the activations to 8 bits is counted only for ours.",
        "This is a decode of Qwen3.5-27B's gate_up, in vector instructions for each KiB of the GGUF file. Fewer is "
        "better. After ours comes the share of the memory's speed that it reaches, by our estimate.",
        table(["type", "1 token", *(f"{each} tokens" for each in TOKENS[1:])], few_tokens, FOR_GGUF),
        "This is a prefill, in multiply-adds for each lane and vector instruction. More is better. It is of that "
        f"layer, and of Qwen3.5-35B-A3B's experts with {weights.EXPERT_TOKENS} tokens each.",
        table(["type", "dense", "experts"], prefill, FOR_GGUF),
        "This is a decode with fp16 weights, in vector instructions for each KiB. K is the length of a row.",
        table(["tokens", "K", "llama.cpp", "ours"], few_tokens_in_fp16),
        f"This is attention with heads of {kernels.HEAD} in fp16, in vector instructions for each KiB of K and V. "
        "llama.cpp's keys are not split here, and it sums the values in fp16. Ours sums in fp32, and its figure "
        "includes splitting the keys into tiles of 64, to fill the card, and merging them.",
        table(["heads for a KV head", "queries", "keys", "llama.cpp", "ours"], attention_rows),
    )
