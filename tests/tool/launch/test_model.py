"""What a format is called, and what a plan says where no engine can be asked."""

import os
import re

import pytest

from dev.fake_gpu.mock_host import MI50, STRIX_HALO
from dev.setup import source
from vllm_gfx.launch import build, memory
from vllm_gfx.models import formats
from vllm_gfx.trial import process

FP8 = {"quantization_config": {"quant_method": "fp8"}}
AWQ = {"quantization_config": {"quant_method": "awq", "bits": 4}}
BLOCK_FP8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}


def compressed(kind, bits, strategy="channel", **rest):
    groups = {"group_0": {"weights": {"type": kind, "num_bits": bits, "strategy": strategy}, **rest}}
    return {"quantization_config": {"quant_method": "compressed-tensors", "config_groups": groups}}


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ({}, "16-bit"),
        (AWQ, "awq"),
        ({"quantization_config": {"quant_method": "GPTQ", "bits": 8}}, "gptq8"),
        ({"quantization_config": {"quant_method": "gptq", "bits": 3}}, None),
        (compressed("int", 4), "w4a16"),
        (compressed("int", 8), "w8a16"),
        (compressed("int", 8, input_activations={"num_bits": 8}), None),
        (compressed("float", 8), "fp8-channel"),
        (compressed("float", 8, "block"), "fp8-block"),
        ({"text_config": BLOCK_FP8}, "fp8-block"),
        (FP8, None),
    ],
)
def test_the_format(config, key):
    assert formats.quantization(config).format == key


def test_an_older_modelopts_file_counts_only_where_the_config_is_silent(host, serve, folder):
    older = {"hf_quant_config.json": {"quantization": {"quant_algo": "NVFP4"}}}
    assert serve(host(MI50), "gfx906", folder({}, 1, older))["fit"]["format"] == "modelopt (NVFP4)"
    assert serve(host(MI50), "gfx906", folder(AWQ, 1, older))["fit"]["format"] == "AWQ"


def test_with_no_engine_the_host_is_still_planned_for(host, serve, run, folder):
    made = serve(host(MI50), "gfx906", folder(AWQ, 400))
    assert (made.status, made.indices, made.value("--max-model-len")) == (0, [0], "auto")
    assert re.search(
        "no parser for tools.*no engine for gfx906", made.finding("model-not-checked")["message"]
    )
    tried = run("try", "--json", folder(AWQ))
    assert (tried.status, tried["ok"], tried["support"]) == (1, False, "unknown") and "no engine" in tried[
        "reason"
    ]


def test_the_trial_runs_in_the_python_beside_the_engine(manifest, program, tmp_path):
    manifest(["gfx906"])
    program("vllm", "")
    built = build.read(None, os.environ)
    assert process.command(built, "vllm", "gfx906", {}) is None
    program("python", "")
    assert process.command(built, "vllm", "gfx906", {})[0] == str(tmp_path / "bin/python")
    assert process.command(built, "vllm", "gfx1100", {}) is None


ODD = {"hidden_size": "x", "quantization_config": [1], "text_config": 3, "dtype": [], "architectures": 1}


@pytest.mark.parametrize("config", [[], None, {}, ODD, {"model_type": {}, "layer_types": 1}])
def test_an_odd_config_goes_on_and_says_so(host, serve, folder, config):
    plan = serve(host(STRIX_HALO), "gfx1151", folder(config), "--max-model-len", "8k")
    assert plan.status == 0 and any(name.endswith("-not-checked") for name in plan.ids("info"))


def test_the_default_share_is_vllms(monkeypatch):
    monkeypatch.undo()  # Setting the source up needs the real PATH.
    tree = source.patched(["gfx906"])
    share = re.search(r"DEFAULT_GPU_MEMORY_UTILIZATION.* = (.*)", (tree / "vllm/config/cache.py").read_text())
    assert float(share[1]) == memory.DEFAULT_SHARE
