"""A tiny Qwen3.5 through vLLM's engine, in the interpreter, with our fused kernels and with vLLM's own."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import pytest

from dev.fake_gpu import interpreted, rocm_platform
from dev.whole_model import fused_step
from vllm_gfx_hardware import choice, targets

pytestmark = pytest.mark.slow
TOLERANCE = 0.02
FUSED = {"gfx_delta_net", "gfx_rotate_and_cache", "gfx_route", "gfx_add_norm", "gfx_logits_keep"}
SWITCHES = tuple(each.switch for each in (choice.SAMPLING, choice.HEAD, choice.DELTA_NET, choice.DECODER))


@cache
def report(target, drafts, variables=()):
    if not choice.DECODER.is_for(targets.table()[target]):
        pytest.skip(f"{target} does not use these kernels")

    def run(folder):
        model, expected = fused_step.save("qwen3.5,int4", Path(folder))
        tally, take_over = interpreted.Tally(), interpreted.Interpreted.take_over
        options = {
            "speculative_config": fused_step.DRAFTS[drafts],
            "kernel_config": {"enable_jit_warmup": False},
        }
        with (
            mock.patch.object(
                interpreted.Interpreted,
                "take_over",
                lambda gpu: take_over(gpu, dict.fromkeys(variables, "1")),
            ),
            interpreted.start(model, target, 16, tally, **options) as llm,
        ):
            tally.clear()
            return fused_step.exercise(llm, expected, ([5],), 6) | {"launches": tally.launches}

    with TemporaryDirectory() as folder:
        return rocm_platform.forked(run, folder)


def test_a_decode_takes_the_fused_kernels(target):
    found = report(target, "accepted")
    assert found["launches"].keys() >= FUSED and found["errors"]["worst"] < TOLERANCE
    assert found["launches"]["gfx_delta_net"] < 3 * 5, "no draft was accepted"


def test_the_switches_give_vllms_own_kernels(target):
    found = report(target, "none", SWITCHES)
    assert not FUSED & found["launches"].keys()
    assert max(found["errors"]["worst"], found["shortfall"]) < TOLERANCE


@pytest.mark.parametrize("drafts", ["greedy", "sampled"])
def test_a_draft_takes_two_passes_and_the_model_only_with_fast(target, drafts):
    is_fast = drafts == "sampled"
    found = report(target, drafts, (choice.FAST,) * is_fast)
    drafted = found["launches"]["_fused_pre_fc_norms_kernel"]
    assert 0 < drafted - 3 <= found["launches"]["gfx_head_exact"]  # A request's last step samples no draft.
    assert (found["launches"]["gfx_head_exact"] > drafted) == is_fast
    assert max(found["errors"]["worst"], found["shortfall"]) < TOLERANCE * (5 if is_fast else 1)
