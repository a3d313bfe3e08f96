"""A sample of the table of models, on the fake GPU. `scripts/models` runs all of it."""

import json
import re
import sys
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from dev.models import matrix
from dev.setup.workspace import ROOT, run
from vllm_gfx.models import cells

TARGET = "gfx906"
SAMPLE = [("Qwen3-30B-A3B", "awq"), ("all-MiniLM-L6-v2", "16-bit")]
RAN = {
    "Qwen3-30B-A3B": [
        "float16",
        ["prefill", "decode", "mixed"],
        [
            *("attention", "attention_merge"),
            "quantized_expand",
            "quantized_few",
            "quantized_many",
            "quantized_prepare",
            "wvSplitK_dot",
            *("gfx_logits_cut", "gfx_logits_keep", "gfx_logits_maxima"),
        ],
    ],
    "all-MiniLM-L6-v2": ["float16", ["prefill"], []],
}
LARGE = ["Qwen3.5-27B", "Gemma-4-31B"]


@cache
def on_the_gpu(function, *arguments, target=TARGET):
    with tempfile.NamedTemporaryFile() as out:
        call = [out.name, target, function, json.dumps(arguments)]
        run(sys.executable, "-m", "tests.models.on_the_gpu", *call, cwd=ROOT)
        return json.loads(Path(out.name).read_text())


def sampled(pair):
    return cells.Cell(**on_the_gpu("sample", *SAMPLE)[0][SAMPLE.index(pair)])


@pytest.mark.parametrize("pair", SAMPLE, ids="-".join)
def test_a_cell_is_as_expected(pair):
    found = sampled(pair)
    assert matrix.faults(found) == []
    assert [found.evidence[key] for key in ("dtype", "steps", "ours")] == RAN[pair[0]]


def test_a_changed_verdict_is_a_fault():
    found = sampled(SAMPLE[0])
    for change in ({"support": "stock"}, {"reason": "new"}, {"limits": {cells.TENSOR_PARALLEL: "new"}}):
        assert len(matrix.faults(replace(found, **change))) == 1


@pytest.mark.parametrize(
    ("gpu", "spill", "count"),
    [
        ("gfx1030", "_penalties_kernel 80", 0),
        ("gfx1030", "_penalties_kernel 81", 1),
        ("gfx906", "_penalties_kernel 1", 1),
        ("gfx1030", "unlisted 1", 1),
    ],
)
def test_a_spill_past_its_allowance_is_a_fault(gpu, spill, count):
    assert len(matrix.faults(replace(sampled(SAMPLE[0]), target=gpu, evidence={"spills": [spill]}))) == count


def test_no_allowance_passes_100_registers():
    budgets = matrix.BUDGETS["models"].values()
    assert max(one["most"] for each in budgets for one in (each, *each.get("in", {}).values())) <= 100


def test_one_models_allowance_is_not_anothers():
    names = "Qwen3.8-Flash-Next", "Qwen3-30B-A3B"
    assert [matrix.allowed("fused_moe_kernel", "gfx1100", name) for name in names] == [35, 0]


@pytest.mark.slow
def test_the_command_measures_a_real_spill_and_reports_it(tmp_path):
    report = tmp_path / "report.md"
    run(ROOT / "scripts/models", "gfx1030", "--model=Gemma-4-31B", "--format=16-bit", f"--report={report}")
    assert re.search(r"\| gfx1030 \| Gemma-4-31B \| 16-bit \| tuned \|.*attention \d+", report.read_text())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gpu", "pair"),
    [("gfx950", ("gpt-oss-20b", "mxfp4")), ("gfx906", ("Gemma-4-31B", "gptq4"))],
    ids=["gfx950-tiles", "gptq-shared-values"],
)
def test_a_cell_that_needs_a_patch_runs(gpu, pair):
    found = cells.Cell(**on_the_gpu("sample", pair, target=gpu)[0][0])
    assert matrix.faults(found) == []


@pytest.mark.slow
def test_on_rdna_the_layers_decide_whether_a_model_is_tuned_and_not_its_head_or_tower():
    pairs = ("Qwen3-8B", "16-bit"), ("Qwen3-VL-8B", "awq"), ("Qwen3-30B-A3B", "16-bit")
    found = on_the_gpu("sample", *pairs, target="gfx1151")[0]
    assert [each["support"] for each in found] == ["stock", "tuned", "tuned"]


def test_what_vllm_refuses_is_a_refusal():
    assert "mock" in on_the_gpu("sample", *SAMPLE)[1]


def test_so_is_what_ends_the_compiler():
    assert on_the_gpu("sample", *SAMPLE)[2] == "LLVM ERROR: Cannot select"


@pytest.mark.slow
@pytest.mark.parametrize("name", LARGE)
def test_a_4_bit_model_starts_on_an_mi50_only_with_the_launchers_flags(name):
    planned, fitted, plain = on_the_gpu("whole", name)
    [[context, _]] = fitted["cache_bytes"]
    print(
        f"{name}: {planned['context']} tokens by the plan, and {context} in the start; by default: {plain['refusal']}"
    )
    assert 16 < planned["weights_bytes"] / 2**30 < 22 and context >= 16384
    assert planned["weights_bytes"] == pytest.approx(fitted["weights_bytes"], rel=0.01)
    assert planned["context"] == pytest.approx(context, rel=0.02)
    assert "KV cache" in plain["refusal"]
