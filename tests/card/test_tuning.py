"""`tune` with the real engine and worker, in the interpreter, on a planted setting whose times are counts."""

import json
from pathlib import Path

import pytest

from vllm_gfx.card import parts
from vllm_gfx_card.quantized_models import Checkpoint
from vllm_gfx_card.quantized_weights import AWQ
from vllm_gfx_hardware import tuning


@pytest.mark.slow
def test_a_slow_default_loses_to_the_fastest_candidate_that_is_right(interpreted, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PARTS", ())
    (model := tmp_path / "model").mkdir()
    config = Checkpoint(AWQ, hidden=128).config()
    del config["quantization_config"]
    (model / "config.json").write_text(json.dumps(config))
    flags = model, "--skip-model-check", "--max-num-seqs=1", "--max-num-batched-tokens=16"
    done = interpreted("gfx906", "tune", *flags, "--minutes=60")
    assert done["is_finished"] and done["steps"], done
    assert all(each["gain"] > 2 for each in done["steps"].values())
    rejected = {each["message"].split()[2] for each in done["findings"] if "planted" in each["message"]}
    assert rejected == {"'unwritten'", "'scaled'"}
    plan = interpreted("gfx906", "serve", "--dry-run", *flags)
    assert set(tuning.loads(Path(plan["env"][tuning.VARIABLE]).read_text()).values()) == {"'once'"}
