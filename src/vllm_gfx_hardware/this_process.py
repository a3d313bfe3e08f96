"""The GPUs of the calling process, learnt without starting the runtime. The `visible-gpu` patch calls this."""

import logging
import os
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

from vllm_gfx_hardware import kfd, runtime

Handle = TypeVar("Handle")
logger = logging.getLogger("vllm.platforms.rocm")


def gpus() -> tuple[kfd.Gpu, ...]:
    simulated = os.environ.get("HSA_MODEL_TOPOLOGY")  # The runtime's own variable.
    return kfd.read(simulated=Path(simulated) if simulated else None).gpus


def count() -> int:
    return len(runtime.visible(gpus(), os.environ))


def target() -> str | None:
    """What the first visible GPU runs as, or None where KFD cannot tell, as under WSL."""
    every = gpus()
    # A process that is shown no GPU, such as a Ray actor, still needs an answer.
    shown = runtime.visible(every, os.environ) or runtime.offered(every, os.environ)[:1] or every[:1]
    names = [runtime.runs_as(gpu, os.environ) or gpu.target for gpu in shown]
    if len(set(names)) > 1:
        logger.warning(
            "The visible GPUs differ (%s), and vLLM chooses its kernels for the first. "
            "Choose GPUs of one kind with HIP_VISIBLE_DEVICES.",
            ", ".join(names),
        )
    return names[0] if names and names[0] != kfd.UNKNOWN else None


def in_runtime_order(handles: Iterable[Handle], kfd_info: Callable[[Handle], Any]) -> list[Handle]:
    """amdsmi's handles of the GPUs that ROCr offers. amdsmi has an order of its own, and knows no mask."""
    by_node = {kfd_info(handle)["node_id"]: handle for handle in handles}
    return [by_node[gpu.node] for gpu in runtime.offered(gpus(), os.environ)]


def or_else(fallback: Callable[..., object]) -> Callable[[Callable[..., object]], Callable[..., object]]:
    """Makes a class's query of amdsmi answer with `fallback` where amdsmi is missing or lacks the GPU."""

    def decorate(query: Callable[..., object]) -> Callable[..., object]:
        @wraps(query)
        def answer(cls: type, *arguments: object, **named: object) -> object:
            try:
                return query(cls, *arguments, **named)
            except Exception as error:  # Without amdsmi, even the name of its exception is missing.
                logger.debug("%s failed via amdsmi: %r", query.__name__, error)
                return fallback(*arguments, **named)

        return answer

    return decorate
