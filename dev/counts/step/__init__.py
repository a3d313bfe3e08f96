"""What one step of a whole model launches, and its time by the time model."""

from collections import Counter
from dataclasses import dataclass

from dev.setup.workspace import CACHE

SAMPLES = CACHE / "samples"


@dataclass(frozen=True)
class Checkpoint:
    shape: str
    format: str
    plain: tuple[str, ...] = ()
    """What it leaves in 16 bits, beyond routers, lm_head, the MTP head and a delta net's narrow projections."""


ATTENTION = ("self_attn", "linear_attn")
DEFAULT_MODEL = "Qwen3.5-35B-A3B"
MODELS = {
    DEFAULT_MODEL: Checkpoint(DEFAULT_MODEL, "awq", (*ATTENTION, "shared_expert")),
    "Qwen3.5-35B-A3B-all-4-bit": Checkpoint(DEFAULT_MODEL, "awq"),
    "Qwen3.5-35B-A3B-Q4_K_M": Checkpoint(DEFAULT_MODEL, "gguf"),
    "Qwen3.5-27B": Checkpoint("Qwen3.5-27B", "awq"),
    "Qwen3.5-27B-MLP-4-bit": Checkpoint("Qwen3.5-27B", "awq", ATTENTION),
    "gpt-oss-20b": Checkpoint("gpt-oss-20b", "mxfp4"),
}
DRAFT_YIELD = 0.75
"""The share of its drafts that a step is taken to keep, so that two give 2.5 tokens."""


@dataclass(frozen=True)
class Case:
    target: str = "gfx906"
    model: str = DEFAULT_MODEL
    streams: int = 1
    drafts: int = 0
    fast: bool = False
    context: int = 2048
    prefill: bool = False
    """The step reads one prompt of `context` tokens, and does not decode."""
    greedy: bool = False
    flags: tuple[str, ...] = ()
    """For vLLM."""

    @property
    def tokens(self) -> float:
        return self.streams * (self.context if self.prefill else 1 + DRAFT_YIELD * self.drafts)


@dataclass(frozen=True)
class Launch:
    kernel: str
    place: str
    """A layer's number, or where else it is in the step."""
    times: int
    """How often the whole model makes it."""
    us: float
    """With the gap before the next."""
    gap_us: float
    bound: str
    read: float
    instructions: float | None
    """None for code that the interpreter has not run."""
    details: str


@dataclass(frozen=True)
class Step:
    case: Case
    launches: list[Launch]

    @property
    def count(self) -> int:
        return sum(each.times for each in self.launches)

    @property
    def megabytes(self) -> float:
        return sum(each.times * each.read for each in self.launches) / 1e6

    @property
    def ms(self) -> float:
        return sum(each.times * each.us for each in self.launches) / 1e3

    @property
    def tokens_a_second(self) -> float:
        return self.case.tokens / self.ms * 1e3

    @property
    def bounds(self) -> dict[str, float]:
        """Its milliseconds by what bounds the launches that take them, the most first."""
        found: Counter[str] = Counter()
        for each in self.launches:
            found.update({"gaps": each.times * each.gap_us, each.bound: each.times * (each.us - each.gap_us)})
        return {name: us / 1e3 for name, us in found.most_common()}
