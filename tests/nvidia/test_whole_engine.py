"""Tiny models through the whole engine, with torch.compile and graph capture, against transformers."""

import json
import sys
from itertools import product

import pytest

from dev.whole_model.comparison import Errors
from vllm_gfx_hardware import targets

# transformers itself, in fp16, has a median error of 0.002 and a worst of 0.015 on these models.
MEDIAN, WORST = 0.005, 0.05
BFLOAT16 = 8  # It has three bits fewer.
# The kernels of ours that each model must reach where there is no matrix unit.
MODELS = {
    "delta-net": ["gfx_attention", "wvSplitK_dot"],
    "dense": ["gfx_attention", "wvSplitK_dot"],
    "dense,int4": ["gfx_attention", "gfx_quantized_few"],
    "moe,int4": ["gfx_attention", "gfx_quantized_few", "gfx_quantized_many"],
    "shared-expert,int4": ["gfx_quantized_few", "gfx_quantized_many"],
}
OTHER_MODELS = {
    "flash-next,bf16": ["_qsa_mqa_paged_rows_kernel", "_qsa_sparse_paged_gqa_splitk_kernel"],
    "muse-glimmer,bf16": ["gfx_attention"],
    "qwen2": ["gfx_attention", "wvSplitK_dot"],
    "gemma3,int4,bf16": ["gfx_attention", "gfx_quantized_few"],
    "gemma4,bf16": ["gfx_attention"],
    "gpt-oss,mxfp4,bf16": ["gfx_attention", "gfx_quantized_few", "gfx_quantized_many"],
    "mla": ["gfx_attention", "wvSplitK_dot"],
    "moe,fp8-blocks": ["gfx_quantized_few"],
}
CASES = [
    *product(MODELS, ["gfx906", "gfx1030", "gfx1151"]),
    *product(OTHER_MODELS, ["gfx906", "gfx1151"]),
    *product(["moe,int8", "dense,fp8"], ["gfx906"]),
]


@pytest.mark.parametrize(("model", "target"), CASES)
def test_a_model_matches_transformers(model, target, run_as, tmp_path, record_property):
    file, ours = tmp_path / "report.json", (MODELS | OTHER_MODELS).get(model, ["gfx_quantized_few"])
    done = run_as(target, sys.executable, "-m", "dev.whole_model.on_nvidia", model, file)
    assert file.exists(), done.stdout[-8000:]
    report = json.loads(file.read_text())
    errors = Errors(**report["errors"])
    record_property("report", file.read_text())
    print(f"{model} as {target}: {errors}, after {report['seconds']['all']} s")
    looser = BFLOAT16 if "bf16" in model else 1
    assert errors.within(WORST * looser) and errors.median <= MEDIAN * looser
    compilation = "NONE" if "flash-next" in model else "VLLM_COMPILE"  # vLLM only captures its graphs.
    assert (report["compilation"], report["graph_replays"] > 0) == (compilation, True)
    if targets.table()[target].matrix == "none":
        assert [kernel for kernel in ours if not any(kernel in name for name in report["launches"])] == []
