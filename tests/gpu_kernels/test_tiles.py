"""vLLM's own Triton kernels with our launch parameters: they spill nothing, and still match float64."""

import contextlib
import itertools
from dataclasses import replace
from functools import cache
from unittest import mock

import pytest
import torch

from dev import interpreter
from dev.fake_gpu import rocm_platform, triton_offline
from dev.fake_gpu.triton_launch import execute
from dev.setup import source
from vllm_gfx import codeobject
from vllm_gfx_card import mamba, paged, quantized_weights, reference
from vllm_gfx_card.quantized_models import register_overrides, vllm
from vllm_gfx_card.quantized_weights import Kind
from vllm_gfx_card.unified import Batch
from vllm_gfx_hardware import choice, targets
from vllm_gfx_kernels import tiles

FLA = "third_party.flash_linear_attention.ops"
ONE_OF_EACH_KIND = ["gfx906", "gfx1030", "gfx1151", "gfx1200", "gfx908"]
STEPS = {"decode": ((1, 70), (1, 3)), "prefill": ((21, 40), (1, 18))}


def on(target, function, *arguments, env=None):
    env = {choice.ATTENTION.switch: "1"} | (env or {})

    def offline():
        triton_offline.install(target)
        torch.accelerator.device_index = contextlib.nullcontext
        register_overrides()
        return function(*arguments)

    return rocm_platform.run(source.patched([target]), target, offline, env=env)


def spills(launches):
    return {each.name: codeobject.parse(each.code_object).kernels[0].vgpr_spills for each in launches}


def variants():
    modules = ("cumsum", "chunk_scaled_dot_kkt", "solve_tril", "wy_fast", "chunk_delta_h", "chunk_o")
    kernels = [
        getattr(vllm(f"{FLA}.{module}"), name) for module, name in zip(modules, tiles.DELTA_NET, strict=True)
    ]
    return [len(getattr(kernel, "configs", None) or kernel.fn.configs) for kernel in kernels]


def test_a_delta_net_has_one_variant_of_each_kernel():
    assert on("gfx906", variants) == [1] * 6


@pytest.mark.slow
def test_the_switch_brings_autotuning_back():
    assert min(on("gfx906", variants, env={choice.TILES.switch: "1"})) > 1


def test_every_gpu_has_settings_for_each_delta_net_kernel():
    kinds = {tiles.kind_of(gpu) for gpu in targets.table().values() if gpu.is_gpu}
    assert kinds == {tiles.kind_of(targets.table()[name]) for name in ONE_OF_EACH_KIND}
    for names, by_chip in tiles.DELTA_NET.values():
        assert {kind: len(each) for kind, each in by_chip.items()} == dict.fromkeys(kinds, len(names) + 1)


def delta_net(dtype, tokens=70, heads=2, size=128):
    """Qwen3.5's heads, over a chunk and a part of one, against the recurrence itself."""
    q, k = torch.nn.functional.normalize(reference.normal(2, 1, tokens, 1, size, seed=0), dim=-1).to(dtype)
    v, state = (
        reference.normal(1, tokens, heads, size, seed=1).to(dtype),
        reference.normal(1, heads, size, size, seed=2),
    )
    g, beta = reference.normal(2, 1, tokens, heads, seed=3).sigmoid()
    g, chunks = -g / 20, torch.tensor([[0, 0], [0, 1]]).int()
    with triton_offline.capture(execute) as launches:
        _, out, _, last, *_ = vllm(f"{FLA}.chunk").chunk_gated_delta_rule_fwd(
            q,
            k,
            v,
            g,
            beta,
            1.0,
            state,
            True,
            reference.starts([tokens], "cpu"),
            chunks,
            reference.starts([2], "cpu"),
        )
    state, expected = state[0].double(), []
    for query, key, value, decay, rate in zip(
        *(each[0].double() for each in (q, k, v, g, beta)), strict=True
    ):
        state = state * decay.exp()[:, None, None]
        state = state + (rate[:, None] * (value - state @ key[0]))[..., None] * key[0]
        expected.append(state @ query[0])
    return max(reference.error(out[0], torch.stack(expected)), reference.error(last[0], state)), spills(
        launches
    )


@pytest.mark.slow
@pytest.mark.parametrize("gpu", ONE_OF_EACH_KIND)
def test_a_delta_net_matches_float64_and_spills_nothing(gpu):
    dtype = torch.float16 if targets.table()[gpu].bf16 == "no" else torch.bfloat16
    error, found = on(gpu, delta_net, dtype)
    assert error < reference.limit(dtype)
    assert found == dict.fromkeys(tiles.DELTA_NET, 0)


def mamba_scan(has_state):
    """Over a chunk and a part of one."""
    scan = mamba.Scan(mamba.CHUNK + 9, heads=2, groups=1, has_state=has_state)
    with triton_offline.capture(execute) as launches:
        return reference.error(scan.prepare("cpu")(), scan.expected()), spills(launches)


@pytest.mark.slow
@pytest.mark.parametrize("gpu", ["gfx906", "gfx1030", "gfx1102", "gfx1151", "gfx1200"])
def test_mamba_matches_float64_and_spills_nothing(gpu):
    for error, found in on(gpu, lambda: [mamba_scan(has_state) for has_state in (False, True)]):
        assert error < reference.limit(torch.bfloat16)
        assert found == dict.fromkeys(tiles.MAMBA, 0)


def attention(size, step):
    batch = Batch(STEPS[step], 4, 1, size, dtype=torch.bfloat16)
    attend, out = batch.prepare("cpu")
    with triton_offline.capture(execute) as launches:
        attend()
    return reference.error(out, batch.expected()), max(spills(launches).values())


@cache
def attention_on(gpu):
    assert interpreter.models(gpu)
    return on(gpu, lambda: {f"{size} {step}": attention(size, step) for size in (128, 256) for step in STEPS})


@pytest.mark.slow
@pytest.mark.parametrize("gpu", ["gfx1151", "gfx1200"])
def test_nothing_spills(gpu):
    assert {case: spilled for case, (_, spilled) in attention_on(gpu).items() if spilled} == {}


@pytest.mark.slow
@pytest.mark.parametrize("gpu", ["gfx1151", "gfx1100", "gfx1200"])
def test_attention_matches_float64(gpu):
    assert all(error < reference.limit(torch.bfloat16) for error, _ in attention_on(gpu).values())


def unequal_heads(lengths):
    problem = replace(paged.diffkv_problem("split", torch.bfloat16, None), lengths=lengths)
    with triton_offline.capture(execute) as launches:
        out = paged.run(problem, "cpu")
    return reference.error(out, problem.expected()), max(spills(launches).values())


@pytest.mark.slow
def test_mimos_attention_on_gfx906_matches_float64_and_spills_under_100_registers():
    for error, spilled in on("gfx906", lambda: [*map(unequal_heads, STEPS.values())]):
        assert error < reference.limit(torch.bfloat16) and spilled < 100


def settings_of_attention():
    """The rows, keys and waves of each launch, for Qwen3.5's and Gemma 4's heads."""
    with mock.patch("triton.JITFunction.run") as run:
        for size, lengths in itertools.product((256, 512), ((1, 70), (3, 70), (90, 90))):
            Batch((lengths,), 6, 1, size, block_size=784).prepare("cpu")[0]()
    return [
        [each.kwargs.get(name) for name in ("BLOCK_M", "TILE_SIZE", "num_warps")] for each in run.mock_calls
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("gpu", "is_timed"), [("gfx1100", True), ("gfx1201", True), ("gfx1151", False)])
def test_a_chip_keeps_the_attention_that_vllm_timed_on_it(gpu, is_timed):
    stock = on(gpu, settings_of_attention, env={choice.TILES.switch: "1"})
    assert (on(gpu, settings_of_attention) == stock) == is_timed


def integer_linear(kind, tokens, dtype):
    """The sizes are those at which vLLM takes its largest tiles."""
    kernels = "model_executor.kernels.linear.mixed_precision"
    weights = quantized_weights.matrix(64, 256, group=32, kind=kind, dtype=dtype)
    x = reference.normal(tokens, 256, seed=1).to(dtype)
    with triton_offline.capture(execute) as launches:
        if kind == Kind.INT4:
            module = vllm(f"{kernels}.rdna_hybrid_w4a16")
            packed = module.pack_int4_exllama_shuffle(weights.values)
            out = module.triton_w4a16_skinny_fmt_gemm(x, packed, weights.scales, 32)
        else:
            signed = (weights.values.int() - 128).to(torch.int8)
            out = vllm(f"{kernels}.rdna_w8a16").triton_w8a16_gemm(x, signed, weights.scales)
    return reference.error(out, x.double() @ weights.exact().T), spills(launches)


def rocm_attn_prefill(page=784):
    """Qwen3.5's."""
    problem = paged.Problem("ROCM_ATTN", ((70, 90), (2, 40)), 6, 1, 256, 256, page, torch.float16)
    query, key, value = problem.inputs()
    table, slots = paged.page_table(problem)
    keys, values = torch.zeros(2, table.numel() * page, 1, 256, dtype=torch.float16)
    keys[slots], values[slots] = key, value
    new, out, one = [*range(20, 90), 128, 129], torch.empty_like(query), torch.ones(1)
    with triton_offline.capture(execute) as launches:
        vllm("v1.attention.ops.prefix_prefill").context_attention_fwd(
            *(query, key[new], value[new], out, "auto"),
            keys.view(-1, page, 1, 32, 8).permute(0, 2, 3, 1, 4).contiguous(),
            values.view(-1, page, 1, 256).permute(0, 2, 3, 1).contiguous(),
            *(table, reference.starts([70, 2], "cpu"), torch.tensor([90, 40]).int(), 90, 70, one, one),
        )
    return reference.error(out, problem.expected()), spills(launches)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gpu", "case", "arguments"),
    [
        ("gfx1102", integer_linear, (Kind.INT4, 130, torch.float16)),
        ("gfx1102", integer_linear, (Kind.INT8, 130, torch.bfloat16)),
        ("gfx1201", integer_linear, (Kind.INT8, 58, torch.bfloat16)),
        ("gfx90a", rocm_attn_prefill, ()),
    ],
)
def test_a_prefill_matches_float64_and_spills_only_with_vllms_tiles(gpu, case, arguments):
    error, found = on(gpu, case, *arguments)
    assert error < reference.limit(torch.bfloat16)
    assert set(found.values()) == {0}
    assert any(on(gpu, case, *arguments, env={choice.TILES.switch: "1"})[1].values())
