"""The fused launches of a decoder layer, against float64 and against vLLM's own kernels."""

import mmap
from functools import cache, partial
from math import nan

import pytest
import torch

from dev.fake_gpu.layers import run_cases
from gpu_kernels.interpreted import error_and_spills, offline
from vllm_gfx_card import reference
from vllm_gfx_card.decoder import Rotation, Routing
from vllm_gfx_card.delta_decode import Decode
from vllm_gfx_hardware import choice, targets
from vllm_gfx_kernels import workgroups
from vllm_gfx_kernels.decoder import launch

CASES = {
    "the 35B's": Routing(),
    "odd sizes": Routing(2, 328, 61, 10, renormalizes=False, dtype=torch.bfloat16),
    "wide": Routing(1, 7168, 12, 1),
}


@pytest.mark.parametrize("case", CASES)
def test_routing_matches_float64_with_no_spill(target, case):
    error, spills = offline(target, choice.DECODER, error_and_spills, CASES[case])
    assert error < 1 and spills == 0


def odd_tokens():
    """One whose logits all tie, one that is not finite, and one that pads the batch."""
    x, _, weight, gate = Routing(3, 256, 40).inputs()
    x[0], x[1] = 1, nan
    padding, router = torch.tensor([False, False, True]), launch.Router(gate, 3, True)
    *_, (_, choices) = launch.route(x, torch.zeros_like(x), launch.Norm(weight, 0), router, padding)
    return choices.tolist(), int(workgroups.counters(x.device).abs().max())


def test_the_experts_are_always_ones_that_exist(target):
    (tied, spoiled, padding), counter = offline(target, choice.DECODER, odd_tokens)
    assert (tied, padding, counter) == ([0, 1, 2], [-1] * 3, 0)
    assert len(set(spoiled) & set(range(40))) == 3


def against_vllm(case, _ran):
    ours, stock = (case.prepare("cpu", is_stock)() for is_stock in (False, True))
    return reference.error(ours, stock.double()) / reference.limit(case.dtype)


def rotations(_ran):
    from vllm_gfx_kernels.decoder.adapter import rotary

    cases = Rotation(heads=2), Rotation(2, 1, 1, 128, 128, torch.bfloat16, (24, 20, 20))
    errors = [
        reference.error(each.prepare("cpu")(), each.expected()) / reference.limit(each.dtype)
        for each in cases
    ]
    qkv, norms, table, positions, _ = cases[0].inputs()
    pool = torch.frombuffer(
        mmap.mmap(-1, 2**32), dtype=qkv.dtype
    )  # Triton addresses over 2 GiB in another way.
    cache = pool[-3 * 16 * 1024 :].view(3, 16, 2, 512).transpose(1, 2)
    rotary.launch(cases[0].layer(norms, table), qkv, positions[0], cache, torch.tensor([-1, 37, -1]))
    return errors, cache.any(3).nonzero().tolist()


UNFUSED = {"routing": CASES["odd sizes"], "delta net": Decode(key_heads=1, heads=2, hidden=320)}


@cache
def results(target):
    cases = {name: partial(against_vllm, case) for name, case in UNFUSED.items()}
    return run_cases(target, cases | {"rotations": rotations})


def result(target, name):
    if not choice.DECODER.is_for(targets.table()[target]):
        pytest.skip(f"{target} does not use these kernels")
    found = results(target)[name]
    assert not isinstance(found, str), found
    return found


@pytest.mark.parametrize("case", UNFUSED)
def test_a_fused_kernel_matches_vllms_own(target, case):
    assert result(target, case) < 1


def test_keys_are_rotated_into_their_slots(target):
    errors, written = result(target, "rotations")
    assert max(errors) < 1 and written == [[2, 0, 5], [2, 1, 5]]
