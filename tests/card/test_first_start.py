"""The first start's check itself, with its kernels' machine code in the interpreter."""

import traceback
from dataclasses import replace

import pytest
import torch

from dev.fake_gpu import rocm_platform
from dev.fake_gpu.checkout import Skipped
from vllm_gfx.card import parts
from vllm_gfx_card import probes, worker
from vllm_gfx_hardware import targets

QUICK = ("matrix products, norms and activations", "16-bit linear layers", "integer experts", "attention")


def test_each_part_has_a_probe():
    assert [part.name for part in parts.PARTS] == list(probes.PROBES)


def assert_passes(found):
    [check] = found["cards"][0]["checks"]
    assert check["ok"], [each for each in check["attempts"] if each["outcome"] != "passed"]


def test_the_most_used_kernels_pass(interpreted, monkeypatch):
    monkeypatch.setattr(parts, "PARTS", [part for part in parts.PARTS if part.name in QUICK])
    assert_passes(interpreted("gfx906", "doctor", "--check-card"))


@pytest.mark.slow
@pytest.mark.parametrize("card", ["gfx906", "gfx1201"])
def test_every_kernel_passes(interpreted, card, monkeypatch):
    if targets.table()[card].fp8 != "none":  # vLLM's kernels for it have no stand-in.
        monkeypatch.setattr(parts, "PARTS", [part for part in parts.PARTS if "FP8" not in part.name])
    assert_passes(interpreted(card, "doctor", "--check-card"))


def raising(error):
    raise error


@pytest.mark.parametrize(
    ("run", "outcome"),
    [
        (lambda: torch.ones(2, 8).half(), "passed"),
        (lambda: torch.ones(2, 8).half() * 1.02, "wrong"),
        (lambda: torch.ones(2, 8).half().index_fill(1, torch.tensor([7]), torch.nan), "wrong"),
        (lambda: raising(RuntimeError("HIP error: invalid device function")), "fault"),
        (lambda: raising(NotImplementedError("no kernel")), "error"),
    ],
)
def test_a_case_is_judged(run, outcome, monkeypatch):
    right = probes.Case("right", lambda: torch.ones(2, 8), torch.ones(2, 8).double())
    monkeypatch.setitem(probes.PROBES, "mock", lambda _: [right, replace(right, run=run)])
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    assert worker.examine("mock", "cpu", lambda **_: None)[0] == outcome


def errors_in_dispatch(target):
    """The interpreter lacks some chips and some of vLLM's kernels. Here none runs, so only Python can fail."""
    gpu, errors = Skipped(target).take_over({"VLLM_ROCM_USE_AITER": "0"}), {}
    with gpu.running(), torch.inference_mode(), probes.as_a_worker("cuda"):
        for part in (part for part in parts.PARTS if part.is_for(targets.table()[target])):
            try:
                assert all(
                    case.run().shape == case.expected.shape for case in probes.PROBES[part.name]("cuda")
                )
            except Exception:
                errors[part.name] = traceback.format_exc(limit=-4)[:1500]
    return errors


@pytest.mark.slow
@pytest.mark.also_for("gfx1100", "gfx1201", "gfx90a", "gfx942")
def test_every_probe_finds_a_kernel(target):
    errors = rocm_platform.forked(errors_in_dispatch, target)
    assert not errors, "\n".join(f"{part}: {error}" for part, error in errors.items())
