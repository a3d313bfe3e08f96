"""MLA's decode through the TRITON_MLA backend, on the chips where our attention kernel does it."""

from unittest.mock import patch

import pytest
import torch

from dev.counts import attention as counts
from vllm_gfx_card import reference
from vllm_gfx_card.latent import Decode
from vllm_gfx_hardware import choice, targets

CASES = {
    "ragged": Decode((70, 1), heads=10),
    "with a draft's token and an fp8 cache": Decode(
        (66,), queries=2, dtype=torch.float16, has_fp8_cache=True
    ),
    "window": Decode((150,), heads=4, dtype=torch.float16, window=40),
}


def errors(decode):
    counts.calls.clear()
    out, logs = decode.prepare("cpu")()
    assert [each.launch.function for each in counts.calls] == ["gfx_attention", "gfx_attention_merge"]
    expected, expected_logs = decode.expected()
    error = reference.error(out, expected) / reference.limit(decode.dtype)
    return error, (logs - expected_logs).abs().max().item()


def test_a_decode_matches_float64(target):
    if not choice.ATTENTION.is_for(targets.table()[target]):
        pytest.skip(f"{target} keeps vLLM's kernel")
    found = counts.on(target, lambda: {name: errors(decode) for name, decode in CASES.items()})
    assert {name: each for name, each in found.items() if not (each[0] < 1 and each[1] < 1e-3)} == {}


def goes_to_stock():
    with patch("vllm.v1.attention.backends.mla.triton_mla.decode_attention_fwd") as stock:
        Decode((2048,)).prepare("cpu")()
    return stock.call_args.args[8]


@pytest.mark.slow
@pytest.mark.parametrize(("gpu", "env"), [("gfx908", {}), ("gfx906", {choice.ATTENTION.switch: "1"})])
def test_vllms_kernel_keeps_its_splits_where_ours_is_off(gpu, env):
    assert counts.on(gpu, goes_to_stock, env=env) == 4
