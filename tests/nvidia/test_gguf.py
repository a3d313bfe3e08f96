"""A tiny file of each GGUF family, from llama.cpp's converter and quantiser, against llama.cpp's log-probabilities."""

import json
import sys

import pytest

from dev.whole_model.comparison import Errors
from dev.whole_model.gguf_models import MODELS

# Both sides round activations to 8 bits, each in its own groups, and llama.cpp has no bfloat16 between layers.
MEDIAN, WORST = 0.06, 0.4
CASES = [*((name, "gfx906", 0) for name in MODELS), ("qwen3.5", "gfx906", 2)]
CASES += [("qwen3.5-moe", "gfx1151", 2), ("gemma4-moe", "gfx1151", 0), ("gpt-oss", "gfx1151", 0)]


@pytest.mark.parametrize(("name", "target", "drafts"), CASES)
def test_a_file_matches_llama_cpp(name, target, drafts, packed, run_as, tmp_path):
    if not (model := packed / "gguf" / name).is_dir():
        pytest.skip("`scripts/nvidia pack --gguf` makes the files")
    file = tmp_path / "report.json"
    done = run_as(target, sys.executable, "-m", "dev.whole_model.gguf_on_nvidia", model, str(drafts), file)
    assert file.exists(), done.stdout[-8000:]
    report = json.loads(file.read_text())
    found = {kind: Errors(**each) for kind, each in report["errors"].items()}
    for kind, errors in found.items():
        print(f"{name} as {target} in {report['dtype']} with {drafts} drafts, {kind}: {errors}")
    assert ("image" in found) == bool(MODELS[name].image)
    assert all(each.within(WORST) and each.median <= MEDIAN for each in found.values())
    assert all(
        any(f"gfx_quantized_{each}" in kernel for kernel in report["launches"])
        for each in ("few", "many", "expand")
    )
