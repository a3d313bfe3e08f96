"""Triton's DiffKV attention has fp8 KV, heads of 192 and 128, ragged lengths and split KV in one launch."""

from functools import partial

import pytest
import torch

from card import paged, reference
from regressions.probes import launches
from vllm_gfx import targets

POINTERS = {"e4m3fnuz": "*fp8e4b8", "e4m3fn": "*fp8e4nv"}
WITH_FP8 = [name for name, target in targets.table().items() if target.fp8 in POINTERS]


@pytest.mark.parametrize("dtype", reference.DTYPES, ids=str)
@pytest.mark.parametrize("step", paged.DIFFKV_STEPS)
@pytest.mark.parametrize("target", WITH_FP8)
def test_all_four_compile_together(on, target, step, dtype):
    card = targets.table()[target]
    problem = paged.diffkv_problem(step, dtype, reference.fp8_dtype(card))
    write, attention, *merge = on(target, launches, partial(paged.run, problem), True)
    caches = write.types["kv_cache_ptr"], attention.types["key_cache_ptr"], attention.types["value_cache_ptr"]
    assert set(caches) == {POINTERS[card.fp8]}
    wanted = {"USE_KV_SCALES": True, "HEAD_SIZE_QK": 192, "HEAD_SIZE_V": 128, "num_queries_per_kv": 16}
    assert wanted.items() <= attention.constants.items()
    assert attention.constants["IS_3D"] == bool(merge) == step.startswith("split")
