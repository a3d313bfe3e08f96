"""Holds the time model to llama.cpp's published speeds, by estimating the same steps from its machine code."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from dev import interpreter
from dev.counts.llama_cpp import binary, formats, kernels
from dev.counts.step import SAMPLES, roofline
from dev.interpreter.dispatch import LDS_BYTES
from dev.interpreter.lockstep import Array
from dev.interpreter.timing import cards, occupancy
from dev.setup.workspace import Failure
from vllm_gfx import markdown

TOLERANCE = 0.25
WIDTH, HEADS, LAYERS = 4096, 32, 32
FEW_TOKENS = 8
KEYS_AT_ONCE = 256  # llama.cpp pads the cache to this.
# A layer's launches that are neither products nor attention: norms, roundings to 8 bits, rotations, the cache's
# copies and attention's merging. A decode fuses its activation, its sums and two of its products.
OTHERS_IN_DECODE, OTHERS_IN_PREFILL = 12, 16
LDS_STEP, ACTIVATION_BYTES = 2048, 144


@dataclass(frozen=True)
class Llama:
    name: str
    kv_heads: int
    mlp: int
    vocabulary: int


LLAMA_3 = Llama("Llama 3 8B", 8, 14336, 128256)


@dataclass(frozen=True)
class Published:
    target: str
    model: Llama
    format: str
    test: str
    """llama-bench's name for it."""
    tokens: int
    """In a step."""
    keys: int
    """In its average step."""
    speed: float
    pull_request: int
    """Of github.com/ggml-org/llama.cpp."""


PUBLISHED = (
    Published("gfx906", LLAMA_3, "Q4_0", "one token at a depth of 32,768", 1, 33024, 64.40, 17505),
    Published("gfx906", LLAMA_3, "Q4_0", "pp1024", 512, 768, 1083.08, 27841),
    Published("gfx906", LLAMA_3, "Q4_K_S", "pp1024, 256 at a time", 256, 768, 734.97, 27841),
    Published("gfx1100", LLAMA_3, "Q4_K_M", "tg64", 1, 256, 105.81, 26284),
    Published("gfx1100", LLAMA_3, "Q4_K_M", "tg64 at a depth of 4,096", 1, 4352, 98.54, 26284),
    Published("gfx1100", LLAMA_3, "Q4_K_M", "pp2048", 512, 1280, 3226.54, 26284),
)


def estimated(run: Callable[[], object]) -> interpreter.Estimate:
    with interpreter.estimating(workgroups=8, cache=SAMPLES) as found:
        run()
    return found[0]


def operands(kind: formats.Format, tokens: int, rows: int, columns: int) -> tuple[Array, Array, Array]:
    """Weights, activations and the result."""
    return (
        np.zeros((rows, columns // kind.block, kind.bytes), np.uint8),
        np.zeros((columns // kernels.TILE_BLOCK + 1, tokens, ACTIVATION_BYTES), np.uint8),
        np.zeros((tokens, rows), np.float32),
    )


@cache
def tile(target: str, kind: formats.Format) -> tuple[int, int]:
    """The rows of a prefill's tile, and the least LDS that it stays within."""
    w, x, out = operands(kind, kernels.LARGEST_TILE[target], kernels.TILE_ROWS, 256)
    for lds in range(LDS_STEP, LDS_BYTES + 1, LDS_STEP):
        with contextlib.suppress(interpreter.OutOfBounds):
            counts = kernels.mul_mat_q(target, kind, w, x, out, (1, 1), lds)
            return counts.memory.written // out[:, 0].nbytes, lds
    raise Failure("no size of LDS suits mul_mat_q")


@cache
def product(target: str, kind: formats.Format, tokens: int, rows: int, columns: int) -> float:
    given = target, kind, *operands(kind, tokens, rows, columns)
    if tokens <= FEW_TOKENS:
        return estimated(partial(kernels.mul_mat_vec_q, *given)).us
    tile_rows, lds = tile(target, kind)
    return estimated(
        partial(kernels.mul_mat_q, *given, (rows // tile_rows, tokens // kernels.LARGEST_TILE[target]), lds)
    ).us


def attention(case: Published) -> float:
    """A decode splits the keys until the card is full."""
    k, v = np.zeros((2, case.keys, case.model.kv_heads, kernels.HEAD), np.float16)
    q, mask = (
        np.zeros((case.tokens, HEADS, kernels.HEAD), np.float32),
        np.zeros((case.tokens, case.keys), np.float16),
    )

    def run(keys: int, splits: int) -> interpreter.Estimate:
        out = np.zeros((case.tokens, HEADS, splits, kernels.HEAD), np.float32)
        return estimated(partial(kernels.flash_attn_tile, case.target, q, k[:keys], v[:keys], mask, out))

    short = run(KEYS_AT_ONCE, 1)
    places = short.occupancy * occupancy.simds(case.target)
    return run(case.keys, max(1, min(int(places / short.waves), case.keys // 64))).us


def others(case: Published) -> float:
    """They move float32, and pass over a token's hidden state about 24 times and over its MLP's 4."""
    card, moved = cards.of(case.target), 4 * case.tokens * (24 * WIDTH + 4 * case.model.mlp)
    launches = OTHERS_IN_DECODE if case.tokens == 1 else OTHERS_IN_PREFILL
    return launches * (card.gap_us + roofline.TRIPS * card.memory_ns / 1e3) + moved / card.memory_gbps / 1e3


def speed(case: Published) -> float:
    """A Q4_K_M file has Q6_K for half of its values' and down projections."""
    model, base = case.model, formats.FORMATS[case.format[:4]]
    us, narrow = partial(product, case.target, base, case.tokens), model.kv_heads * kernels.HEAD
    finer = (
        partial(product, case.target, formats.FORMATS["Q6_K"], case.tokens) if case.format == "Q4_K_M" else us
    )
    layer = 2 * us(WIDTH, WIDTH) + us(narrow, WIDTH) + attention(case) + others(case)
    layer += us(2 * model.mlp, WIDTH) if case.tokens == 1 else 2 * us(model.mlp, WIDTH)
    layer += sum(each(narrow, WIDTH) + each(WIDTH, model.mlp) for each in (us, finer)) / 2
    return (
        case.tokens
        * 1e6
        / (LAYERS * layer + product(case.target, formats.FORMATS["Q6_K"], 1, model.vocabulary, WIDTH))
    )


def text() -> str:
    def row(case: Published) -> list[str]:
        found = speed(case)
        name = f"{case.model.name} {case.format}, {case.test}"
        return [
            cards.of(case.target).name,
            name,
            str(case.pull_request),
            f"{case.speed:,.0f}",
            f"{found:,.0f}",
            f"{found / case.speed - 1:+.0%}",
        ]

    return markdown.joined(
        f"The products and the attention are the machine code of Debian's `{binary.PACKAGE}` {binary.version()}. "
        "The speeds are tokens a second, and were published for other releases in the pull requests of "
        "[ggml-org/llama.cpp](https://github.com/ggml-org/llama.cpp/pulls).",
        markdown.table(
            ["card", "llama-bench", "pull request", "published", "estimated", "error"], map(row, PUBLISHED)
        ),
    )
