"""What the two tables of 4-bit layers share: one workgroup of a launch, ours or Triton's, counted."""

import math
from collections.abc import Callable

import torch

from dev.counts.figures import Figures, compiled, executed
from dev.fake_gpu import hip_host, our_hip, triton_offline
from dev.fake_gpu.triton_launch import execute
from vllm_gfx import codeobject

Stored = tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]
"""Weights, scales and zero points."""


def unfilled(*shape: int, group: int, zeros: bool) -> Stored:
    """In our layout. No branch depends on a weight's value."""
    *stack, rows, columns = shape
    return (
        torch.empty(*stack, rows, columns // 2, dtype=torch.uint8),
        torch.empty(*stack, rows, columns // group, dtype=torch.float16),
        torch.empty(*stack, rows // 2, columns // group, dtype=torch.uint8) if zeros else None,
    )


def present(stored: Stored) -> list[torch.Tensor]:
    return [each for each in stored if each is not None]


def bytes_of_a_matrix(stored: Stored) -> int:
    return sum(each.nbytes for each in present(stored)) // (len(stored[0]) if stored[0].dim() == 3 else 1)


def first(target: str, operator: str, x: torch.Tensor, stored: Stored, *others: object) -> hip_host.Call:
    matrix = *stored, 0, 1, x.size(1) // stored[1].size(-1)
    return hip_host.call(operator, x, None, *matrix, None, *others, target=target, groups=slice(1))


def ours(
    target: str, operator: str, x: torch.Tensor, stored: Stored, *others: object, matrices: int = 1
) -> Figures:
    """A workgroup reads its rows of so many `matrices`."""
    call = first(target, operator, x, stored, *others)
    code = codeobject.parse(our_hip.code_object("quantized", target).read_bytes())
    figures = compiled(code, call.launch.name, math.prod(call.launch.block), call.launch.dynamic_lds)
    read = sum(call.traffic(each).read for each in present(stored))
    return executed(
        figures, call.counts, read=read, needed=matrices * bytes_of_a_matrix(stored) / call.launch.grid[1]
    )


def tritons(
    stored: Stored, start: Callable[[], object], share: Callable[[triton_offline.Launch], float]
) -> Figures:
    """`share` is how much of a matrix the first workgroup needs."""
    with triton_offline.capture() as launches:
        start()
    (launch,) = launches
    code = codeobject.parse(launch.code_object)
    figures = compiled(code, launch.name, launch.workgroup_size, launch.metadata.shared)
    counts, addresses = execute(launch, groups=slice(1)), {each.data_ptr() for each in present(stored)}
    read = sum(
        counts.buffers[f"argument {index}"].read
        for index, argument in enumerate(launch.arguments)
        if isinstance(argument.value, torch.Tensor) and argument.value.data_ptr() in addresses
    )
    return executed(figures, counts, read=read, needed=bytes_of_a_matrix(stored) * share(launch))
