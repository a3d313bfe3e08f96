"""One layer's estimated time, with llama.cpp's kernels and with ours."""

from collections.abc import Iterator

from dev.counts import published, weights
from dev.counts.llama_cpp import binary, formats
from dev.interpreter.timing import cards
from vllm_gfx import markdown
from vllm_gfx_kernels.quantized.layout import Format

TARGETS = ("gfx906", "gfx1030", "gfx1100")
ROWS, COLUMNS = 14336, 4096
THEIRS = ("Q4_0", "Q4_K")
TOKENS = (1, 4, 256)


def rows() -> Iterator[list[str]]:
    blocks, groups = weights.unfilled(ROWS, COLUMNS, kind=Format.Q4_K), weights.unfilled(ROWS, COLUMNS)
    for target in TARGETS:
        card = cards.of(target)
        for tokens in TOKENS:
            theirs = (
                card.gap_us + published.product(target, formats.FORMATS[name], tokens, ROWS, COLUMNS)
                for name in THEIRS
            )
            cases = (blocks, True), (groups, True), (groups, False)
            ours = (weights.linear(target, matrix, tokens, rounds).us for matrix, rounds in cases)
            yield [card.name, str(tokens), *(f"{us:,.0f}" for us in (*theirs, *ours))]


def text() -> str:
    header = [*(f"llama.cpp, {name}" for name in THEIRS), "Q4_K, --fast", "AWQ, --fast", "AWQ"]
    return markdown.joined(
        f"These are the estimated microseconds of a layer of {ROWS:,} by {COLUMNS:,} weights in 4 bits. llama.cpp is "
        f"Debian's `{binary.PACKAGE}` {binary.version()}. It rounds its activations to 8 bits, as `--fast` does, "
        "and that launch is counted as one gap.",
        markdown.table(["card", "tokens", *header], rows()),
    )
