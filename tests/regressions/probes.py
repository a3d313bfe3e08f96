"""Runs the card suite's own workloads on CPU tensors, and notes each kernel that vLLM launches for them."""

import inspect
import pkgutil
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import torch

from dev.fake_gpu import rocm_platform, triton_offline

NATIVE_OPERATORS = ("reshape_and_cache", "paged_attention_rocm")
OURS = "gfx_attention"


@dataclass(frozen=True)
class Kernel:
    """A launch. Only one that was compiled has more than its name."""

    name: str
    types: dict[str, str] = field(default_factory=dict)
    constants: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Revert:
    """Takes one of upstream's fixes out of a function, named as "module:attribute"."""

    function: str
    fixed: str
    broken: str


def start(tree: Path, target: str) -> None:
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    rocm_platform.install(tree, target)
    triton_offline.install(target)


@contextmanager
def reverted(revert: Revert) -> Iterator[None]:
    """The function's code is swapped, so that modules that have imported it see the change too."""
    function = inspect.unwrap(pkgutil.resolve_name(revert.function))
    text = inspect.getsource(function)
    if text.count(revert.fixed) != 1:
        raise LookupError(f"{revert.function} does not have {revert.fixed!r} exactly once")
    scope = dict(function.__globals__)
    exec(textwrap.dedent(text.replace(revert.fixed, revert.broken)), scope)
    fixed, function.__code__ = function.__code__, inspect.unwrap(scope[function.__name__]).__code__
    forget = getattr(pkgutil.resolve_name(revert.function), "cache_clear", lambda: None)
    forget()
    try:
        yield
    finally:
        function.__code__ = fixed
        forget()


def launches(
    workload: Callable[[str], object], compiled: bool, reverts: Sequence[Revert] = ()
) -> list[Kernel]:
    """The native operators and Triton kernels that `workload(device)` launches, in order.

    With `compiled`, Triton compiles each for the target, and raises if one does not fit in its LDS.
    """
    kernels: list[Kernel] = []

    def note(launch: triton_offline.Launch) -> None:
        types = {argument.name: argument.type for argument in launch.arguments}
        numbers = {
            name: value for name, value in launch.constants.items() if type(value) in (bool, int, float)
        }
        kernels.append(Kernel(launch.name, types, numbers))

    def noting(name: str) -> Callable[..., None]:
        return lambda *_, **__: kernels.append(Kernel(name))

    with ExitStack() as stack:
        for name in NATIVE_OPERATORS:
            stack.enter_context(mock.patch(f"vllm._custom_ops.{name}", noting(name)))
        stack.enter_context(mock.patch("vllm_gfx_kernels.attention.launch.attend", noting(OURS)))
        for revert in reverts:
            stack.enter_context(reverted(revert))
        if compiled:
            stack.enter_context(triton_offline.capture(note))
        else:
            stack.enter_context(
                mock.patch("triton.JITFunction.run", lambda kernel, *_, **__: noting(kernel.__name__)())
            )
        workload("cpu")
    return kernels
