"""Triton with no GPU: kernels compile for a gfx target, and each launch is captured instead of run.

    triton_offline.install("gfx906")  # Before vLLM is imported, or it swaps Triton for a placeholder.
    with triton_offline.capture() as launches:
        unified_attention(...)  # Any launcher, on CPU tensors.

Only the driver is replaced. Triton itself specialises the arguments, compiles, and raises OutOfResources
for a kernel that exceeds the target's LDS. It addresses a tensor with 32-bit buffer instructions where its
storage is under 2 GiB, so a small stand-in for a large tensor gives another kernel.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from dev.setup.workspace import CACHE
from vllm_gfx.trial.fake_gpu import triton_driver

# Triton ends every kernel's parameters with these pointers, which are null unless it asks for scratch.
SCRATCH_POINTERS = ("global_scratch", "profile_scratch")


@dataclass(frozen=True)
class Argument:
    """A run-time argument. `type` is Triton's ("*fp16", "i32", "fp32"); a pointer's `value` is the tensor."""

    name: str
    type: str
    value: Any


@dataclass(frozen=True)
class Launch:
    """One launch, as the HIP runtime would have received it."""

    name: str
    code_object: bytes
    metadata: Any
    """Triton's: `shared` is the LDS in bytes (the ELF says 0); also `num_warps` and the other options."""
    grid: tuple[int, int, int]
    """In workgroups."""
    arguments: tuple[Argument, ...]
    """In the kernel's order, with the scratch pointers, and without what was specialised away."""
    constants: dict[str, Any]
    """What was specialised away: constexpr parameters, None, and integers equal to 1."""

    @property
    def workgroup_size(self) -> int:
        return int(self.metadata.num_warps * self.metadata.warp_size)


_listeners: list[Callable[[Launch], object]] = []


def _flatten(name: str, kind: Any, value: Any) -> Iterator[Argument]:
    if isinstance(kind, tuple):
        for index, pair in enumerate(zip(kind, value, strict=True)):
            yield from _flatten(f"{name}[{index}]", *pair)
    else:
        yield Argument(name, kind, value)


class _Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self.signature: dict[str, Any] = source.signature
        self.metadata = metadata

    def __call__(self, x: int, y: int, z: int, _stream: int, code_object: bytes, *rest: Any) -> None:
        _packed_metadata, _launch_metadata, _enter_hook, _exit_hook, *values = rest
        given = [
            argument
            for (name, kind), value in zip(self.signature.items(), values, strict=True)
            for argument in _flatten(name, kind, value)
        ]
        launch = Launch(
            name=self.metadata.name,
            code_object=code_object,
            metadata=self.metadata,
            grid=(int(x), int(y), int(z)),
            arguments=(
                *(argument for argument in given if argument.type != "constexpr"),
                *(Argument(name, "*i8", None) for name in SCRATCH_POINTERS),
            ),
            constants={argument.name: argument.value for argument in given if argument.type == "constexpr"},
        )
        for listener in _listeners:
            listener(launch)


def install(target: str) -> None:
    """Make this process's Triton compile for `target`. A later call switches to another."""
    os.environ["TRITON_CACHE_DIR"] = str(CACHE / "triton")
    triton_driver.install(target, _Launcher)


@contextmanager
def listen(on_launch: Callable[[Launch], object]) -> Iterator[None]:
    """`on_launch` sees each launch as it is made, and so can execute it."""
    _listeners.append(on_launch)
    try:
        yield
    finally:
        _listeners.pop()


@contextmanager
def capture(on_launch: Callable[[Launch], object] = lambda _: None) -> Iterator[list[Launch]]:
    """As `listen`, and the launches are kept, with their tensors."""
    launches: list[Launch] = []
    with listen(launches.append), listen(on_launch):
        yield launches
