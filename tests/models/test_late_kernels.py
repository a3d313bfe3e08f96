"""With a daily recipe, LoRA or a draft model, the start compiles every kernel that a request can need."""

import json
import sys

import pytest

from dev.setup.workspace import ROOT, run

MOE, DENSE = ("Qwen3.5-35B-A3B", "awq"), ("Qwen3.5-27B", "w4a16")
CASES = [
    ("gfx906", "daily-32gb-moe", MOE),
    ("gfx1151", "daily-32gb-moe", MOE),
    ("gfx1201", "daily-32gb", DENSE),
    ("gfx1100", "daily-24gb", DENSE),
    ("gfx1030", "daily-16gb", DENSE),
    *(("gfx906", feature, ("Qwen3-8B", "awq")) for feature in ("lora", "draft_model")),
]


@pytest.mark.slow
@pytest.mark.parametrize(("gpu", "recipe", "model"), CASES)
def test_no_kernel_compiles_during_a_request(gpu, recipe, model, tmp_path):
    """In a new process, since transformers looks for torchvision only once."""
    run(sys.executable, "-m", "dev.models.late_kernels", gpu, recipe, *model, tmp_path / "late", cwd=ROOT)
    assert json.loads((tmp_path / "late").read_text()) == {}
