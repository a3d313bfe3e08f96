"""A GPU whose memory is this process's own, and on which everything has ended by the time it is launched."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from types import CodeType
from typing import Any, Protocol

import torch
from torch.overrides import TorchFunctionMode

from vllm_gfx.trial.fake_gpu import operators
from vllm_gfx.trial.fake_gpu.device import Host

HOST = torch.device("cpu")
CUDA = torch.DispatchKeySet(torch.DispatchKey.CUDA)
READS = {"item", "tolist", "numpy", "equal", "allclose", "__bool__", "__int__", "__float__", "__index__"}


class Idle:
    """A stream, an event or a graph. There is never anything to wait for, or to replay."""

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
    replay = reset = capture_begin = capture_end = __init__


def moved(value: Any) -> Any:
    is_gpu = isinstance(value, str | torch.device) and str(value).startswith("cuda")
    return HOST if is_gpu else value


class GpuIsHost(TorchFunctionMode):
    """Whatever is meant for the GPU stays on the CPU. `on_host` hears of each tensor that was meant for the host."""

    def __init__(self, on_host: Callable[[torch.Tensor], object] = lambda _: None) -> None:
        self.on_host = on_host
        self.readers: set[CodeType] = set()
        """The functions that have read a tensor's values."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        name, attribute = getattr(func, "__name__", ""), getattr(func, "__self__", None)
        if name in READS:
            self.readers.add(self.caller().f_code)
        elif name == "record_stream":
            return None
        elif name == "pin_memory":
            self.on_host(args[0])
            return args[0]
        elif name == "is_pinned" or attribute is torch.Tensor.is_cuda:
            return True
        elif attribute is torch.Tensor.is_cpu:  # A kernel's launcher asserts that it is not.
            return ".attention.ops." not in self.caller().f_globals["__name__"]
        named = dict(kwargs or {})
        packet = getattr(func, "overloadpacket", func)
        namespace = getattr(packet, "_qualified_op_name", "").partition("::")[0]
        is_ours = namespace == operators.OURS and operators.is_in_python(packet.default)
        if is_ours or namespace in ("vllm", "flash_attn"):  # These launch only for a GPU's tensors.
            with self:
                return torch.library.get_kernel(packet.default, "CUDA").call_boxed(CUDA, *args, **named)
        is_for_host = named.pop("pin_memory", False) or named.get("device") == "cpu"
        if "device" in named:
            named["device"] = HOST if isinstance(named["device"], int) else moved(named["device"])
        out = func(*map(moved, args), **named)
        if is_for_host and isinstance(out, torch.Tensor) and name != "to":
            self.on_host(out)
        return out

    @staticmethod
    def caller() -> Any:
        frame = sys._getframe(1)
        while frame.f_code.co_name == "__torch_function__" and frame.f_back:
            frame = frame.f_back
        return frame


class Usage(Protocol):
    bytes: int
    peak: int


class Graphs:
    """A capture runs its kernels."""

    is_capturing = False

    @contextmanager
    def capture(self, *_: object, **__: object) -> Iterator[None]:
        self.is_capturing = True
        yield
        self.is_capturing = False


def install(host: Host, usage: Usage, graphs: Graphs) -> None:
    """Answers for torch's own calls to the driver."""
    idle = Idle()
    answers: dict[str, Callable[[], object]] = {
        **dict.fromkeys(("synchronize", "set_stream", "set_device", "set_device_index"), lambda: None),
        **dict.fromkeys(("empty_cache", "empty_host_cache", "set_rng_state"), lambda: None),
        **dict.fromkeys(("memory_allocated", "memory_reserved"), lambda: usage.bytes),
        **dict.fromkeys(
            ("get_memory_info", "mem_get_info"),
            lambda: (max(host.memory_bytes - usage.bytes, 0), host.memory_bytes),
        ),
        **dict.fromkeys(("device_index", "stream"), nullcontext),
        "max_memory_allocated": lambda: usage.peak,
        "reset_peak_memory_stats": lambda: setattr(usage, "peak", usage.bytes),
        "memory_stats": lambda: {
            "allocated_bytes.all.peak": usage.peak,
            "allocated_bytes.all.current": usage.bytes,
        },
        "get_rng_state": torch.random.get_rng_state,
        "get_allocator_backend": lambda: "none",
        "device_count": lambda: len(host.gpus),
        "current_device_index": lambda: 0,
        "current_stream": lambda: idle,
        "is_current_stream_capturing": lambda: False,
        "graph_pool_handle": lambda: (0, 0),
    }
    for module in (torch.cuda, torch.cuda.memory, torch.accelerator):
        # Dynamo tells torch's functions apart by identity, so each name gets one of its own.
        vars(module).update({name: giving(answers[name]) for name in answers.keys() & vars(module).keys()})
    for module in (torch, torch.cuda):
        vars(module).update(Event=type("Event", (Idle,), {}), Stream=type("Stream", (Idle,), {}))
    vars(torch.cuda).update(CUDAGraph=Idle, device=Idle, graph=graphs.capture)
    vars(torch.library).update(wrap_triton=lambda kernel: kernel)  # Nothing traces it.


def giving(answer: Callable[[], object]) -> Callable[..., object]:
    return lambda *_, **__: answer()
