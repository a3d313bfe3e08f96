"""What the launcher asks of a trial, and what it gets back. Both travel as JSON between two processes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from vllm_gfx.launch.flags import scan
from vllm_gfx.models.cells import Support


@dataclass(frozen=True)
class Question:
    target: str
    model: str
    flags: Sequence[str] = ()
    """Those of `vllm serve` that bear on the verdict."""
    folders: Mapping[str, str] = field(default_factory=dict)
    """Where the files are of each repository that the model and the flags name."""
    memory_bytes: int | None = None
    """Of one GPU. vLLM sizes its batches by it."""
    builds: bool = True
    """Without it, only the settings are read and the parsers chosen."""
    image_prompt: str | None = None
    """The text that stands for an image. With it, a request with an image is sent too."""

    def has(self, flag: str) -> bool:
        return any(each.name == flag for each in scan(self.flags))


@dataclass
class Verdict:
    """Sizes are for one GPU, and do not depend on how much memory is free. None stands for what is not known."""

    refusal: str = ""
    """Why the start fails, in vLLM's words."""
    is_draft_refused: bool = False
    support: Support = "unknown"
    kernels: dict[str, str] = field(default_factory=dict)
    """What multiplies by the weights, and in which layers. The one with the most weights is first."""
    steps: list[str] = field(default_factory=list)
    dtype: str | None = None
    is_recurrent: bool = False
    """Whether it has layers, such as Mamba's, that keep a state for each request."""
    state_bytes: int = 0
    """The cache that vLLM wants for each request that such a model may run at once."""
    weights_bytes: int | None = None
    host_bytes: int = 0
    """The weights that stay in main memory."""
    working_bytes: int | None = None
    """Buffers and activations, at the largest batch."""
    cache_bytes: list[list[int]] = field(default_factory=list)
    """Pairs of a context's length and the cache that it needs, up to the longest that the model or the user allows."""
    stages: list[dict[str, Any]] = field(default_factory=list)
    """For each stage of a pipeline, its `share` of the weights and its own values of the sizes above."""
    tool_parser: str | None = None
    reasoning_parser: str | None = None
    has_grammar: bool = False
    """Whether vLLM can hold the tool parser's calls to their schemas."""
    template: str | None = None
    """A chat template with tools, to use in place of one that drops them."""
    no_tools: str = ""
    """Why a model that generates text gets no tool parser."""
    unchecked: list[str] = field(default_factory=list)
    """Each is a part of the start, and why it was left out."""

    def by_stage(self) -> list["Verdict"]:
        """In a pipeline, `weights_bytes` is the stages' mean. Each of these has one stage's own sizes."""
        total, found = (self.weights_bytes or 0) * len(self.stages), []
        for stage in map(dict, self.stages):
            found.append(
                replace(self, weights_bytes=int(total * stage.pop("share")) or None, stages=[], **stage)
            )
        return found or [self]


def is_emulated(kernel: str) -> bool:
    return "emulat" in kernel.lower()
