"""How much of its GPUs' memory an engine may take, and the flags that hold it to that."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vllm_gfx.launch.defaults import MIB, Addition
from vllm_gfx.launch.findings import gib
from vllm_gfx.launch.host import Host
from vllm_gfx.launch.request import Request, dotted_value
from vllm_gfx.trial.verdict import Verdict
from vllm_gfx_hardware.kfd import Gpu

GIB = 2**30
SHARE, CACHE, LENGTH = "--gpu-memory-utilization", "--kv-cache-memory-bytes", "--max-model-len"
DEFAULT_SHARE = 0.92
"""vLLM's, where the driver cannot grow the cache after the warm-up."""
RUNTIME_BYTES = 512 * MIB
"""Left for what the runtime takes before vLLM looks, and for the other programs to grow."""
IDLE_BYTES = 256 * MIB
"""A GPU that nothing uses still reports a little."""
WORKING_BYTES = 2 * GIB
"""An allowance for activations and graphs."""
DESKTOP_BYTES = 2 * GIB
LEAST_CACHE_BYTES, MOST_CACHE_BYTES = 4 * GIB, 16 * GIB
STATE_BYTES = 256 * MIB
"""The spare memory for each request of a recurrent model. vLLM needs a block for each: 50 MiB in Qwen3.5-27B."""
MOST_REQUESTS = 1024


@dataclass(frozen=True)
class Budget:
    """Of one GPU. vLLM takes the same share of each, so the poorest counts."""

    total: int
    free: int
    asked: float | None
    """The user's own share."""
    most: float = DEFAULT_SHARE

    @property
    def share(self) -> float:
        return self.asked or min(self.most, math.floor(100 * self.free / self.total) / 100)

    @property
    def usable(self) -> int:
        return min(int(self.total * self.share), self.free)


def free_bytes(gpu: Gpu, host: Host) -> int:
    used = gpu.used_bytes or 0
    free = (gpu.memory_bytes or 0) - (used + RUNTIME_BYTES if used > IDLE_BYTES else 0)
    is_system_memory = gpu.integrated and (gpu.memory_bytes or 0) > (gpu.vram_bytes or 0)
    if is_system_memory and host.available_bytes:
        free = min(free, host.available_bytes - DESKTOP_BYTES)
    return max(free, 0)


def budget(gpus: Sequence[Gpu], host: Host, request: Request) -> Budget | None:
    if not gpus or not all(gpu.memory_bytes for gpu in gpus):
        return None
    asked = request.real(SHARE, 0)
    each = [
        Budget(gpu.memory_bytes or 0, free_bytes(gpu, host), asked if 0 < asked <= 1 else None)
        for gpu in gpus
    ]
    total = min(one.total for one in each)
    free = min(one.free * total // one.total for one in each)
    return Budget(total, free, each[0].asked, request.max_share or DEFAULT_SHARE)


def named_length(request: Request) -> int:
    """In tokens, or 0 where vLLM chooses."""
    length = dotted_value(request.text(LENGTH) or "")
    return max(length, 0) if isinstance(length, int) else 0


def bounded_cache(room: Budget, verdict: Verdict, request: Request) -> int:
    """As large as the weights, within limits, and larger where a length that the user names may need it."""
    weights = verdict.weights_bytes or 0
    needed = verdict.cache_bytes[-1][1] if verdict.cache_bytes and named_length(request) else 0
    wanted = max(min(max(weights, LEAST_CACHE_BYTES), MOST_CACHE_BYTES), needed + GIB)
    spare = room.usable - weights
    return max(min(wanted, max(spare - WORKING_BYTES, spare // 2)), MIB)


def additions(
    room: Budget | None, verdict: Verdict, gpus: Sequence[Gpu], request: Request
) -> Iterator[Addition]:
    weights = verdict.weights_bytes
    if not request.has(LENGTH):
        yield Addition((LENGTH, "auto"), "the longest context that the KV cache holds")
    if room is None:
        return
    held = room.usable // 2 if weights is None else weights
    spare = room.usable - held
    if not request.has(SHARE) and gpus[0].integrated:
        why = "an integrated GPU shares its memory with the desktop"
        cache = bounded_cache(room, verdict, request)
        if not request.has(CACHE, "--num-gpu-blocks-override"):
            yield Addition((CACHE, f"{cache // MIB}M"), why)
        share = min(math.ceil(100 * ((weights or 0) + cache + WORKING_BYTES) / room.total) / 100, room.share)
        yield Addition((SHARE, f"{max(share, 0.01):.2f}"), "only this much has to be free")
        spare = min(spare, cache)
    elif not request.has(SHARE) and room.share == request.max_share:
        yield Addition((SHARE, f"{room.share:g}"), "the GPU is shared")
    elif not request.has(SHARE) and room.free < room.total:  # Left alone, vLLM takes all that is free.
        yield Addition((SHARE, f"{max(room.share, 0.01):.2f}"), f"only {gib(room.free)} is free")
    requests = max(spare // max(STATE_BYTES, 2 * verdict.state_bytes), 1)
    if verdict.is_recurrent and requests < MOST_REQUESTS and not request.has("--max-num-seqs"):
        yield Addition(
            ("--max-num-seqs", str(requests)), "each request needs a state of its own in the cache"
        )
