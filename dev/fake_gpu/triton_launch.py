"""Runs a launch that dev.fake_gpu.triton_offline captured in the interpreter."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from dev import interpreter
from dev.fake_gpu import triton_offline
from dev.fake_gpu.tensors import buffer
from dev.interpreter.arguments import Argument
from dev.interpreter.memory import Array
from dev.setup import hip

SCALARS = {
    "i1": np.bool_,
    "u1": np.bool_,
    "i32": np.int32,
    "i64": np.int64,
    "u32": np.uint32,
    "u64": np.uint64,
    "fp32": np.float32,
}


@cache
def program(code_object: bytes) -> interpreter.Program:
    return interpreter.Program(code_object, hip.toolchain().objdump)


def convert(argument: triton_offline.Argument) -> Argument:
    if argument.type.startswith("*"):
        return None if argument.value is None else buffer(argument.value)
    value: np.generic = SCALARS[argument.type](argument.value)
    return value


def execute(
    launch: triton_offline.Launch, groups: slice = slice(None), reachable: Sequence[Array] = ()
) -> interpreter.Counts:
    return interpreter.launch(
        program(launch.code_object),
        launch.name,
        grid=launch.grid,
        block=launch.workgroup_size,
        arguments=[convert(argument) for argument in launch.arguments],
        dynamic_lds=launch.metadata.shared,
        groups=groups,
        reachable=reachable,
    )
