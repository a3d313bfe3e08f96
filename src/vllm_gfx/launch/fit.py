"""Whether a model's weights fit its GPUs, and what would work on this host where they do not."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vllm_gfx.findings import Finding
from vllm_gfx.launch import memory
from vllm_gfx.launch.choice import Choice
from vllm_gfx.launch.findings import gib
from vllm_gfx.launch.host import Host
from vllm_gfx.launch.memory import GIB, WORKING_BYTES, Budget
from vllm_gfx.launch.request import Request
from vllm_gfx.models.cells import Support
from vllm_gfx.models.config import Model
from vllm_gfx.models.formats import GGUF, Quantization
from vllm_gfx_hardware.kfd import Gpu

TENSOR, PIPELINE = "--tensor-parallel-size", "--pipeline-parallel-size"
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
    checked_with: str | None = None
    """The model of the table whose cell gave `support`."""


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


def cures(
    size: int, room: Budget, model: Model, found: Quantization, request: Request, choice: Choice, host: Host
) -> Iterator[str]:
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
    bits = found.bits if found.method else 16
    if bits and bits > 4 and size * FOUR_BIT_BITS / bits <= (room.usable - WORKING_BYTES) * count:
        yield "serve a 4-bit checkpoint of it"
    if found.format == GGUF:
        yield "serve a file of it with fewer bits"
    excess = math.ceil((each - room.usable) / GIB)
    is_possible = (
        excess * GIB * len(choice.gpus) <= (host.available_bytes or 0) and excess * GIB < size / count
    )
    if is_possible and not first.integrated and found.format != GGUF:
        yield f"pass --cpu-offload-gb {excess}, which is slow"
    yield "serve a smaller model"


def of_heads(model: Model, request: Request) -> Iterator[Finding]:
    tensor = request.integer(TENSOR, 1)
    if not model.splits_over(tensor):
        message = f"A tensor-parallel size of {tensor} does not divide this model's heads."
        layout = next(layouts(model, tensor * request.integer(PIPELINE, 1)), None)
        fix = f"# use {words(*layout, request)}" if layout else "# use fewer GPUs"
        yield Finding("heads-do-not-divide", "error", message, fix)


def findings(
    size: int | None, model: Model, found: Quantization, request: Request, choice: Choice, host: Host
) -> Iterator[Finding]:
    room = memory.budget(choice.gpus, host, request)
    if room is None or size is None or request.integer("--offload-group-size", 0, least=0):
        unknown = "how much memory the GPU has" if room is None else "how large the weights are on the GPU"
        yield Finding("fit-not-checked", "info", f"It is not known {unknown}, so the fit was not checked.")
        return
    count = sharers(model, request)
    left = (room.usable + request.real("--cpu-offload-gb", 0) * GIB) * count - size
    if left >= min(WORKING_BYTES * count, size / 4):
        return
    where = f"{gib(room.usable * count)} on {count} GPU{'s' if count > 1 else ''}"
    if room.free < room.total * (room.asked or memory.DEFAULT_SHARE):
        where += ", since other programs hold the rest"
    fix = f"# {'; or '.join(cures(size, room, model, found, request, choice, host))}"
    if left < 0:
        message = f"The weights take {gib(size)} and will not fit: vLLM may use {where}."
        yield Finding("weights-too-large", "error", message, fix)
    else:
        message = f"The weights take {gib(size)} of {where}, which may leave too little for any context."
        yield Finding("little-room", "warning", message, fix)
