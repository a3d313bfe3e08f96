"""Our attention kernel behind TRITON_ATTN: its results, its budgets, and when it is chosen."""

import math
import os
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import pytest
import torch

from dev.counts import attention as counts
from dev.fake_gpu import our_hip, triton_offline
from vllm_gfx import codeobject
from vllm_gfx_card import reference
from vllm_gfx_card.unified import Batch
from vllm_gfx_hardware import choice, targets, tuning
from vllm_gfx_kernels.attention import launch

BF16, INT8 = torch.bfloat16, "int8_per_token_head"
# A decode, a few speculated tokens, a padding sequence, and a prefill that ends inside a block of rows.
MIXED = Batch(((1, 70), (3, 17), (0, 0), (19, 45)), 4, 1, 128)
DRAFTS = Batch(((3, 150), (1, 70)), 6, 1, 256, block_size=784)
ONE_TEAM = Batch(((1, 139), (3, 70)), 2, 1, 256, block_size=48, window=100, has_sinks=True)
# Images that are longer than the window, and that begin before a step's queries or end after them.
IMAGES = Batch(
    ((1, 80), (3, 90), (45, 110)),
    *(2, 1, 64),
    window=16,
    dtype=BF16,
    has_sinks=True,
    images=(((10, 85), (0, 0)), ((2, 5), (20, 88)), ((30, 100), (104, 120))),
)
CASES = {
    "head-128": MIXED,
    "drafts": DRAFTS,
    "int8-cache": replace(DRAFTS, cache_type=INT8),
    "one-team": ONE_TEAM,
    "one-team-int8": replace(ONE_TEAM, lengths=((3, 75),), cache_type=INT8),
    "fp8-cache": replace(MIXED, cache_type="fp8"),
    "large-values": replace(MIXED, lengths=((1, 70),), magnitude=3000),
    "edges-of-tiles": replace(MIXED, lengths=((1, 1), (1, 64), (1, 65), (5, 5), (2, 128))),
    "head-64-two-kv-heads": Batch(((1, 130), (4, 70)), 6, 2, 64, block_size=32),
    "window-14-heads": Batch(((1, 150), (2, 30), (11, 100)), 14, 1, 128, block_size=48, window=40),
    "head-512-soft-cap": Batch(((1, 70),), 8, 1, 512, soft_cap=1.5),
    "images": IMAGES,
    "images-in-the-window": replace(IMAGES, window_cuts_images=True),
    "a-drafts-block": Batch(((16, 90),), 8, 1, 64, is_causal=False, window=12),
}
# With those, every kernel in the code object runs.
EVERY_KERNEL = {
    f"{size}-{tokens}x{rows}-{dtype}-{cache_type}": Batch(
        ((tokens, 70),), rows, 1, size, dtype=dtype, cache_type=cache_type, soft_cap=3 * (rows == 8)
    )
    for size, few in launch.FEW_ROWS.items()
    for rows in (*few, launch.MANY_ROWS)
    for tokens in ((1, 3) if (size, rows) == (256, 6) else (2,))
    for dtype in reference.DTYPES
    for cache_type in ("auto", INT8, "fp8_per_token_head")
}
FLAGS = torch.zeros(4, dtype=torch.int32)
UNSUPPORTED = {
    "causal by sequence": (MIXED, {"causal": FLAGS}),
    "visible prefix": (MIXED, {"rswa_prefix_lens": FLAGS, "rswa_window": 8}),
    "head 96": (replace(MIXED, head_size=96), {}),
    "fp32": (replace(MIXED, dtype=torch.float32), {}),
}
SERVED = [name for name, gpu in targets.table().items() if choice.ATTENTION.is_for(gpu)]


def with_units(units):
    """A card of one compute unit splits no keys, and one of few gives a segment several tiles."""
    from vllm_gfx_kernels.attention import adapter

    return patch.object(adapter, "device", return_value=(units, adapter.device()[1]))


def error(batch, units=4, **changes):
    attend, out = batch.prepare("cpu", **changes)
    counts.calls.clear()
    with with_units(units):
        attend()
    assert counts.calls
    return reference.error(out, batch.expected()) / reference.limit(batch.dtype)


def errors(cases):
    return {name: error(batch) for name, batch in cases.items()}


def all_errors():
    return errors(CASES) | {
        "no-split": error(replace(MIXED, lengths=((1, 200), (30, 140))), units=0),
        "many-tiles-a-segment": error(replace(MIXED, lengths=((5, 500),)), units=1),
        "several-blocks-in-segments": error(Batch(((70, 520),), 2, 1, 64), units=4),
        "a-block-with-an-empty-segment": error(Batch(((70, 70),), 2, 1, 64), units=4),
        "window-in-segments": error(Batch(((3, 300),), 2, 1, 64, window=66, has_sinks=True)),
        "many-segments": error(Batch(((1, 64 * 70),), 2, 1, 64), units=60),
        "numpy-length": error(replace(MIXED, lengths=((1, 9),)), max_query_len=np.int32(1)),
    }


def goes_to_stock(batch, **changes):
    with patch("vllm.v1.attention.backends.triton_attn.unified_attention") as stock:
        batch.prepare("cpu", **changes)[0]()
    return stock.called


def without_keys():
    attend, out = replace(MIXED, lengths=((1, 1),)).prepare("cpu", seq_lens=FLAGS[:1])
    with with_units(1):
        attend()
    return out.unique().tolist()


def switch():
    from vllm import envs
    from vllm.platforms import current_platform

    found, name, small = {}, choice.ATTENTION.switch, Batch(((1, 1),), 1, 1, 64)
    for value in ("", "0", "1", " True "):
        with patch.dict(os.environ, {name: value}), with_units(0):
            found[value] = [goes_to_stock(small), envs.compile_factors()[name]]
    with patch.dict(os.environ, {name: "1"}, clear=True):
        current_platform.validate_environ(hard_fail=True)
    return found


def reads(batch):
    """How often the cache is read, by the bytes that the workgroups load."""
    attend, _ = batch.prepare("cpu")
    counts.calls.clear()
    with with_units(1), triton_offline.capture() as compiled:
        attend()
    assert not compiled and len(counts.calls) <= 2
    return counts.calls[0].traffic(attend.args[4]).read / batch.kv_bytes


@pytest.fixture(scope="module")
def gfx906():
    """One process for all, since importing vLLM takes longer than any case."""

    def observe():
        return {
            "errors": all_errors(),
            "stock": {name: goes_to_stock(batch, **given) for name, (batch, given) in UNSUPPORTED.items()},
            "switch": switch(),
            "without keys": without_keys(),
            "reads": [reads(Batch(((tokens, 64),), heads, 1, 64)) for tokens, heads in ((1, 16), (16, 8))],
        }

    return counts.on("gfx906", observe)


def assert_all_match(found):
    assert {case: each for case, each in found.items() if not each < 1} == {}


def test_matches_float64(gfx906):
    assert_all_match(gfx906["errors"])


@pytest.mark.also_for("gfx1151")
def test_matches_float64_in_waves_of_32(target, request):
    """Two cases, or all of them for a target that --targets names."""
    if target not in SERVED or targets.table()[target].wave != 32:
        pytest.skip(f"{target} does not run this kernel in waves of 32")
    named = request.config.getoption("--targets").lower()
    if named == "all" or target in named:
        assert_all_match(counts.on(target, all_errors))
    else:
        assert_all_match(counts.on(target, errors, {name: CASES[name] for name in ("images", "int8-cache")}))


@pytest.mark.slow
def test_every_kernel_matches_float64(target):
    def run():
        found = {}
        for name, batch in EVERY_KERNEL.items():
            shape = launch.Workgroup(
                rows := batch.query_heads, 4 if rows == launch.MANY_ROWS else batch.lengths[0][0]
            )
            with patch.object(launch, "workgroup", lambda *_, shape=shape: shape):
                found[name] = error(batch, units=0)
        return found

    if target not in SERVED:
        pytest.skip(f"{target} keeps vLLM's kernel")
    assert_all_match(counts.on(target, run))


@pytest.mark.slow
def test_every_setting_that_tune_may_choose_matches_float64():
    def run():
        tuning.use({})
        found = {"default": error(DRAFTS)}
        ((place, values),) = tuning.offered.items()
        for value in values[1:]:
            tuning.use({place: value})
            found[value] = error(DRAFTS)
        return found

    assert_all_match(found := counts.on("gfx906", run))
    assert len(found) == 6


def test_a_graphs_padding_token_gets_zeros(gfx906):
    assert gfx906["without keys"] == [0]


def test_sixteen_heads_and_sixteen_tokens_read_the_cache_once(gfx906):
    assert gfx906["reads"] == [1, 1]


def test_what_the_kernels_lack_goes_to_stock(gfx906):
    assert [name for name, stock in gfx906["stock"].items() if not stock] == []


def test_the_switch_gives_stock_and_is_in_the_compile_caches_key(gfx906):
    assert gfx906["switch"] == {"": [False] * 2, "0": [False] * 2, "1": [True] * 2, " True ": [True] * 2}


@pytest.mark.parametrize("has_matrix_unit", [False, True])
@pytest.mark.parametrize("tokens", [9, 16, 17, 64, 128])
def test_a_few_new_tokens_on_a_long_context_fill_the_card(tokens, has_matrix_unit):
    query = torch.empty(tokens, 24, 256, dtype=torch.float16)
    step = launch.Step(query, torch.empty(1, 4, 16, 512), query, *[FLAGS[:1]] * 3, tokens, 1.0)
    with patch.object(torch.ops, "vllm_gfx") as operators:
        launch.attend(step, 60, has_matrix_unit)
    _, kv_heads, budget, rows, _ = operators.attention.call_args.args[2].shape
    blocks = math.ceil(tokens * 6 / rows)
    assert budget // blocks > 1 and kv_heads * blocks * (budget // blocks) >= 60


def test_nothing_spills(target):
    if target not in SERVED:
        pytest.skip(f"{target} keeps vLLM's kernel")
    kernels = codeobject.parse(our_hip.code_object("attention", target).read_bytes()).kernels
    assert len(kernels) == 44
    assert {each.name: each.vgpr_spills for each in kernels if each.vgpr_spills} == {}


@cache
def costs(target):
    def measure(tokens, cache_type):
        batch = replace(counts.QWEN_27B, lengths=((tokens, counts.LONG),), cache_type=cache_type)
        found = counts.estimated(counts.ours(batch, target))
        return counts.per_kib(found, batch), found[0].occupancy

    steps = [step[1:3] for step in BUDGETS if step[0] == target]
    return dict(zip(steps, counts.on(target, lambda: [measure(*step) for step in steps]), strict=True))


BUDGETS = [
    *(("gfx906", 3, "auto", 110), ("gfx906", 4, "auto", 140), ("gfx906", 1, INT8, 80), ("gfx906", 1, "fp8", 120)),
    *(("gfx1030", 1, INT8, 160), ("gfx1030", 1, "fp8", 240), ("gfx1100", 1, "auto", 122), ("gfx1100", 3, "auto", 245)),
]  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize(("gpu", "tokens", "cache_type", "most"), BUDGETS)
def test_a_long_context_keeps_to_its_instructions_per_kib(gpu, tokens, cache_type, most):
    per_kib, waves = costs(gpu)[tokens, cache_type]
    assert per_kib <= most and waves >= 2


@pytest.mark.slow
def test_a_short_prefill_takes_no_longer_for_four_tiles_of_keys_than_twice_one():
    def microseconds(keys):
        batch = replace(counts.QWEN_27B, lengths=((32, keys),))
        return sum(each.us for each in counts.estimated(counts.ours(batch, "gfx906")))

    one, four = counts.on("gfx906", lambda: [microseconds(keys) for keys in (64, 256)])
    assert four < 2 * one


def test_the_nearest_untuned_target_keeps_stock():
    assert counts.on("gfx908", goes_to_stock, MIXED)
