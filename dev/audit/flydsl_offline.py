"""FlyDSL with no GPU: kernels compile for a gfx target, and their code objects are captured, not run."""

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from dev.setup import hip
from dev.setup.workspace import CACHE, digest, step


def _rocm_path() -> Path:
    """FlyDSL links with $ROCM_PATH/llvm/bin/ld.lld."""
    tools = hip.toolchain().bin

    def link(out: Path) -> None:
        (out / "llvm").mkdir()
        (out / "llvm/bin").symlink_to(tools)

    return step("flydsl-rocm", digest(str(tools)), link)


def install(target: str) -> None:
    """Make this process's FlyDSL compile for `target`. Call it before FlyDSL is imported."""
    os.environ.update(
        COMPILE_ONLY="1",
        ARCH=target,
        FLYDSL_GPU_ARCH=target,
        FLYDSL_RUNTIME_CACHE_DIR=str(CACHE / "flydsl" / target),
        ROCM_PATH=str(_rocm_path()),
    )


def _code_objects(module_text: str) -> list[bytes]:
    ir = importlib.import_module("flydsl._mlir.ir")
    gpu = importlib.import_module("flydsl._mlir.dialects.gpu")
    with ir.Context():
        module = ir.Module.parse(module_text)
        return [
            gpu.ObjectAttr(each).object
            for operation in module.body.operations
            if operation.operation.name == "gpu.binary"
            for each in operation.attributes["objects"]
        ]


@contextmanager
def capture() -> Iterator[list[bytes]]:
    """The code objects of the `flyc.jit` functions called inside the block, filled in as it ends."""
    jit_function = importlib.import_module("flydsl.compiler.jit_function").JitFunction
    call, called = jit_function._compile_or_execute, {}

    def noting(function: Any, *args: Any, **kwargs: Any) -> Any:
        called[id(function)] = function
        return call(function, *args, **kwargs)

    found: list[bytes] = []
    no_stream = importlib.import_module("flydsl.expr").Stream(None)
    with (
        patch.object(jit_function, "_compile_or_execute", noting),
        patch("torch.cuda.current_stream", lambda: no_stream),
    ):
        yield found
    for function in called.values():
        for artifact in function._mem_cache.values():
            found.extend(_code_objects(artifact.ir))
