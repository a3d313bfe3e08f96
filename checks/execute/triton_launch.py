"""Runs a launch that harness.triton_offline captured in the interpreter."""

from collections.abc import Sequence
from functools import cache

import numpy as np

import wave64
from devkit import hip
from execute.tensors import buffer
from harness import triton_offline
from wave64.arguments import Argument
from wave64.memory import Array

SCALARS = {
    "i1": np.bool_,
    "i32": np.int32,
    "i64": np.int64,
    "u32": np.uint32,
    "u64": np.uint64,
    "fp32": np.float32,
}


@cache
def program(code_object: bytes) -> wave64.Program:
    return wave64.Program(code_object, hip.toolchain().objdump)


def convert(argument: triton_offline.Argument) -> Argument:
    if argument.type.startswith("*"):
        return None if argument.value is None else buffer(argument.value)
    value: np.generic = SCALARS[argument.type](argument.value)
    return value


def execute(
    launch: triton_offline.Launch, groups: slice = slice(None), reachable: Sequence[Array] = ()
) -> wave64.Counts:
    return wave64.launch(
        program(launch.code_object),
        launch.name,
        grid=launch.grid,
        block=launch.workgroup_size,
        arguments=[convert(argument) for argument in launch.arguments],
        dynamic_lds=launch.metadata.shared,
        groups=groups,
        reachable=reachable,
    )
