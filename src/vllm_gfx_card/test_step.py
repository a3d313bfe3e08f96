"""Top-k and top-p, lm_head's two passes and Qwen3.5's fused launches, at the sizes of real models."""

import pytest
import torch

from vllm_gfx_card import reference
from vllm_gfx_card.decoder import Rotation, Routing
from vllm_gfx_card.delta_decode import Decode
from vllm_gfx_card.sampling import Head, Truncation
from vllm_gfx_hardware import choice

BFLOAT16 = torch.bfloat16
CASES = {
    "top-k-and-top-p": (choice.SAMPLING, Truncation()),
    "top-k-and-top-p-bfloat16": (choice.SAMPLING, Truncation(151936, BFLOAT16)),
    "head": (choice.HEAD, Head()),
    "delta-net": (choice.DELTA_NET, Decode()),
    "delta-net-27B": (choice.DELTA_NET, Decode((1,) * 4, 0, heads=48, hidden=5120, dtype=BFLOAT16)),
    "routing": (choice.DECODER, Routing()),
    "routing-bfloat16": (choice.DECODER, Routing(32, 4096, 512, 10, dtype=BFLOAT16)),
    "rotation": (choice.DECODER, Rotation()),
}
SHARING = ("delta-net", "routing")
"""The last of their workgroups to finish has more to do."""


def prepared(name, card):
    kernel, case = CASES[name]
    if not kernel.is_for(card):
        pytest.skip(f"{card.name} does not use this kernel")
    return case.prepare("cuda"), case


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_matches_float64(name, card, compare):
    run, case = prepared(name, card)
    compare(run(), case.expected(), reference.limit(case.dtype))


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(SHARING)])
def test_the_order_of_workgroups_changes_nothing(name, card):
    run, _ = prepared(name, card)
    first = run()
    assert all(torch.equal(run(), first) for _ in range(300))
