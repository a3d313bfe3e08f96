"""Which of vLLM's ROCm operators its real Python dispatch reaches on a target.

The operators are defined from the tree's own bindings, with bodies that only say that they were called.
"""

import importlib.util
import inspect
import os
import re
from collections.abc import Callable, Collection, Iterator
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

from dev.emulator import rocm_platform

LINEAR = "vllm.model_executor.kernels.linear"
# Modules that call operators, each with the function that says whether it is used. A tree may lack one.
GATED_MODULES = {
    "vllm.model_executor.layers.fused_moe.experts.rdna3_moe": "rdna3_moe_kernel_available",
    "vllm.model_executor.layers.quantization.utils.gfx_int4_utils": "enabled",
}
# Switches that open more paths, and that vLLM reads as it is imported.
SWITCHES = {"VLLM_ROCM_FP8_MFMA_PAGE_ATTN": "1", "VLLM_ROCM_USE_SKINNY_GEMM": "1"}


class Called(Exception):
    """Ends a probe at the operator. The argument is its name."""


def defined_in(file: Path) -> dict[str, str]:
    """The schema of each operator that a C++ file defines, by name."""
    definitions = re.findall(r'\.def\(((?:\s*"[^"]*")+)', file.read_text())
    joined = ("".join(re.findall(r'"([^"]*)"', definition)) for definition in definitions)
    return {schema.partition("(")[0]: schema for schema in joined}


def schemas(tree: Path) -> dict[str, str]:
    """The operators of _rocm_C: those in its bindings, and those that a source registers for itself."""
    files = [tree / "csrc/rocm/torch_bindings.cpp", *tree.glob("csrc/rocm/*.cu")]
    return {name: schema for file in files for name, schema in defined_in(file).items()}


def called(name: str, *arguments: object, **options: object) -> NoReturn:
    words = [word for word in arguments if isinstance(word, str)]  # The cache's type, then the matrix type.
    fp8_matrix = name == "paged_attention" and words[0] != "auto" and words[1] == "fp8"
    raise Called(f"{name}/fp8" if fp8_matrix else name)


def gemms(torch: Any) -> Iterator[Callable[[], object]]:
    gemm = importlib.import_module("vllm.model_executor.layers.utils").rocm_unquantized_gemm_impl
    for dtype, batch, rows, has_bias in product(
        (torch.half, torch.bfloat16), (1, 2, 3, 4, 5, 8, 16, 128), (1, 4, 64), (False, True)
    ):
        zeros = partial(torch.zeros, dtype=dtype)
        yield partial(gemm, zeros(batch, 1024), zeros(rows, 1024), zeros(rows) if has_bias else None)


def decodes(torch: Any) -> Iterator[Callable[[], object]]:
    """ROCM_ATTN's decode step, which any target can be asked for, whatever its default backend."""
    module: Any = importlib.import_module("vllm.v1.attention.ops.chunked_prefill_paged_decode")
    module.kernel_paged_attention_2d = mock.MagicMock()  # The other way out, which is Triton's.
    one, table = torch.ones(1), torch.zeros(1, 1, dtype=torch.int32)
    for dtype, cache_type, head, block, heads in product(
        (torch.half, torch.bfloat16), ("auto", "fp8"), (64, 128, 256), (16, 32, 64), (1, 4, 16)
    ):
        query = torch.empty(1, heads, head, dtype=dtype)
        values = torch.empty(1, 1, head, block, dtype=dtype if cache_type == "auto" else torch.uint8)
        keys = values.view(1, 1, -1, block, 16 // values.element_size())
        batch = (table, table[0], table[0], block, 1)
        tensors = (query, None, None, query, cache_type, keys, values)
        yield partial(module.chunked_prefill_paged_decode, *tensors, *batch, one, one)


def quantised_layers(torch: Any) -> Iterator[Any]:
    """The implementations of quantised layers whose own gates accept this target."""
    linear = importlib.import_module(LINEAR)
    rocm = importlib.import_module("vllm.platforms").PlatformEnum.ROCM
    types = importlib.import_module("vllm.scalar_type").scalar_types
    shape = (4096, 4096)
    layers = [
        linear.MPLinearLayerConfig(shape, shape, weights, dtype, group, weights == types.uint4)
        for weights, dtype, group in product(
            (types.uint4b8, types.uint4, types.uint8b128), (torch.half, torch.bfloat16), (-1, 32, 128)
        )
    ]
    for kernel in linear._POSSIBLE_KERNELS[rocm]:
        if any(kernel.can_implement(layer)[0] for layer in layers):
            yield kernel
    yield from (kernel for kernel in linear._POSSIBLE_FP8_KERNELS[rocm] if kernel.is_supported()[0])
    for name, gate in GATED_MODULES.items():
        if importlib.util.find_spec(name) and getattr(module := importlib.import_module(name), gate)():
            yield module


def sweep(torch: Any, operators: Collection[str]) -> Iterator[str]:
    for call in (*gemms(torch), *decodes(torch)):
        try:
            call()
        except Called as operator:
            yield str(operator)
    # Running these needs a loaded checkpoint, so every operator that the module names counts as reached.
    for implementation in quantised_layers(torch):
        text = Path(inspect.getfile(implementation)).read_text()
        yield from set(operators).intersection(re.findall(r"\.(\w+)", text))


def probe(operators: dict[str, str]) -> list[str]:
    torch = importlib.import_module("torch")
    library = torch.library.Library("_rocm_C", "FRAGMENT")
    for name, schema in operators.items():
        if not hasattr(torch.ops._rocm_C, name):  # An earlier test may have loaded a source's host code.
            library.define(schema)
        library.impl(name, partial(called, name), "CPU")
    variables = importlib.import_module("vllm.envs").environment_variables
    found: set[str] = set()
    for value in ("0", "1"):  # With our own kernels, and with the switches that go back to vLLM's.
        os.environ.update({name: value for name in variables if name.startswith("VLLM_GFX_STOCK_")})
        found.update(sweep(torch, operators))
    return sorted(found)


@cache
def reached(tree: Path, target: str) -> frozenset[str]:
    """The operators' names. paged_attention/fp8 is paged_attention with fp8 matrix instructions."""
    return frozenset(rocm_platform.run(tree, target, probe, schemas(tree), env=SWITCHES))
