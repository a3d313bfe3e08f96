"""Which of vLLM's ROCm operators its real Python dispatch reaches on a target.

The operators are defined from the tree's own bindings, with bodies that only say that they were called.
"""

import importlib
import inspect
import pkgutil
import re
from collections.abc import Callable, Collection, Iterator
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

from dev.fake_gpu import rocm_platform
from vllm_gfx_hardware import choice

LINEAR = "vllm.model_executor.kernels.linear"
EXPERTS = "vllm.model_executor.layers.fused_moe.experts"
# Operators that only a loaded model calls, by the function that says whether this GPU gets them.
GATES = {
    f"{EXPERTS}.rdna3_moe:rdna3_moe_kernel_available": ["moe_gptq_gemm_rdna3"],
    f"{EXPERTS}.rdna3_moe:rdna3_moe_wmma_available": ["moe_q4_wmma_gemm_rdna3"],
    f"{EXPERTS}.rdna3_int4_int8_moe:rdna3_int4_int8_moe_kernel_available": ["moe_w4a8_decode_rdna3"],
    f"{EXPERTS}.rdna_hybrid_w4a16_moe:rdna_hybrid_w4a16_moe_kernel_available": [
        "fused_moe_wvSplitK_int4_gemm"
    ],
    "vllm.model_executor.layers.mamba.ops.hip_gdn_chunk:is_hip_gdn_available": ["rdna35_gdn_chunked"],
}
# The same for attention backends that a user can ask for.
BACKENDS = {"ROCM_RDNA_ATTN": ["rdna_decode_attn", "rdna_prefill_attn"], "ROCM_OCTAVE": ["octave"]}
# Switches that open more paths, and that vLLM reads as it is imported.
SWITCHES = {"VLLM_ROCM_FP8_MFMA_PAGE_ATTN": "1", "VLLM_ROCM_USE_SKINNY_GEMM": "1"}
SWITCHES |= {each.switch: "1" for each in choice.OURS}  # Our kernels only take calls away from vLLM's.
NARROW_BATCH = 5  # kInt4NarrowMaxN, above which wvSplitK_int4_g has kernels for fewer chips.


class Called(Exception):
    """Ends a probe at the operator. The argument is its name."""


def defined_in(file: Path) -> dict[str, str]:
    """The schema of each operator that a C++ file defines, by name."""
    definitions = re.findall(r'\.def\(((?:\s*"[^"]*")+)', file.read_text())
    joined = ("".join(re.findall(r'"([^"]*)"', definition)) for definition in definitions)
    return {schema.partition("(")[0]: schema for schema in joined}


def schemas(tree: Path) -> dict[str, str]:
    """The operators of _rocm_C, as a build for every target has them."""
    files = sorted(tree.glob("csrc/rocm/torch_bindings*.cpp"))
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
    for kernels in (linear._POSSIBLE_FP8_KERNELS, linear._POSSIBLE_MXFP4_KERNELS):
        yield from (kernel for kernel in kernels[rocm] if kernel.is_supported()[0])


def behind_gates() -> Iterator[str]:
    for gate, operators in GATES.items():
        if pkgutil.resolve_name(gate)():
            yield from operators
    capability = pkgutil.resolve_name("vllm.platforms:current_platform").get_device_capability()
    registry = pkgutil.resolve_name("vllm.v1.attention.backends.registry:AttentionBackendEnum")
    for name, operators in BACKENDS.items():
        backend = registry[name].get_class()
        # RDNA 4 has an implementation of its own, whose sources are compiled for no other chip.
        if backend.supports_compute_capability(capability) and "Rdna4" not in backend.get_impl_cls().__name__:
            yield from operators
    hybrid = importlib.import_module(f"{LINEAR}.mixed_precision.rdna_hybrid_w4a16")
    if hybrid._max_skinny_batch_size() > NARROW_BATCH:
        yield "wvSplitK_int4_g/wide"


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
    yield from behind_gates()


def probe(operators: dict[str, str]) -> list[str]:
    torch = importlib.import_module("torch")
    library = torch.library.Library("_rocm_C", "FRAGMENT")
    for name, schema in operators.items():
        library.define(schema)
        library.impl(name, partial(called, name), "CPU")
    return sorted(set(sweep(torch, operators)))


@cache
def reached(tree: Path, target: str) -> frozenset[str]:
    """The operators' names, as the table of launches has them."""
    return frozenset(rocm_platform.run(tree, target, probe, schemas(tree), env=SWITCHES))
