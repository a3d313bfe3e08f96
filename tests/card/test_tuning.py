"""`tune` with the real engine and worker, in the interpreter, on a planted setting whose times are counts."""

import importlib
import json
from pathlib import Path

import gguf
import pytest

from dev.fake_gpu import rocm_platform
from dev.fake_gpu.layers import run_cases
from vllm_gfx.card import parts, planning, tuning_file
from vllm_gfx_card import worker
from vllm_gfx_card.quantized_models import Checkpoint
from vllm_gfx_card.quantized_weights import AWQ
from vllm_gfx_hardware import tuning


def test_the_kernels_offer_the_choices_of_the_repositorys_files():
    """A choice that is gone should leave its file too."""
    files = {path.name: tuning_file.parse(path) for path in planning.SHIPPED.glob("*.json")}
    assert planning.SHIPPED.is_dir()
    for name, file in files.items():
        assert {each.switch for each in file.switches} <= parts.SWITCHES, name
        choices = tuning_file.Tuning(file).values.items()
        gone = run_cases(
            "gfx906", {"": lambda _, at=choices: [each for each in at if not worker.is_offered(*each)]}
        )
        assert gone == {"": []}, name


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


@pytest.mark.slow
def test_the_first_pass_of_a_head_is_tuned(interpreted, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PARTS", ())
    config = Checkpoint(AWQ, hidden=128).config() | {"vocab_size": 4096, "quantization_config": None}
    (tmp_path / "config.json").write_text(json.dumps(config))
    flags = "--fast", "--skip-model-check", "--max-num-seqs=1", "--max-num-batched-tokens=4", "--minutes=60"
    done = interpreted("gfx906", "tune", tmp_path, *flags)
    assert done["is_finished"] and not [each for each in done["findings"] if "4096" in each["message"]], done
    choices = tuning_file.parse(Path(done["file"])).choices
    assert any("few_teams" in each.setting and 4096 in each.shape for each in choices)


@pytest.mark.slow
@pytest.mark.network
def test_a_gguf_model_is_tuned_with_none_of_its_files_weights(interpreted, tmp_path, monkeypatch):
    """Its tensors are NaN here, which would leave no result to compare."""
    monkeypatch.setattr(parts, "PARTS", ())
    made = rocm_platform.forked(lambda: str(importlib.import_module("dev.whole_model.gguf_models").made()))
    source = Path(made, "qwen3-moe/model.gguf")
    start = gguf.GGUFReader(source).data_offset
    (file := tmp_path / source.name).write_bytes(
        source.read_bytes()[:start].ljust(source.stat().st_size, b"\xff")
    )
    flags = "--skip-model-check", "--max-num-seqs=1", "--max-num-batched-tokens=4", "--minutes=60"
    done = interpreted("gfx906", "tune", file, *flags)
    assert done["is_finished"] and not [
        each for each in done["findings"] if "planted" not in each["message"]
    ], done
    assert "quantized.geometry:few_teams" in Path(done["file"]).read_text()
