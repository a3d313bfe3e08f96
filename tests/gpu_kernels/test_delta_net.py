"""The delta net's decode against float64. test_decoder.py holds it to vLLM's own kernels."""

from dataclasses import replace

import pytest
import torch

from gpu_kernels.interpreted import error_and_spills, offline
from vllm_gfx_card.delta_decode import EPSILON, Decode
from vllm_gfx_hardware import choice
from vllm_gfx_kernels.delta_net import launch

SMALL = Decode(key_heads=1, heads=2, hidden=320)
CASES = {
    "drafts": SMALL,
    "no drafts": replace(SMALL, lengths=(1, 1), drafts=0, key_heads=2, is_silu=False),
    "the 27B's": replace(SMALL, lengths=(5,), drafts=15, heads=3, hidden=5120, dtype=torch.bfloat16),
    "a 16-bit state": replace(SMALL, lengths=(2,), state_dtype=torch.float16),
}


@pytest.mark.parametrize("case", CASES)
def test_two_steps_match_float64_with_no_spill(target, case):
    error, spills = offline(target, choice.DELTA_NET, error_and_spills, CASES[case])
    assert error < 1 and spills == 0


def with_padding():
    """Its sequences are a real one, one with no state and one with no tokens. b and a come from outside."""
    case = replace(SMALL, lengths=(3, 2, 0))
    (projected, x), weights, batch = case.tokens(0), case.weights(), case.batch(0, "cpu")
    batch.slots[1] = 0
    before, after, out = case.caches(), case.caches(), torch.full((5, 256), torch.nan).half()
    gates = (x.float() @ weights.gates.float().T).half()
    launch.decode(projected, gates, weights._replace(gates=None), *after, batch, out, EPSILON, True)
    written = [
        (old != new).flatten(1).any(1).nonzero().flatten().tolist()
        for old, new in zip(before, after, strict=True)
    ]
    return float((out[:3] - case.expected()[:3]).abs().max()), out[3:].abs().max().item(), written


def test_padding_changes_no_state(target):
    error, padding, written = offline(target, choice.DELTA_NET, with_padding)
    assert (error < 0.02, padding, written) == (True, 0, [[9], [7, 8, 9]])
