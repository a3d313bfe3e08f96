"""MLA's decode through vLLM's TRITON_MLA backend, on the chips where our attention kernel does it."""

from functools import cache
from unittest.mock import patch

import pytest
import torch

from dev.fake_gpu import rocm_platform, triton_offline
from dev.fake_gpu.triton_launch import execute
from dev.setup import source
from vllm_gfx import codeobject
from vllm_gfx_card import reference
from vllm_gfx_card.latent import Decode
from vllm_gfx_hardware import choice, targets

CASES = {
    "ragged": Decode((70, 1, 33), heads=10),
    "with a draft's token": Decode((66,), heads=5, queries=2),
    "window": Decode((150,), heads=8, dtype=torch.float16, window=40),
}
GPUS = [
    pytest.param(name, marks=[] if name == "gfx906" else pytest.mark.slow)
    for name, gpu in targets.table().items()
    if choice.LATENT_ATTENTION.is_for(gpu)
]


def outcome(decode):
    with triton_offline.capture(execute) as launches:
        out, logs = decode.prepare("cpu")()
    expected, expected_logs = decode.expected()
    return {
        "error": reference.error(out, expected) / reference.limit(decode.dtype),
        "log error": (logs - expected_logs).abs().max().item(),
        "spills": {each.name: codeobject.parse(each.code_object).kernels[0].vgpr_spills for each in launches},
    }


def on(gpu, function, env=None):
    def offline():
        triton_offline.install(gpu)
        return function()

    return rocm_platform.run(source.patched([gpu]), gpu, offline, env=env)


@cache
def outcomes(gpu):
    return on(gpu, lambda: {name: outcome(decode) for name, decode in CASES.items()})


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("gpu", GPUS)
def test_a_decode_matches_float64(gpu, case):
    assert outcomes(gpu)[case]["error"] < 1
    assert outcomes(gpu)[case]["log error"] < 1e-3


@pytest.mark.parametrize("gpu", GPUS)
def test_a_decode_keeps_its_values_in_registers(gpu):
    for each in outcomes(gpu).values():
        assert each["spills"].keys() == {"gfx_attention", "gfx_attention_merge"}
        assert max(each["spills"].values()) <= 100


def goes_to_stock():
    with patch("vllm.v1.attention.backends.mla.triton_mla.decode_attention_fwd") as stock:
        Decode((2048,)).prepare("cpu")()
    return stock.call_args.args[8]


@pytest.mark.slow
@pytest.mark.parametrize(("gpu", "env"), [("gfx1200", {}), ("gfx906", {choice.ATTENTION.switch: "1"})])
def test_vllms_kernel_keeps_its_splits_where_ours_is_off(gpu, env):
    assert on(gpu, goes_to_stock, env) == 4
