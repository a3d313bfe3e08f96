"""Drafts that overflow in float16, beside a tiny model in float16, through vLLM's engine in the interpreter."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from dev.fake_gpu import interpreted, rocm_platform
from dev.whole_model import checkpoints, companions, comparison

pytestmark = pytest.mark.slow
SAMPLED = {"draft_sample_method": "probabilistic"}
CASES = {
    "dspark": {"method": "dspark", **SAMPLED},
    "xpress": {"method": "dflash", "num_speculative_tokens": 15},
    "eagle3": {"method": "eagle3"},
    "draft_model": {"method": "draft_model", **SAMPLED},
}


def save_overflowing(kind, target, folder):
    file = companions.save_draft(kind, target, folder) / "model.safetensors"
    tensors = {name: each * (1e5 if "down_proj" in name else 1) for name, each in load_file(file).items()}
    file.unlink()
    save_file(tensors, file, {"format": "pt"})
    return str(folder)


def run(kind, folder):
    model, expected = checkpoints.save_tiny("dense", folder)
    drafts = {"model": save_overflowing(kind, expected.config, folder / "draft"), "num_speculative_tokens": 2}
    options = {"speculative_config": drafts | CASES[kind], "kernel_config": {"enable_jit_warmup": False}}
    with interpreted.start(model, "gfx906", 32, interpreted.Tally(), **options) as llm:
        runner, logits = llm.llm_engine.model_executor.driver_worker.model_runner, []
        runner.speculator.model.logits_processor.register_forward_hook(
            lambda _, __, found: logits.append(found.clone())
        )
        result = interpreted.answer(llm, [3, 14, 15], 3, 5)
    return {
        "type": str(runner.model_config.dtype),
        "finite": [bool(each.isfinite().all() and each.std() > 0) for each in logits],
        "error": comparison.compare(expected, [result]).worst,
    }


@pytest.mark.parametrize("kind", CASES)
def test_a_draft_keeps_its_range_and_the_model_its_type(kind, tmp_path):
    found = rocm_platform.forked(run, kind, tmp_path)
    assert found["type"] == str(torch.float16) and found["error"] < 0.02
    assert found["finite"] and all(found["finite"])
