"""What a daily recipe turns on, computed: drafts, the prefix cache, several turns, 8-bit caches, images and LoRA."""

import json
import sys

import pytest

from dev.whole_model.comparison import Errors
from dev.whole_model.daily_use import DRAFTS
from vllm_gfx_hardware import targets

MEDIAN, WORST = 0.005, 0.05
# How many times those errors each may have. A number near the middle of two fp8 values may be rounded to either.
LOOSER = {"bf16": 8, "fast": 16, "fp8": 2, "fp8_per_token_head": 2}
MOE, DENSE = "qwen3.5,int4", "qwen3.5-dense,int4"
CASES = [
    (MOE, "mtp", "gfx906"),
    (MOE, "mtp,fast", "gfx906"),
    (f"{MOE},bf16", "mtp", "gfx1151"),
    (DENSE, "mtp", "gfx1030"),
    (f"{DENSE},bf16", "mtp,fast", "gfx1201"),
    (DENSE, "dflash", "gfx906"),
    (f"{DENSE},bf16", "dflash,fast", "gfx1201"),
    ("dense", "eagle3", "gfx906"),
    ("dense", "draft_model", "gfx906"),
    (MOE, "mtp,preemption", "gfx906"),
    (DENSE, "mtp,int8_per_token_head", "gfx906"),
    (DENSE, "mtp,fp8", "gfx1201"),
    ("dense", "fp8_per_token_head", "gfx1030"),
    ("qwen3.5-dense", "image", "gfx906"),
    ("dense,int4", "lora", "gfx906"),
]


@pytest.mark.parametrize(("model", "features", "target"), CASES)
def test_daily_use_matches_transformers(model, features, target, run_as, tmp_path, record_property):
    file, words = tmp_path / "report.json", {*model.split(","), *features.split(",")}
    done = run_as(target, sys.executable, "-m", "dev.whole_model.daily_use", model, features, file)
    assert file.exists(), done.stdout[-8000:]
    report = json.loads(file.read_text())
    record_property("report", file.read_text())
    errors, launches = Errors(**report.pop("errors")), report.pop("launches")
    print(f"{model} with {features} as {target}: {errors}; {report}")
    looser = max(LOOSER.get(word, 1) for word in words)
    assert errors.within(WORST * looser) and errors.median <= MEDIAN * looser
    assert (
        any("gfx_attention_merge" in name for name in launches) and "kernel_unified_attention" not in launches
    )
    if "image" not in words:
        assert report["num_preemptions" if "preemption" in words else "prefix_cache_hits"] > 0
    if words & DRAFTS.keys():
        assert report["spec_decode_num_accepted_tokens"] > 0
    if words & {"dflash", "eagle3", "draft_model"} and targets.table()[target].bf16 == "no":
        assert report["types"] == ["float16", "bfloat16"]
    if features in ("mtp", "mtp,fast", "image"):
        assert report["compiled late"] == []
