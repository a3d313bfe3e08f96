"""The attention kernels for gfx906 and gfx1030: their results, their budgets, and when they are chosen."""

import math
import os
from dataclasses import asdict, replace
from itertools import product
from unittest.mock import patch

import numpy as np
import pytest
import torch

from dev.counts import attention as counts
from dev.fake_gpu import rocm_platform, triton_offline
from dev.fake_gpu.triton_launch import execute
from dev.setup import source
from vllm_gfx_card import reference
from vllm_gfx_card.unified import Batch
from vllm_gfx_hardware import choice, targets

TUNED = ("gfx906", "gfx1030")
STOCK_KERNEL = "kernel_unified_attention"
# A decode, a few speculated tokens, a padding sequence, and a prefill that ends inside a block of queries.
MIXED = Batch(((1, 70), (3, 17), (0, 0), (19, 45)), 4, 1, 128)
# Images that are longer than the window, and that begin before a step's queries or end after them.
IMAGES = Batch(
    ((1, 80), (3, 90), (45, 110)),
    *(2, 1, 64),
    window=16,
    dtype=torch.bfloat16,
    has_sinks=True,
    images=(((10, 85), (0, 0)), ((2, 5), (20, 88)), ((30, 100), (104, 120))),
)
CASES = {
    "head-128": MIXED,
    "large-values": replace(MIXED, magnitude=3000),
    "edges-of-tiles": replace(MIXED, lengths=((1, 1), (1, 64), (1, 65), (16, 32), (5, 5))),
    "head-64-two-kv-heads": Batch(((1, 130), (21, 70)), 6, 2, 64, block_size=32),
    "head-256-block-1056": Batch(((1, 1060), (6, 70)), 8, 1, 256, block_size=1056),
    "window-14-heads": Batch(((1, 150), (2, 30), (11, 100)), 14, 1, 128, block_size=48, window=40),
    "bf16-sinks": Batch(((1, 70), (9, 20)), 2, 1, 64, dtype=torch.bfloat16, has_sinks=True, window=16),
    "head-512-soft-cap": Batch(((1, 70), (3, 20), (9, 9)), 8, 1, 512, soft_cap=1.5),
    "images": IMAGES,
    "images-in-the-window": replace(IMAGES, window_cuts_images=True),
    "speculation": replace(MIXED, lengths=((4, 200), (1, 70), (2, 2), (3, 65))),
}
FLAGS = torch.zeros(4, dtype=torch.int32)
UNSUPPORTED = {
    "not causal": {"causal": False},
    "causal by sequence": {"causal": FLAGS},
    "alibi": {"alibi_slopes": torch.zeros(4)},
    "query bias": {"qq_bias": torch.zeros(4, 4)},
    "visible prefix": {"rswa_prefix_lens": FLAGS, "rswa_window": 8},
    "chunks": {"window_size": (15, 0), "chunk_lookback": 1},
    "quantised output": {"output_scale": torch.ones(1)},
    "quantised cache": {"kv_quant_mode": 1},
}


def compiled_after_the_first_call():
    from vllm_gfx_kernels.attention import kernels

    def variants():
        both = kernels.gfx_attention, kernels.gfx_attention_merge
        return sum(len(caches[0]) for kernel in both for caches in kernel.device_caches.values())

    found = []
    for lengths in [((1, 1),), MIXED.lengths, ((2, 9),) * 16, ((3, 3),), ((8, 999),), ((1, 16),) * 33]:
        launches_of(Batch(lengths, 1, 1, 64))
        found.append(variants())
    launches_of(Batch(IMAGES.lengths, 1, 1, 64, images=IMAGES.images))
    return [*found, variants()]


def on(target, function, *arguments, env=None):
    def offline():
        triton_offline.install(target)
        if function is not compiled_after_the_first_call:
            triton_offline.compile_only_what_runs()
        return function(*arguments)

    return rocm_platform.run(source.patched([target]), target, offline, env=env)


def error(batch, **options):
    attend, out = batch.prepare("cpu", **options)
    with triton_offline.capture(execute) as launches:
        attend()
    assert STOCK_KERNEL not in [launch.name for launch in launches]
    return reference.error(out, batch.expected())


def all_errors():
    errors = {name: error(batch) for name, batch in CASES.items()}
    with patch("vllm_gfx_kernels.attention.launch.DECODE_WAVES", 2):
        errors["many-tiles-a-segment"] = error(replace(MIXED, lengths=((1, 400),)))
    errors["many-segments"] = error(replace(MIXED, lengths=((1, 64 * 70),)))
    errors["numpy-length"] = error(replace(MIXED, lengths=((1, 9),)), max_seqlen_q=np.int32(1))
    return errors


def launches_of(batch):
    with triton_offline.capture() as launches:
        batch.prepare("cpu")[0]()
    return launches


def goes_to_stock(batch, **options):
    with patch(f"vllm.v1.attention.ops.triton_unified_attention.{STOCK_KERNEL}") as stock:
        batch.prepare("cpu", **options)[0]()
    return stock.__getitem__.called


def decode_dots(group):
    decode, _ = launches_of(Batch(((1, 64),), group, 1, 128))
    return execute(decode).opcodes["v_dot2_f32_f16"]


def without_keys():
    attend, out = replace(MIXED, lengths=((1, 1),)).prepare("cpu", seqused_k=FLAGS[:1])
    with triton_offline.capture(execute):
        attend()
    return out.unique().tolist()


def switch():
    from vllm import envs
    from vllm.platforms import current_platform

    found = {}
    for value in ("", "0", "1", " True "):
        with patch.dict(os.environ, {counts.SWITCH: value}):
            found[value] = [goes_to_stock(MIXED), envs.compile_factors()[counts.SWITCH]]
    with patch.dict(os.environ, {counts.SWITCH: "1"}, clear=True):
        current_platform.validate_environ(hard_fail=True)
    return found


@pytest.fixture(scope="module")
def gfx906():
    """One process for all, since importing vLLM takes longer than any case."""

    def observe():
        stock = {name: goes_to_stock(MIXED, **options) for name, options in UNSUPPORTED.items()}
        stock["head 96"] = goes_to_stock(replace(MIXED, head_size=96))
        stock["fp32"] = goes_to_stock(replace(MIXED, dtype=torch.float32))
        stock["block 8"] = goes_to_stock(replace(MIXED, block_size=8))
        return {
            "errors": all_errors(),
            "stock": stock,
            "switch": switch(),
            "without keys": without_keys(),
            "dots": [decode_dots(group) for group in (1, 4, 7)],
            "speculation": counts.measure(replace(MIXED, lengths=((8, 512),)), "gfx906").bytes_ratio,
            "waves": math.prod(launches_of(replace(MIXED, lengths=((1, 2**15),)))[0].grid),
            "decode": asdict(counts.measure(replace(MIXED, lengths=((1, 1024),)), "gfx906")),
        }

    return on("gfx906", observe)


@pytest.mark.parametrize("case", [*CASES, "many-tiles-a-segment", "many-segments", "numpy-length"])
def test_matches_float64(gfx906, case):
    assert gfx906["errors"][case] < reference.limit(CASES.get(case, MIXED).dtype)


@pytest.mark.also_for("gfx1030")
def test_matches_float64_in_waves_of_32(target, request):
    """One case, or all of them for a target that --targets names."""
    gpu = targets.table()[target]
    if gpu.wave != 32 or not choice.ATTENTION.is_for(gpu):
        pytest.skip(f"{target} does not run these kernels in waves of 32")
    named = request.config.getoption("--targets").lower()
    errors = on(
        target, all_errors if named == "all" or target in named else lambda: {"head-128": error(MIXED)}
    )
    limits = {case: reference.limit(CASES.get(case, MIXED).dtype) for case in errors}
    assert {case: found for case, found in errors.items() if not found < limits[case]} == {}


def test_a_graphs_padding_token_gets_zeros(gfx906):
    assert gfx906["without keys"] == [0]


def test_decode_multiplies_nothing_for_padding_rows(gfx906):
    # Each head has a key's and a value's products, and one instruction makes two in each of 64 lanes.
    assert gfx906["dots"] == [group * 64 * 2 * 128 // (2 * 64) for group in (1, 4, 7)]


def test_decode_reads_the_cache_once_and_is_bound_by_memory(gfx906):
    assert gfx906["decode"]["bytes_ratio"] == 1
    assert gfx906["decode"]["vector_per_kib"] < 100


def test_speculated_tokens_read_the_cache_once_between_them(gfx906):
    assert gfx906["speculation"] == 1


def test_one_kv_head_of_a_long_context_has_a_wave_for_each_simd_of_an_mi50(gfx906):
    assert gfx906["waves"] >= 4 * 60


def test_nothing_compiles_after_a_layers_first_call():
    first, *later = on("gfx906", compiled_after_the_first_call)
    assert set(later) == {first} != {0}


def test_what_the_kernels_lack_goes_to_stock(gfx906):
    assert [name for name, stock in gfx906["stock"].items() if not stock] == []


def test_the_switch_gives_stock_and_is_in_the_compile_caches_key(gfx906):
    assert gfx906["switch"] == {"": [False] * 2, "0": [False] * 2, "1": [True] * 2, " True ": [True] * 2}


def assert_within_budget(target, batches):
    def measure():
        return [[asdict(counts.of_launch(launch)) for launch in launches_of(batch)] for batch in batches]

    for batch, kernels in zip(batches, on(target, measure), strict=True):
        assert len(kernels) == 4
        assert max(kernel["spills"] for kernel in kernels) <= (0 if batch.head_size <= 256 else 100), (
            batch,
            kernels,
        )
        if (batch.head_size, batch.dtype) == (128, torch.float16):
            assert min(kernel["waves"] for kernel in kernels) >= 2, batch


@pytest.mark.parametrize("tuned", ["gfx906", pytest.param("gfx1030", marks=pytest.mark.slow)])
def test_nothing_spills(tuned):
    assert_within_budget(
        tuned,
        [
            MIXED,
            CASES["head-64-two-kv-heads"],
            Batch(MIXED.lengths, 12, 2, 256, block_size=832),  # Half of Qwen3.5-27B.
            CASES["head-512-soft-cap"],
        ],
    )


@pytest.mark.slow
@pytest.mark.parametrize("tuned", TUNED)
@pytest.mark.parametrize("dtype", reference.DTYPES, ids=str)
def test_nothing_spills_in_any_group(tuned, dtype):
    shapes = product((64, 128, 256, 512), range(1, 9))
    batches = [Batch(MIXED.lengths, 2 * group, 2, size, dtype=dtype) for size, group in shapes]
    assert_within_budget(tuned, batches)


def test_the_nearest_untuned_target_keeps_stock():
    assert on("gfx908", goes_to_stock, MIXED)
