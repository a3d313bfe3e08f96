"""What the user asked vLLM for, on the command line and in a --config file."""

import contextlib
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import click

from vllm_gfx import redaction
from vllm_gfx.launch import config, flags
from vllm_gfx.launch.flags import Flag

DEFAULT_MODEL = "Qwen/Qwen3-0.6B"
MODEL_VARIABLE = "VLLM_GFX_DEFAULT_MODEL"
ENGINE_SIZES = ("--tensor-parallel-size", "--pipeline-parallel-size", "--prefill-context-parallel-size")
SERVER_ON_EVERY_NODE = (
    "--data-parallel-rank",
    "--data-parallel-external-lb",
    "--data-parallel-hybrid-lb",
    "--data-parallel-multi-port-external-lb",
)
LIKE_A_MODEL = re.compile(r"[\w.~-]*(/[\w.-]*)+")
MAX_INTEGER = 65535
"""The highest port, and more than any parallel size."""


@dataclass(frozen=True)
class Request:
    model: str
    words: tuple[str, ...]
    """For vLLM: what was typed, after the default model if none was named."""
    flags: tuple[Flag, ...]
    """The file's and then the command line's, so that the last one wins."""
    overlooked: tuple[str, ...] = ()
    """Flags for the file's settings such as `some-switch: false`, which vLLM would drop in silence."""
    dropped: tuple[str, ...] = ()
    """The file's settings that become no flag at all, such as an empty list."""
    max_share: float | None = None
    """Our --max-memory-share. Unlike --gpu-memory-utilization, it need not be used up."""
    fast: bool | None = None
    """Our --fast or --no-fast, which is in neither `words` nor `flags`."""
    is_fast_typed: bool = False
    folder: str | None = None
    """What vLLM gets in place of a GGUF model."""

    def last(self, name: str) -> Flag | None:
        return next((flag for flag in reversed(self.flags) if flag.name == name), None)

    def has(self, *names: str) -> bool:
        return any(flag.name in names for flag in self.flags)

    def text(self, name: str) -> str | None:
        flag = self.last(name)
        return flag.values[0] if flag and flag.values and flag.values[0] != "None" else None

    def integer(self, name: str, default: int, least: int = 1, most: int = MAX_INTEGER) -> int:
        if (value := self.text(name)) is None:
            return default
        with contextlib.suppress(ValueError):
            if least <= int(value) <= most:
                return int(value)
        raise click.UsageError(
            f"{name} needs a whole number from {least} to {most}, not {redaction.word(value)!r}"
        )

    def real(self, name: str, default: float) -> float:
        try:
            return float(self.text(name) or default)
        except ValueError:
            raise click.UsageError(
                f"{name} needs a number, not {redaction.word(self.text(name) or '')!r}"
            ) from None

    def mapping(self, name: str) -> dict[str, Any]:
        """A JSON value, or the dotted flags that take its place. vLLM reports what is not JSON."""
        by_spelling: dict[
            str, dict[str, Any]
        ] = {}  # vLLM merges those of one spelling, and the last one wins.
        for flag in self.flags:
            if flag.name == name and flag.key:
                is_list = flag.key.endswith("+")
                value = flag.values[0].split(",") if is_list else dotted_value(flag.values[0])
                for key in reversed(flag.key.removesuffix("+").split(".")):
                    value = {key: value}
                spelling = flags.split(flag.words[0])[0]
                by_spelling[spelling] = merged(by_spelling.get(spelling), value)
        whole = [*by_spelling.values()][-1] if by_spelling else loose_json(self.text(name) or "")
        return whole if isinstance(whole, dict) else {}

    @property
    def engine_size(self) -> int:
        """The GPUs that share one copy of the weights."""
        return math.prod(self.integer(name, 1) for name in ENGINE_SIZES)

    @property
    def world_size(self) -> int:
        return self.engine_size * self.integer("--data-parallel-size", 1)

    @property
    def nodes(self) -> int:
        return self.integer("--nnodes", 1)

    @property
    def node_rank(self) -> int:
        return self.integer("--node-rank", 0, least=0, most=self.nodes - 1)

    @property
    def is_worker(self) -> bool:
        """A node other than the head, unless an outside load balancer needs each to have a server."""
        return self.node_rank > 0 and not self.has(*SERVER_ON_EVERY_NODE)

    @property
    def uses_ray(self) -> bool:
        backends = (self.text("--distributed-executor-backend"), self.text("--data-parallel-backend"))
        return "ray" in map(str.lower, filter(None, backends))

    @property
    def local_size(self) -> int | None:
        """The GPUs needed on this machine, or None where the user's own Ray cluster decides."""
        if self.nodes > 1:
            if self.world_size % self.nodes:
                raise click.UsageError(
                    f"{self.nodes} nodes cannot share parallel sizes that multiply to {self.world_size}; "
                    f"add --pipeline-parallel-size {self.nodes}, or change them"
                )
            return self.world_size // self.nodes
        if self.uses_ray:
            return None
        is_one_rank = self.has("--data-parallel-rank", "--data-parallel-external-lb")
        copies = 1 if is_one_rank else self.integer("--data-parallel-size", 1)
        return self.engine_size * self.integer("--data-parallel-size-local", copies, least=0)

    @property
    def device_ids(self) -> tuple[int, ...]:
        entries = [entry.strip() for entry in (self.text("--device-ids") or "").split(",") if entry.strip()]
        if not all(map(str.isdecimal, entries)) or len(set(map(int, entries))) < len(entries):
            raise click.UsageError("--device-ids needs different GPU numbers, such as 0,1")
        return tuple(map(int, entries))


def loose_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def dotted_value(text: str) -> Any:
    """JSON, a size such as 1.5k or 80G, or else text."""
    if size := re.fullmatch(r"(\d{1,30}(?:\.\d+)?)([kmgt])|(\d{1,30})([KMGT])", text.strip()):
        power = "kmgt".index((size[2] or size[4]).lower()) + 1
        return int(float(size[1]) * 1000**power) if size[2] else int(size[3]) * 1024**power
    with contextlib.suppress(ValueError):
        return int(text)
    return loose_json(text)


def merged(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: merged(old.get(key), value) for key, value in new.items()}
    return old + new if isinstance(old, list) and isinstance(new, list) else new


def default_model(typed: Sequence[Flag], environ: Mapping[str, str]) -> str:
    for flag in typed:
        if len(flag.values) > 1 and LIKE_A_MODEL.fullmatch(flag.values[-1]):
            raise click.UsageError(f"name the model first: {flag.name} takes every word that follows it")
    return environ.get(MODEL_VARIABLE) or DEFAULT_MODEL


def parse(words: Sequence[str], environ: Mapping[str, str]) -> Request:
    typed = list(flags.scan(words))
    files = [flag for flag in typed if flag.name == "--config"]
    if len(files) > 1:
        raise click.UsageError("vLLM takes only one --config file")
    settings = config.load(files[0].values[0]) if files and files[0].values else {}
    both = (*flags.scan(list(config.words(settings))), *typed)
    for flag in both:
        if not flag.values and (flag.key or flags.resolve(flag.name)[1] == "1"):
            raise click.UsageError(f"{flag.name} needs a value")
        if not flag.name and (joined := re.match(r"(-\S+)\s", flag.values[0])):
            raise click.UsageError(f"{joined[1]} and its value came as one word; pass them as two")
    ours = [flag for flag in both if flag.name in flags.OURS]
    if any(flag.values for flag in ours):
        raise click.UsageError(f"{flags.FAST} takes no value; {flags.NO_FAST} turns it off")
    fast, is_fast_typed = ours[-1].name == flags.FAST if ours else None, any(flag in ours for flag in typed)
    typed, both = (
        [flag for flag in typed if flag not in ours],
        tuple(flag for flag in both if flag not in ours),
    )
    named = {flags.FAST} | {flag.name.replace("--no-", "--") for flag in typed}
    overlooked = tuple(
        name
        for key, value in settings.items()
        if value is False
        for name in config.switch_off(key)
        if name.replace("--no-", "--") not in named
    )
    dropped = tuple(
        flags.resolve(flags.split(f"--{key}")[0])[0]
        for key, value in settings.items()
        if not any(config.words({key: value}))
    )
    # vLLM accepts --config=FILE and then ignores the file, so that one spelling is changed.
    words = [word for flag in typed for word in (("--config", *flag.values) if flag in files else flag.words)]
    models = [flag for flag in typed if not flag.name] or [
        flag for flag in reversed(both) if flag.name == "--model"
    ]
    model = models[0].values[0] if models else default_model(typed, environ)
    words = words if models else [model, *words]
    return Request(model, tuple(words), both, overlooked, dropped, fast=fast, is_fast_typed=is_fast_typed)
