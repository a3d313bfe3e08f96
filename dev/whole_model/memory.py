"""A GPU whose memory is this process's own, and on which everything has ended by the time it is launched."""

import sys
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch

from dev.fake_gpu.rocm_platform import MEMORY_BYTES
from dev.fake_gpu.triton_dry_run import GpuIs
from dev.interpreter.memory import Array

HOST = torch.device("cpu")
ROCBLAS = ("linear", "matmul", "__matmul__", "mm", "addmm", "bmm", "baddbmm", "einsum")


class Idle:
    """A stream or an event. There is never anything to wait for."""

    cuda_stream = 0
    device = HOST

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __enter__(self) -> "Idle":
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def query(self) -> bool:
        return True

    record = synchronize = wait = wait_event = wait_stream = __init__


class GpuIsHost(GpuIs):
    """Counts the products that a card would give to rocBLAS, and notes the memory whose address is taken."""

    def __init__(self, calls: Counter[str]) -> None:
        super().__init__(HOST)
        self.calls = calls
        self.addressed: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name in ROCBLAS:
            self.calls["rocBLAS"] += 1
        elif name == "data_ptr":
            self.addressed.add(args[0].untyped_storage())
        elif name == "record_stream":
            return None
        elif name == "is_pinned" or getattr(func, "__self__", None) is torch.Tensor.is_cuda:
            return True
        elif (
            getattr(func, "__self__", None) is torch.Tensor.is_cpu
        ):  # A kernel's launcher asserts that it is not.
            return ".attention.ops." not in sys._getframe(1).f_globals["__name__"]
        return super().__torch_function__(func, types, args, kwargs)

    def reachable(self) -> list[Array]:
        """What a kernel may reach through a pointer that it reads from memory."""
        return [torch.empty(0, dtype=torch.uint8).set_(storage).numpy() for storage in list(self.addressed)]


def stand_in_for_the_driver() -> None:
    answers: dict[str, object] = {
        **dict.fromkeys(("synchronize", "set_stream", "set_device", "set_device_index"), None),
        **dict.fromkeys(("empty_cache", "empty_host_cache", "reset_peak_memory_stats"), None),
        **dict.fromkeys(("memory_allocated", "max_memory_allocated", "memory_reserved"), 0),
        "memory_stats": {},
        "get_memory_info": (MEMORY_BYTES, MEMORY_BYTES),
        "get_allocator_backend": "none",
        "device_count": 1,
        "current_device_index": 0,
        "current_stream": Idle(),
        "is_current_stream_capturing": False,
        "device_index": nullcontext(),
        "stream": nullcontext(),
    }
    for module in (torch.cuda, torch.cuda.memory, torch.accelerator):
        # Dynamo tells torch's functions apart by identity, so each name gets one of its own.
        vars(module).update({name: giving(answers[name]) for name in answers.keys() & vars(module).keys()})
    for module in (torch, torch.cuda):
        vars(module).update(Event=type("Event", (Idle,), {}), Stream=type("Stream", (Idle,), {}))


def giving(answer: object) -> Callable[..., object]:
    return lambda *_, **__: answer
