"""Whether a model's weights and its context fit its GPUs, and what would work on this host where they do not."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING

from vllm_gfx import recipes
from vllm_gfx.findings import Finding
from vllm_gfx.launch import memory
from vllm_gfx.launch.findings import gib
from vllm_gfx.launch.host import Host
from vllm_gfx.launch.memory import GIB, WORKING_BYTES, Budget
from vllm_gfx.launch.request import Request, dotted_value, parse
from vllm_gfx.models.cells import Support
from vllm_gfx.models.config import Model
from vllm_gfx.models.formats import BITS, FORMATS, GGUF
from vllm_gfx.trial.verdict import Verdict
from vllm_gfx_hardware.kfd import Gpu

if TYPE_CHECKING:
    from vllm_gfx.launch.plan import Plan

TENSOR, PIPELINE = "--tensor-parallel-size", "--pipeline-parallel-size"
REQUESTS = "--max-num-seqs"
FOUR_BIT_BITS = 5.5
"""What a weight takes in a 4-bit checkpoint, with its scales and the layers that stay in 16 bits."""


@dataclass(frozen=True)
class Fit:
    """Sizes are for the whole model, over all its GPUs, and None where they are not known."""

    weights_bytes: int | None = None
    memory_bytes: int | None = None
    support: Support = "unknown"
    dtype: str | None = None
    family: str | None = None
    format: str | None = None
    checked_with: None = None
    """Programs that read the plan's JSON may ask for it."""
    context: int | None = None
    """About how many tokens fit."""
    kernels: Mapping[str, str] = field(default_factory=dict, hash=False)


def sharers(model: Model, request: Request) -> int:
    """The GPUs that hold one copy of the weights. Data parallelism splits the experts too."""
    return request.world_size if model.has_experts else request.engine_size


def layouts(model: Model, size: int) -> Iterator[tuple[int, int]]:
    """Tensor and pipeline sizes for so many GPUs, with the shortest pipeline first."""
    for stages in range(1, size + 1):
        can_split = size == stages or (model.heads and model.splits_over(size // stages))
        if size % stages == 0 and can_split and stages <= (model.layers or stages):
            yield size // stages, stages


def words(tensor: int, stages: int, request: Request) -> str:
    sizes = ((TENSOR, tensor), (PIPELINE, stages))
    return " ".join(f"{name} {size}" for name, size in sizes if size > 1 or request.integer(name, 1) > 1)


def more_gpus(size: int, model: Model, request: Request, peers: Sequence[Gpu], host: Host) -> Iterator[str]:
    if request.nodes > 1 or request.uses_ray or request.device_ids:
        return
    copies = request.world_size // request.engine_size
    for count in range(request.engine_size + 1, len(peers) // copies + 1):
        room = memory.budget(peers[: count * copies], host, request)
        holders = count * copies if model.has_experts else count
        if room and size <= (room.usable - WORKING_BYTES) * holders:
            for tensor, stages in layouts(model, count):
                yield f"pass {words(tensor, stages, request)}"
                return


def cures(size: int, room: Budget, model: Model, made: "Plan", host: Host) -> Iterator[str]:
    request, choice, is_gguf = made.request, made.choice, made.fit.format == FORMATS[GGUF]
    first, count = choice.gpus[0], sharers(model, request)
    each = size // count + WORKING_BYTES
    peers = sorted(
        (gpu for gpu in choice.visible if gpu.target == first.target),
        key=lambda gpu: -(gpu.memory_bytes or 0),
    )
    yield from more_gpus(size, model, request, peers, host)
    if room.free < room.total and each <= room.total * (room.asked or memory.DEFAULT_SHARE):
        yield "stop the programs that hold the memory"
    elif room.asked and each <= room.free:
        yield f"raise {memory.SHARE} to {math.ceil(100 * each / room.total) / 100:.2f}"
    bits = BITS.get(made.fit.format or "")
    if bits and size * FOUR_BIT_BITS / bits <= (room.usable - WORKING_BYTES) * count:
        yield "serve a 4-bit checkpoint of it"
    if is_gguf:
        yield "serve a file of it with fewer bits"
    excess = math.ceil((each - room.usable) / GIB)
    is_possible = (
        excess * GIB * len(choice.gpus) <= (host.available_bytes or 0) and excess * GIB < size / count
    )
    if is_possible and not first.integrated and not is_gguf:
        yield f"pass --cpu-offload-gb {excess}, which is slow"
    recipe = recipes.daily(first, host)
    if recipe and (suited := recipes.model(recipe)) != request.model:
        yield f"serve a smaller model, such as this card's {suited} with --config {recipes.DAILY}"
    else:
        yield "serve a smaller model"


def spare_bytes(room: Budget, verdict: Verdict, request: Request) -> int:
    """What the weights leave of one GPU."""
    weights = verdict.weights_bytes or 0
    return room.usable - weights + min(int(request.real("--cpu-offload-gb", 0) * GIB), weights)


def cache_room(room: Budget, verdict: Verdict, words: Sequence[str]) -> int:
    """About what the KV cache gets on one GPU, with these flags."""
    request = parse(words, {})
    if isinstance(fixed := dotted_value(request.text(memory.CACHE) or ""), int):
        return fixed
    return spare_bytes(room, verdict, request) - (verdict.working_bytes or 0) - memory.RUNTIME_BYTES


def context(verdict: Verdict, cache: int) -> int | None:
    """The longest that fits in so large a cache, between the lengths that the trial asked vLLM about."""
    for (shorter, less), (longer, more) in pairwise([[0, 0], *verdict.cache_bytes]):
        if more > max(cache, 0):
            return shorter and shorter + (longer - shorter) * (cache - less) // (more - less)
    return verdict.cache_bytes[-1][0] if verdict.cache_bytes else None


def tightest(verdict: Verdict, room: Budget | None, request: Request) -> Verdict:
    """The stage of a pipeline that holds the shortest context, and of those the one with the most weights."""

    def holds(stage: Verdict) -> tuple[int, int]:
        tokens = context(stage, cache_room(room, stage, request.words)) if room else 0
        return tokens or 0, -(stage.weights_bytes or 0)

    return min(verdict.by_stage(), key=holds)


def of_cache(made: "Plan", verdict: Verdict, room: Budget) -> Iterator[Finding]:
    """What the user's flags ask of it. It is an error only where the estimate of the activations does not matter."""
    request, cache = made.request, cache_room(room, verdict, made.argv[2:])
    is_fixed = memory.CACHE in made.argv or request.has(memory.CACHE)
    most = cache if is_fixed else spare_bytes(room, verdict, request)
    if verdict.cache_bytes and memory.named_length(request) and verdict.cache_bytes[-1][1] > cache:
        length, needed = verdict.cache_bytes[-1]
        message = (
            f"A context of {length:,} tokens needs {gib(needed)} of cache on each GPU, "
            f"and about {made.fit.context:,} tokens fit."
        )
        fix = f"# drop {memory.LENGTH} to get the longest that fits, or pass a smaller one"
        yield Finding("context-too-long", "error" if needed > most else "warning", message, fix)
    if verdict.state_bytes and (needed := request.integer(REQUESTS, 0) * verdict.state_bytes) > cache:
        message = f"Each request holds a state in the cache, which has room for about {cache // verdict.state_bytes}."
        yield Finding(
            "too-many-requests", "error" if needed > most else "warning", message, f"# lower {REQUESTS}"
        )


def findings(made: "Plan", verdict: Verdict, model: Model, host: Host) -> Iterator[Finding]:
    request, choice, size = made.request, made.choice, made.fit.weights_bytes
    held = verdict.host_bytes * len(choice.gpus)
    if host.memory_bytes and held > (host.available_bytes or host.memory_bytes):
        message = f"vLLM keeps {gib(held)} of this model in main memory, and less than that is available."
        yield Finding(
            "little-main-memory", "warning", message, "# free some memory, or serve a smaller model"
        )
    room = memory.budget(choice.gpus, host, request)
    if room is None or size is None or request.integer("--offload-group-size", 0, least=0):
        unknown = "how much memory the GPU has" if room is None else "how large the weights are on the GPU"
        yield Finding("fit-not-checked", "info", f"It is not known {unknown}, so the fit was not checked.")
        return
    count, stage = sharers(model, request), tightest(verdict, room, request)
    fullest = max(each.weights_bytes or 0 for each in verdict.by_stage())
    left = (room.usable + request.real("--cpu-offload-gb", 0) * GIB - fullest) * count
    if left >= min(WORKING_BYTES * count, size / 4) and made.fit.context != 0:
        yield from of_cache(made, stage, room)
        return
    where = f"{gib(room.usable * count)} on {count} GPU{'s' if count > 1 else ''}"
    if room.free < room.total * (room.asked or memory.DEFAULT_SHARE):
        where += ", since other programs hold the rest"
    advice = list(cures(size, room, model, made, host))
    if fullest > (verdict.weights_bytes or 0) + GIB // 10:
        where += f", and one stage's GPU gets {gib(fullest)}"
        if size + WORKING_BYTES * count <= room.usable * count:
            advice.insert(0, "give that stage fewer layers, with VLLM_PP_LAYER_PARTITION")
    fix = f"# {'; or '.join(advice)}"
    if left < 0:
        message = f"The weights take {gib(size)} and will not fit: vLLM may use {where}."
        yield Finding("weights-too-large", "error", message, fix)
    else:
        message = f"The weights take {gib(size)} of {where}, which may leave too little for any context."
        yield Finding("little-room", "warning", message, fix)
