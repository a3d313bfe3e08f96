"""Faults that show only in a whole engine. One process starts all those that the chosen tests need."""

import json
import sys

import pytest

from dev.setup.workspace import ROOT, run

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    items = [item for item in request.session.items if item.path == request.path]
    calls = [each for item in items for each in item.callspec.params.values() if isinstance(each, tuple)]
    out = tmp_path_factory.mktemp("engines") / "found.json"
    run(sys.executable, "-m", "tests.patches.started_engine", out, json.dumps(calls), cwd=ROOT)
    return dict(zip(calls, json.loads(out.read_text()), strict=True))


def lacking(name, form, pattern, missing, marks=slow):
    return pytest.param(("without", name, form, pattern), missing, id=f"{form} {pattern}", marks=marks)


@pytest.mark.parametrize(
    ("call", "missing"),
    [
        lacking("Qwen3-8B", "16-bit", "lm_head", "lm_head.weight", marks=()),
        lacking("Qwen3-8B", "16-bit", r"\.0\.mlp.down_proj", "down_proj.weight"),
        lacking("Qwen3-8B", "awq", r"\.0\.self_attn.k_proj.qzeros", "qkv_proj.qzeros (part k)", marks=()),
        lacking("Qwen3-8B", "gptq4", "o_proj.scales", "o_proj.scales"),
        lacking("Qwen3-8B", "w4a16", "model.norm", "model.norm.weight"),
        lacking("Qwen3-8B", "fp8-block", r"\.0\.mlp.up_proj", "gate_up_proj.weight (part 1)"),
        lacking("Qwen3-30B-A3B", "awq", r"\.0\.mlp.experts\.7\.up_proj", "(part w3 of expert 7)"),
        lacking("Qwen3-30B-A3B", "16-bit", r"\.0\.mlp.experts\.9\.down_proj", "(part w2 of expert 9)"),
        lacking("gpt-oss-20b", "mxfp4", r"\.0\.mlp.experts.down_proj_bias", "w2_bias"),
    ],
)
def test_a_tensor_that_no_file_has_stops_the_start(outcomes, call, missing):
    assert "not initialized from checkpoint" in outcomes[call] and missing in outcomes[call]


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(("reused", "Qwen3.5-27B", "gptq4", 40), id="recurrent"),
        pytest.param(("reused", "gpt-oss-20b", "mxfp4", 1200), id="sliding window", marks=slow),
    ],
)
def test_the_next_turn_resumes_on_a_busy_server(outcomes, call):
    quiet, busy = outcomes[call]
    assert busy == quiet > 4000


@pytest.mark.parametrize(("cold", "warm"), [(("cache_bytes", 2**32), ("cache_bytes", 0))], ids=["4 GiB"])
def test_a_cold_start_gets_the_cache_of_a_warm_one(outcomes, cold, warm):
    assert outcomes[cold] == outcomes[warm] > 0
