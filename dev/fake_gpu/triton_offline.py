"""Triton with no GPU: kernels compile for a gfx target, and each launch is captured instead of run.

    triton_offline.install("gfx906")  # Before vLLM is imported, or it swaps Triton for a placeholder.
    with triton_offline.capture() as launches:
        unified_attention(...)  # Any launcher, on CPU tensors.

Only the driver is replaced. Triton itself specialises the arguments, compiles, and raises OutOfResources
for a kernel that exceeds the target's LDS. It addresses a tensor with 32-bit buffer instructions where its
storage is under 2 GiB, so a small stand-in for a large tensor gives another kernel.
"""

import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from dev.setup.workspace import CACHE
from vllm_gfx_hardware import targets

MAX_WORKGROUP_SIZE = 1024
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


class _Driver:
    """The part of Triton's HIP driver, and of its `utils`, that compiling and launching use."""

    launcher_cls = _Launcher

    def __init__(self, target: targets.Target) -> None:
        self.target = target
        self.utils = self

    def is_active(self) -> bool:
        return True

    def get_current_target(self) -> Any:
        compiler = importlib.import_module("triton.backends.compiler")
        return compiler.GPUTarget("hip", self.target.name, self.target.wave)

    def get_current_device(self) -> int:
        """Triton keeps kernels and limits by device, so each target is a device of its own."""
        return list(targets.table()).index(self.target.name)

    def get_current_stream(self, _device: int) -> int:
        return 0

    def get_device_properties(self, _device: int) -> dict[str, Any]:
        return {
            "arch": self.target.name,
            "warpSize": self.target.wave,
            "max_shared_mem": self.target.lds_bytes,
        }

    def load_binary(self, _name: str, code_object: bytes, _lds: int, _device: int) -> tuple[Any, ...]:
        """No module; the code object as the function's handle, which Triton hands on to the launcher."""
        return None, code_object, 0, 0, MAX_WORKGROUP_SIZE


def _run_first_that_fits(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """Autotuning with nothing to time. Like Triton's own, it passes over unusable configurations."""
    unusable = (
        importlib.import_module("triton.runtime.errors").OutOfResources,
        importlib.import_module("triton.compiler.errors").CompileTimeAssertionFailure,
    )
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    *others, last = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs

    def run(config: Any) -> Any:
        tuner.best_config = config
        if config.pre_hook:
            config.pre_hook({**tuner.nargs, **kwargs, **config.all_kwargs()})
        return tuner.fn.run(*args, **kwargs, **config.all_kwargs())

    for config in others:
        try:
            return run(config)
        except unusable:
            continue
    return run(last)


def install(target: str) -> None:
    """Make this process's Triton compile for `target`. A later call switches to another."""
    os.environ["TRITON_CACHE_DIR"] = str(CACHE / "triton")
    driver = _Driver(targets.table()[target])
    backends = importlib.import_module("triton.backends").backends
    amd = replace(backends["amd"], driver=driver)
    backends.clear()
    backends["amd"] = amd
    runtime = importlib.import_module("triton.runtime")
    runtime.driver.set_active(driver)
    runtime.Autotuner.run = _run_first_that_fits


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


def compile_only_what_runs() -> None:
    """Our attention otherwise compiles all its variants at a layer's first call."""
    vars(importlib.import_module("vllm_gfx_kernels.attention.launch"))["warm_up"] = lambda step: None
