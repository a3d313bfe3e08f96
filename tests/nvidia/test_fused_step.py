"""A tiny Qwen3.5 with MTP in graphs, through the fused decode, our sampler and lm_head's two passes."""

import json
import sys

import pytest

from vllm_gfx_hardware import choice

# The median and the worst error, in float16 and with 8 bits of precision. The delta net's norm magnifies a few
# roundings: with its products in 8 bits, transformers itself has 0.033 and 0.56 on this model.
FINE, COARSE = (0.005, 0.05), (0.04, 0.8)
FUSED = {"gfx_delta_net", "gfx_rotate_and_cache", "gfx_route", "gfx_add_norm", "gfx_logits_keep"}
CASES = [
    ("gfx906", "qwen3.5,int4", "accepted", False),
    ("gfx906", "qwen3.5,int4", "greedy", False),
    ("gfx906", "qwen3.5,int4", "none", True),
    ("gfx1151", "qwen3.5,bf16", "accepted", False),
    ("gfx1201", "qwen3.5,int4", "sampled", True),
]


@pytest.mark.parametrize(("target", "model", "drafts", "is_fast"), CASES)
def test_it_matches_transformers(target, model, drafts, is_fast, run_as, tmp_path):
    file, fast = tmp_path / "report.json", {choice.FAST: str(int(is_fast))}
    done = run_as(target, sys.executable, "-m", "dev.whole_model.fused_step", model, drafts, file, **fast)
    assert file.exists(), done.stdout[-8000:]
    report = json.loads(file.read_text())
    print(
        target, model, drafts, fast, {name: report[name] for name in ("errors", "shortfall", "graph_replays")}
    )
    median, worst = COARSE if is_fast or "bf16" in model else FINE
    assert report["errors"]["median"] <= median and report["errors"]["worst"] <= worst
    # A shortfall is the difference of two logits. A synthetic rate accepts any token.
    assert drafts == "accepted" or report["shortfall"] <= 2 * worst
    assert report["graph_replays"] > 0
    assert report["launches"].keys() >= FUSED | {"gfx_head_exact"}
