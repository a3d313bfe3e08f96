"""What is learnt from config.json. The configs are made up, with the sizes of well-known models."""

import ast
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from dev.emulator.made_up_host import MI50, MI300_PARTITION, RX_7900, RX_9070, put
from dev.setup import source
from dev.setup.workspace import ROOT
from vllm_gfx.launch import build, model


def decoder(hidden, layers, inner, heads, kv_heads, vocabulary, **rest):
    return {
        "hidden_size": hidden,
        "num_hidden_layers": layers,
        "intermediate_size": inner,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
        "tie_word_embeddings": False,
        **rest,
    }


LLAMA_70B = decoder(8192, 80, 28672, 64, 8, 128256)
MIXTRAL_47B = decoder(4096, 32, 14336, 32, 8, 32000, num_local_experts=8)
QWEN_30B = decoder(2048, 48, 6144, 32, 4, 151936, head_dim=128, num_experts=128, moe_intermediate_size=768)
FP8 = {"quantization_config": {"quant_method": "fp8"}}


def compressed(kind, bits):
    groups = {"group_0": {"weights": {"type": kind, "num_bits": bits}}}
    return {"quantization_config": {"quant_method": "compressed-tensors", "config_groups": groups}}


@pytest.fixture
def folder(tmp_path):
    def write(config):
        put(tmp_path / "model/config.json", json.dumps(config))
        return tmp_path / "model"

    return write


@pytest.mark.parametrize(("config", "billions"), [(LLAMA_70B, 70.6), (MIXTRAL_47B, 46.7), (QWEN_30B, 30.5)])
def test_the_estimate_is_near_the_published_count(config, billions):
    assert model.weight_bytes(config, None, None) / 2e9 == pytest.approx(billions, rel=0.01)


@pytest.mark.parametrize(
    "config",
    [
        FP8,
        {"text_config": FP8},
        compressed("float", 8),
        {"quantization_config": {"quant_method": "modelopt", "quant_algo": "FP8"}},
        {
            "quantization_config": {
                "quant_method": "quark",
                "global_quant_config": {"weight": {"dtype": "fp8_e4m3"}},
            }
        },
    ],
)
def test_fp8_needs_a_card_with_fp8(host, serve, folder, config):
    cards = [
        (MI50, "gfx906", 1),
        (RX_7900, "gfx1100", 1),
        (RX_9070, "gfx1201", 0),
        (MI300_PARTITION, "gfx942", 0),
    ]
    for card, target, status in cards:
        assert serve(host(card), target, folder(config)).status == status, target


@pytest.mark.parametrize(
    ("method", "status"), [("gptq", 0), ("AWQ", 0), ("auto-round", 0), ("mxfp4", 1), ("bitsandbytes", 1)]
)
def test_methods_on_an_mi50(host, serve, folder, method, status):
    path = folder({"quantization_config": {"quant_method": method}})
    assert serve(host(MI50), "gfx906", path).status == status
    assert serve(host(MI50), "gfx906", path, "--skip-model-check").status == 0


@pytest.mark.parametrize(
    "words",
    [["-qfp8"], ["--hf-overrides", json.dumps(FP8)], ["--hf-overrides.quantization_config.quant_method=fp8"]],
)
def test_a_typed_quantization(host, serve, words):
    assert serve(host(MI50), "gfx906", "a/b", *words).ids("error") == ["quantization-unsupported"]


@pytest.mark.parametrize(
    ("config", "line", "fits"),
    [
        (QWEN_30B, "", False),
        (QWEN_30B, "-dp 2", False),
        (QWEN_30B, "-tp 2", True),
        (QWEN_30B, "-tp 2 --gpu-memory-utilization 0.5", False),
        (QWEN_30B, "-tp 2 --dtype float32", False),
        (QWEN_30B, "--cpu-offload-gb 40", True),
        (QWEN_30B | compressed("int", 4), "", True),
        ({"text_config": LLAMA_70B}, "-tp 2", False),
    ],
)
def test_weights_that_cannot_fit_are_a_warning(host, serve, folder, config, line, fits):
    plan = serve(host(MI50, MI50), "gfx906", folder(config), *line.split())
    assert plan.status == 0 and plan.ids("warning") == ([] if fits else ["weights-too-large"])


@pytest.mark.parametrize(
    "config", [[], None, {}, {"hidden_size": "x", "quantization_config": [1], "text_config": 3}]
)
def test_an_odd_config_goes_on_and_says_so(host, serve, folder, config):
    plan = serve(host(MI50), "gfx906", folder(config))
    assert plan.status == 0 and plan.ids("info")[0].endswith("-not-checked")


def test_offline_uses_the_cache_or_says_so(host, serve, tmp_path):
    assert "offline" in serve(host(MI50), "gfx906", "made/up").finding("model-not-checked")["message"]
    put(tmp_path / "huggingface/hub/models--made--up/refs/main", "abc")
    put(tmp_path / "huggingface/hub/models--made--up/snapshots/abc/config.json", json.dumps(FP8))
    assert serve(host(MI50), "gfx906", "made/up").ids("error") == ["quantization-unsupported"]


def test_only_config_json_is_asked_of_the_hub(host):
    asked = []

    class MadeUpHub(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append((self.path, self.headers["Authorization"]))
            self.send_response(200 if "fp8" in self.path else 404)
            self.end_headers()
            self.wfile.write(json.dumps(FP8).encode())

    def serve(name):
        words = [
            "serve",
            "--dry-run",
            "--sysroot",
            host(MI50),
            "--targets",
            "gfx906",
            name,
            "--revision",
            "v1",
        ]
        return subprocess.run(
            [sys.executable, "-m", "vllm_gfx", *words], env=env, capture_output=True, text=True
        )

    with HTTPServer(("127.0.0.1", 0), MadeUpHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_OFFLINE": "0"}
        env |= {"HF_TOKEN": "made-up", "no_proxy": "127.0.0.1", "PYTHONPATH": str(ROOT / "src")}
        refused, unknown = serve("made/fp8"), serve("made/unknown")
        hub.shutdown()
    unreachable = serve("made/fp8")
    assert asked[0] == ("/made/fp8/resolve/v1/config.json", "Bearer made-up") and len(asked) == 2
    assert refused.returncode == 1 and "has no fp8" in refused.stdout
    assert unknown.returncode == 0 and "answered 404" in unknown.stdout
    assert unreachable.returncode == 0 and "could not be asked" in unreachable.stdout


def test_the_facts_taken_from_vllm_are_current(monkeypatch):
    monkeypatch.undo()  # Setting the source up needs the real PATH.
    tree = source.patched(["gfx906"])
    methods = re.search(
        r"supported_quantization: .*? = (\[.*?\])", (tree / "vllm/platforms/rocm.py").read_text(), re.S
    )
    assert set(ast.literal_eval(methods[1])) == model.ROCM_METHODS
    assert f'AITER_BRANCH="v{build.EXPECTED_AITER}"' in (tree / "docker/Dockerfile.rocm_base").read_text()
    assert f"Field(default={model.DEFAULT_UTILIZATION}," in (tree / "vllm/config/cache.py").read_text()
