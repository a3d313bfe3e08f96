"""The HIP operators. vLLM's have their real schemas, and ours their real host code. None computes."""

import re
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dev.fake_gpu import hip_host, hip_runtime, our_hip
from dev.whole_model import operators

MACROS = {"VLLM_ROCM_GFX1100": "gfx1100", "VLLM_ROCM_GFX11": "gfx11..", "VLLM_ROCM_GFX115X": "gfx115[0-3]"}
"""The targets for which vLLM's CMakeLists.txt defines each. Its attention for gfx1151 is left out, since only the
compiled code knows which shapes it takes."""
OURS = "vllm_gfx"
WITHOUT_A_KERNEL = {"hadacore_transform"}
"""A ROCm build only declares these. scripts/compile-hip fails if it finds another."""


def product(weight: Tensor, x: Tensor, *_: object) -> Tensor:
    return x.new_empty(len(x), len(weight))


RESULTS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("get_cuda_view_from_cpu_tensor", "weak_ref_tensor"), Tensor.detach),
    **dict.fromkeys(("LLMM1", "wvSplitK", "wvSplitK_int4_g", "wvSplitK_int8"), product),
    **dict.fromkeys(("wvSplitKrc", "swmmacGEMM"), lambda x, weight, *_: product(weight, x)),
    "fused_deepseek_v4_qnorm_rope_kv_rope_quant_insert": lambda q, *rest: q.new_empty(
        len(q), rest[5], q.size(2)
    ),
}
"""What an operator returns, where it has no rule of its own for that."""


def schemas(tree: Path, target: str) -> Iterator[tuple[str, str]]:
    """The namespace and the schema of each operator that a build for this target alone has."""
    defined = [f"-D{name}" for name, pattern in MACROS.items() if re.fullmatch(pattern, target)]
    for file in operators.BINDINGS:
        text = re.sub(r"(?m)^\s*#\s*include.*", "", (tree / file).read_text())
        command = ["c++", "-E", "-P", "-DUSE_ROCM", "-DTORCH_EXTENSION_NAME=_rocm_C", *defined, "-xc++", "-"]
        code = subprocess.run(command, input=text, text=True, stdout=subprocess.PIPE, check=True).stdout
        namespace = ""
        for opened, pieces in operators.DEFINITION.findall(code):
            namespace = opened or namespace
            if "(" in (schema := "".join(pieces.split('"')[1::2])):
                yield namespace, schema


def callable_operators(tree: Path, target: str) -> set[str]:
    """Those of vLLM's that a cell may call on this target. A call to any other fails it."""
    names = ((namespace, schema.partition("(")[0].strip()) for namespace, schema in schemas(tree, target))
    return {f"{namespace}::{name}" for namespace, name in names if name not in WITHOUT_A_KERNEL}


def call(namespace: str, name: str, *arguments: Any, **named: Any) -> Any:
    if name in RESULTS:
        return RESULTS[name](*arguments, **named)
    if not getattr(getattr(torch.ops, namespace), name).default._schema.returns:
        return None
    shapes = torch._library.simple_registry.singleton.find(f"{namespace}::{name}").fake_impl.kernel
    if shapes is None:
        raise LookupError(f"RESULTS does not say what {name} returns")
    return shapes(*arguments, **named)


def install(tree: Path, target: str) -> None:
    for namespace, schema in schemas(tree, target):
        name = operators.library(namespace).define(schema)
        if name not in WITHOUT_A_KERNEL:
            operators.library(namespace).impl(name, partial(call, namespace, name), "CUDA")
    for kernel in set(hip_host.operators().values()):
        hip_runtime.listen(our_hip.host_library(kernel), lambda *_: 0)
