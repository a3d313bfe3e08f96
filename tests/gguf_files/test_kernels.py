"""vllm-gguf-plugin's machine code against float64. It takes two minutes to compile for each target."""

import math
from functools import cache, partial

import gguf
import pytest
import torch
from gguf import GGMLQuantizationType as Kind

from dev import interpreter
from dev.fake_gpu import gguf_hip, in_torch, rocm_platform
from dev.setup import gguf_plugin
from dev.whole_model import gguf_blocks
from vllm_gfx.gguf.header import TYPES

pytestmark = pytest.mark.slow

KINDS = [kind for kind in map(Kind, sorted(TYPES)) if "Q" in kind.name]
FOR_BATCHES = [kind for kind in KINDS if kind.name.startswith("Q")]
COMMON = (Kind.Q4_0, Kind.Q8_0, Kind.Q4_K, Kind.Q6_K)
# Of the result's norm. A product rounds its activations to 8 bits first, as llama.cpp does.
TOLERANCES = {"expand": 1e-3, "multiply": 2e-2, "experts": 2e-2}
ops = torch.ops._C_gguf


def weights(kind, *shape):
    packed = gguf_blocks.random_blocks(kind, *shape)
    return torch.from_numpy(packed), torch.from_numpy(gguf.dequantize(packed, kind)).double()


def expand(kind, rows=8, columns=512):
    packed, exact = weights(kind, rows, columns)
    return ops.ggml_dequantize(packed, kind, rows, columns, torch.half), exact


def multiply(kind, tokens, dtype=torch.half, size=1.0, rows=136):
    (packed, exact), x = weights(kind, rows, 1024), (torch.randn(tokens, 1024) * size).to(dtype)
    product = ops.ggml_mul_mat_vec_a8 if tokens < 7 else ops.ggml_mul_mat_a8
    return product(packed, x, kind, rows), x.double() @ exact.T


def experts(kind, is_batch, choices=(0, 2, 2, 1, 0, 2)):
    count, chosen = max(choices) + 1, torch.tensor(choices, dtype=torch.int32).view(-1, 2)
    (packed, exact), x = weights(kind, count, 40, 512), torch.randn(len(chosen), 512).half()
    expected = torch.einsum("tcrk,tk->tcr", exact[chosen], x.double()) * (chosen >= 0)[..., None]
    if not is_batch:
        return ops.ggml_moe_a8_vec(x, packed, chosen, 2, kind, 40, len(x)), expected.flatten(0, 1)
    block = ops.ggml_moe_get_block_size(kind)
    order = [torch.empty(size, dtype=torch.int32) for size in (6 * block, 6, 1)]
    in_torch.moe_align_block_size(chosen, count, block, *order, None)
    return ops.ggml_moe_a8(x, packed, *order, kind, 40, 2, len(x)), expected.flatten(0, 1)


CASES = {
    **{f"{kind.name} expanded": partial(expand, kind) for kind in KINDS},
    **{f"{kind.name} one token": partial(multiply, kind, 1) for kind in KINDS},
    **{f"{kind.name} batch": partial(multiply, kind, 70) for kind in FOR_BATCHES},
    **{f"{kind.name} whole tiles": partial(multiply, kind, 9, rows=128) for kind in COMMON},
    **{
        f"{kind.name} {n} in bf16": partial(multiply, kind, n, torch.bfloat16)
        for kind in COMMON
        for n in (3, 9)
    },
    **{f"{kind.name} experts": partial(experts, kind, False) for kind in KINDS},
    **{f"{kind.name} experts' batch": partial(experts, kind, True) for kind in FOR_BATCHES},
    **{
        f"{kind.name} small": partial(multiply, kind, 1, size=3e-3)
        for kind in (*COMMON, Kind.Q4_1, Kind.Q5_1)
    },
    "IQ4_NL one short row": partial(expand, Kind.IQ4_NL, 1, 576),
    "no expert": partial(experts, Kind.Q6_K, False, (1, 0, -1, -1)),
    "no expert in a batch": partial(experts, Kind.Q6_K, True, (1, 0, -1, -1)),
    "expert 256": partial(experts, Kind.Q6_K, True, (256, 0)),
}
MENDED = ["IQ3_S expanded", "Q4_1 small", "Q5_1 small", "IQ4_NL one short row", "no expert", "expert 256"]


def error(case):
    torch.manual_seed(0)
    try:
        found, expected = case()
    except interpreter.OutOfBounds:
        return math.inf
    return float((found - expected).norm() / expected.norm())


@cache
def errors(target, is_patched=True):
    def run():
        if not is_patched:
            gguf_plugin.patches = list
        gguf_hip.install(target, lambda *_: None)
        return {name: error(CASES[name]) for name in (CASES if is_patched else MENDED)}

    return rocm_platform.forked(run)


@pytest.mark.parametrize("name", CASES)
def test_it_matches_float64(target, name):
    if not interpreter.models(target):
        pytest.skip(f"the interpreter has no {target}")
    print(f"{name} as {target}: {errors(target)[name]:.1e}")
    assert errors(target)[name] < TOLERANCES[CASES[name].func.__name__]


@pytest.mark.parametrize("name", MENDED)
def test_it_does_not_without_our_patches(name):
    print(f"{name} unpatched: {errors('gfx906', False)[name]:.1e}")
    assert errors("gfx906", False)[name] > TOLERANCES[CASES[name].func.__name__]


def test_a_product_uses_the_chips_dot_instruction(target):
    if not interpreter.models(target):
        pytest.skip(f"the interpreter has no {target}")
    program = gguf_hip.program(target, gguf_plugin.csrc())
    name = next(name for name in program.functions if "mul_mat_vec_q" in name and "q4_K" in name)
    function, offset, opcodes = program.functions[name], 0, []
    while offset < len(function.code):
        instruction = program.instruction_at(function.address + offset)
        opcodes.append(instruction.opcode)
        offset += 4 * len(instruction.words)
    assert any(opcode.startswith("v_dot4") for opcode in opcodes)


def test_more_choices_than_a_grid_of_rdna_4_can_number():
    def run():
        gguf_hip.install("gfx1201", lambda *_: None)
        (packed, exact), x = weights(Kind.Q8_0, 4, 1, 32), torch.randn(8200, 32).half()
        chosen = torch.randint(4, (len(x), 8), dtype=torch.int32)
        expected = torch.einsum("tck,tk->tc", exact[chosen, 0], x.double())[-16:]
        found = ops.ggml_moe_a8_vec(x, packed, chosen, 8, Kind.Q8_0, 1, len(x)).view(-1, 8)[-16:]
        return float((found - expected).norm() / expected.norm())

    assert rocm_platform.forked(run) < TOLERANCES["experts"]
