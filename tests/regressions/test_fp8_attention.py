"""Triton's DiffKV attention has fp8 KV, heads of 192 and 128, ragged lengths and split KV in one launch."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from dev.audit import triton_budgets
from dev.fake_gpu import batches, rocm_platform, triton_offline
from dev.fake_gpu.compiled import Compiled
from dev.setup import source
from regressions.probes import launches
from vllm_gfx_card import paged, reference
from vllm_gfx_hardware import targets

POINTERS = {"e4m3fnuz": "*fp8e4b8", "e4m3fn": "*fp8e4nv"}
WITH_FP8 = [name for name, target in targets.table().items() if target.fp8 in POINTERS]
IN_CI = [(target, "split", torch.bfloat16) for target in ("gfx942", "gfx950", "gfx1201")]
ALL_FOUR = {"USE_KV_SCALES": True, "HEAD_SIZE_QK": 192, "HEAD_SIZE_V": 128, "num_queries_per_kv": 16}
# A synthetic model with MiMo-V2's attention. Llama's configuration class holds the values.
MIMO = {
    "architectures": ["MiMoV2FlashForCausalLM"],
    "model_type": "llama",
    "dtype": "bfloat16",
    "num_hidden_layers": 1,
    "hybrid_layer_pattern": [0],
    "hidden_size": 1024,
    "num_attention_heads": 16,
    "num_key_value_heads": 1,
    "head_dim": 192,
    "v_head_dim": 128,
    "layernorm_epsilon": 1e-5,
}


@pytest.mark.parametrize(
    ("target", "step", "dtype"),
    [
        pytest.param(target, step, dtype, marks=[] if (target, step, dtype) in IN_CI else pytest.mark.slow)
        for target in WITH_FP8
        for step in paged.DIFFKV_STEPS
        for dtype in reference.DTYPES
    ],
    ids=str,
)
def test_all_four_compile_together(on, target, step, dtype):
    card = targets.table()[target]
    problem = paged.diffkv_problem(step, dtype, reference.fp8_dtype(card))
    write, attention, *merge = on(target, launches, partial(paged.run, problem), True)
    caches = write.types["kv_cache_ptr"], attention.types["key_cache_ptr"], attention.types["value_cache_ptr"]
    assert set(caches) == {POINTERS[card.fp8]}
    assert ALL_FOUR.items() <= attention.constants.items()
    assert attention.constants["IS_3D"] == bool(merge) == step.startswith("split")


def splits(queries):
    problem = replace(paged.diffkv_problem("split", torch.bfloat16, None), lengths=((queries, 2 * queries),))
    return launches(partial(paged.run, problem), False)[-1].name == "kernel_reduce_segments_diffkv"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("host", "without", "longest"),
    [("gfx942", [], 128), ("gfx942", ["diffkv-split-kv"], 16), ("gfx90a", [], 16)],
    ids=["patched", "stock", "another target"],
)
def test_the_longest_query_that_is_split(host, without, longest):
    tree = source.patched(["gfx90a", "gfx942"], without)
    assert rocm_platform.run(tree, host, lambda: [splits(longest), splits(longest + 1)]) == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("target", WITH_FP8)
def test_a_model_with_an_fp8_cache_gets_all_four(target):
    def attention_constants():
        gpu = Compiled(target).take_over()
        with batches.load(gpu, MIMO, kv_cache_dtype="fp8") as model, triton_offline.capture() as captured:
            model.step([batches.Request(64, 64), batches.Request(37, 37)])
        return next(each.constants for each in captured if each.name == "kernel_unified_attention_diffkv")

    constants = rocm_platform.forked(attention_constants)
    assert {**ALL_FOUR, "IS_3D": True}.items() <= constants.items()


@pytest.mark.slow
@pytest.mark.also_for("gfx1151")
def test_a_16_bit_cache_keeps_to_the_allowance_of_spills(target):
    """With a sliding window the KV is not split, and vLLM's tile is then largest."""
    sliding = {
        "hybrid_layer_pattern": [1],
        "sliding_window_size": 128,
        "swa_head_dim": 192,
        "swa_v_head_dim": 128,
    }
    config = MIMO | sliding | {"swa_num_attention_heads": 16, "swa_num_key_value_heads": 2}

    def spills():
        gpu = Compiled(target).take_over()
        with batches.load(gpu, config) as model, triton_offline.capture() as captured:
            model.step([batches.Request(64, 1), batches.Request(0, 200)])
        [launch] = [each for each in captured if each.name == "kernel_unified_attention_diffkv"]
        return triton_budgets.usage(launch.code_object, launch.metadata.shared).spills

    assert rocm_platform.forked(spills) <= 100
