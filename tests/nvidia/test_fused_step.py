"""A tiny Qwen3.5 with MTP in graphs, through the fused decode, our sampler and lm_head's two passes."""

import json
import sys

import pytest

from vllm_gfx_hardware import choice

WORST, BFLOAT16, FAST = 0.05, 8, 4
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
    limit = WORST * (BFLOAT16 if "bf16" in model else FAST if is_fast else 1)
    assert report["errors"]["worst"] <= limit and report["graph_replays"] > 0
    assert drafts == "accepted" or report["shortfall"] <= limit  # A synthetic rate accepts any token.
    assert report["launches"].keys() >= FUSED | {"gfx_head_exact"}
