"""A sample of the table of models, checked again. `scripts/models --again` does the whole."""

import json
import sys
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from dev.setup.workspace import ROOT, run
from vllm_gfx.models import cells

TARGET = "gfx906"
SAMPLE = [("Qwen3-30B-A3B", "awq"), ("all-MiniLM-L6-v2", "16-bit")]
LARGE = ["Qwen3.5-27B", "Gemma-4-31B"]


@cache
def on_the_gpu(function, *arguments, target=TARGET):
    with tempfile.NamedTemporaryFile() as out:
        call = [out.name, target, function, json.dumps(arguments)]
        run(sys.executable, "-m", "tests.models.on_the_gpu", *call, cwd=ROOT)
        return json.loads(Path(out.name).read_text())


@pytest.mark.parametrize("pair", SAMPLE, ids="-".join)
def test_a_cell_is_as_recorded(pair):
    found = cells.Cell(**on_the_gpu("sample", *SAMPLE)[0][SAMPLE.index(pair)])
    recorded = cells.cell(TARGET, *pair)
    assert found.runs and replace(found, evidence={}) == replace(recorded, evidence={})
    assert all(found.evidence[key] == recorded.evidence[key] for key in ("dtype", "steps", "ours"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gpu", "pair"),
    [("gfx950", ("gpt-oss-20b", "mxfp4")), ("gfx906", ("Gemma-4-31B", "gptq4"))],
    ids=["gfx950-tiles", "gptq-shared-values"],
)
def test_a_cell_that_needs_a_patch_runs(gpu, pair):
    found = cells.Cell(**on_the_gpu("sample", pair, target=gpu)[0][0])
    assert found.runs and not found.limits, found.reason


def test_what_vllm_refuses_is_a_refusal():
    assert "made-up" in on_the_gpu("sample", *SAMPLE)[1]


def test_so_is_what_ends_the_compiler():
    assert on_the_gpu("aborted", "Loading\nLLVM ERROR: Cannot select\n") == "LLVM ERROR: Cannot select"


@pytest.mark.slow
@pytest.mark.parametrize("name", LARGE)
def test_a_4_bit_model_starts_on_an_mi50_only_with_the_launchers_flags(name):
    fitted, plain = on_the_gpu("whole", *LARGE)[name]
    gib = fitted["weights_bytes"] / 2**30
    print(f"{name}: {gib:.1f} GiB of weights and {fitted['context']} tokens; by default: {plain['refusal']}")
    assert fitted["refusal"] == "" and 16 < gib < 22 and fitted["context"] >= 16384
    assert "KV cache" in plain["refusal"]
