"""The launcher against a mock Hub on loopback. Each start is a process: the library reads its variables once."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from dev.fake_gpu.mock_host import GIB, MI50, put
from dev.setup.workspace import ROOT
from tool.launch.test_gguf_alone import write as write_gguf
from vllm_gfx.gguf.contents import Contents

OLD, NEW = "0" * 40, "1" * 40
CONFIG = json.dumps({"model_type": "qwen3"}).encode()
HEADER = json.dumps({"w": {"dtype": "F32", "shape": [20 * GIB]}}).encode()
TRIAL = {"_VLLM_GFX_TRIAL": shlex.join([sys.executable, str(Path(__file__).with_name("mock_trial.py"))])}
OTHERS = {"own.py": 9, "results.json": 2**24, "../outside.json": 9, "pytorch_model.bin": GIB}
SIZES = {"config.json": len(CONFIG), **OTHERS, "model.safetensors": 40 * GIB, "up-Q4_K_M.gguf": 11 * GIB}


class MockHub(BaseHTTPRequestHandler):
    def do_GET(self):
        if "/mock/" in self.path:
            self.server.asked.append((self.path, self.headers["Authorization"]))
        is_mirror = "mirrored" in self.path
        if "/tree/" in self.path:
            body = [{"type": "file", "path": name, "size": size, "oid": NEW} for name, size in SIZES.items()]
        else:
            files = [{"rfilename": name, "size": None if is_mirror else size} for name, size in SIZES.items()]
            body = {"id": "mock/model", "sha": NEW, "siblings": files}
        content = json.dumps(body).encode() if self.path.startswith("/api/") else CONFIG
        if self.path.endswith(".safetensors"):
            content = len(HEADER).to_bytes(8, "little") + HEADER + bytes(2**20)
        if self.path.endswith(".gguf"):
            content = self.server.gguf
        time.sleep(self.server.delay if "/api/" in self.path else 0)
        is_limited = self.server.limited and self.server.limited in self.path
        self.send_response(404 if "unknown" in self.path else 429 if is_limited else 200)
        self.send_header("X-Repo-Commit", NEW)
        self.send_header("ETag", hashlib.sha1(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_HEAD = do_GET


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHub) as server:
        server.asked, server.limited, server.delay = [], None, 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def plan(host, hub):
    def make(*words, **env):
        ours = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HUB_OFFLINE": "",
            "HF_TOKEN": "mock",
        }
        ours |= {"no_proxy": "127.0.0.1", "PYTHONPATH": str(ROOT / "src"), **TRIAL}
        command = [sys.executable, "-m", "vllm_gfx", "serve", "--dry-run", "--json", "--targets", "gfx906"]
        done = subprocess.run(
            [*command, "--sysroot", host(MI50), *words], env=os.environ | ours | env, capture_output=True
        )
        assert all(line.startswith(b"trial  ") for line in done.stderr.splitlines())
        return json.loads(done.stdout)

    return make


@pytest.fixture
def cached(tmp_path):
    """An older commit of mock/model, with another family and smaller weights."""
    folder = tmp_path / "huggingface/hub/models--mock--model"
    put(folder / f"snapshots/{OLD}/config.json", json.dumps({"model_type": "llama"}))
    put(folder / f"snapshots/{OLD}/model.safetensors", "x" * 999)
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text(OLD)


@pytest.mark.parametrize("name", ["mock/model", "mock/mirrored"])
def test_too_large_a_model_is_refused_before_its_download(plan, hub, name, tmp_path):
    made = plan(name, "--revision", "v1")
    assert made["fit"]["weights_bytes"] == 40 * GIB and made["findings"][0]["id"] == "weights-too-large"
    paths, tokens = zip(*hub.asked, strict=True)
    assert "/revision/v1" in paths[0] and not list(tmp_path.rglob("*.safetensors"))
    assert set(tokens) == {"Bearer mock"}


@pytest.mark.parametrize(("words", "token"), [([], None), (["--hf-token", "typed"], "Bearer typed")])
def test_the_token_is_sent_only_where_the_library_would(plan, hub, words, token):
    plan("mock/model", *words, HF_HUB_DISABLE_IMPLICIT_TOKEN="1")
    assert {sent for _, sent in hub.asked} == {token}


def test_the_cache_counts_only_offline(plan, hub, cached):
    assert plan("mock/model")["fit"]["family"] == "Qwen3"
    hub.asked.clear()
    fit = plan("mock/model", TRANSFORMERS_OFFLINE="1")["fit"]
    assert (fit["family"], hub.asked) == ("Llama 3", [])


def test_a_hub_that_cannot_tell_does_not_stop_the_start(plan, hub, cached):
    assert "answered 404" in plan("mock/unknown")["findings"][0]["message"]
    hub.shutdown()
    hub.server_close()
    assert "could not be asked" in plan("mock/other")["findings"][0]["message"]
    assert plan("mock/model")["fit"]["family"] == "Llama 3"


def said(made):
    return " ".join(each["message"] for each in made["findings"])


def test_a_trial_gets_only_the_small_files_and_code_only_where_it_is_trusted(plan):
    assert "Not checked: config.json model.safetensors." in said(plan("mock/model"))
    assert "model.safetensors own.py." in said(plan("mock/model", "--trust-remote-code"))


def test_a_slow_or_absent_hub_changes_nothing(plan, hub):
    hub.delay = 3.2
    first = plan("mock/model", "--cpu-offload-gb=20")
    assert "hermes" in first["argv"] and first["fit"]["weights_bytes"] == 40 * GIB
    hub.limited, hub.delay = "/", 0
    assert plan("mock/model", "--cpu-offload-gb=20", MOCK_CRASH="1") == first


def test_a_trial_that_breaks_is_not_the_models_fault_and_is_not_kept(plan):
    made = plan("mock/model", MOCK_CRASH="1")
    assert (
        "hermes" in made["argv"]
        and "building the model and all after it" in said(made)
        and "it broke" in said(made)
    )
    assert all(each["severity"] == "info" for each in made["findings"])
    assert plan("mock/model")["findings"][0]["id"] == "weights-too-large"


def test_offline_with_no_cache_says_so(host, serve):
    assert "offline" in serve(host(MI50), "gfx906", "mock/model").finding("model-not-checked")["message"]


def test_a_gguf_file_is_judged_by_its_header_and_downloaded_by_the_engine(plan, hub, tmp_path):
    hub.gguf = write_gguf(tmp_path / "a.gguf").read_bytes()
    made = plan("mock/model:q4_k_m")
    contents = Contents.of(
        json.loads(Path(made["argv"][2], "config.json").read_text())["quantization_config"]
    )
    assert (made["fit"]["family"], made["fit"]["format"]) == ("Qwen3", "GGUF")
    assert (contents.repository, contents.commit, list(contents.files)) == (
        "mock/model",
        NEW,
        ["up-Q4_K_M.gguf"],
    )
    assert not list(tmp_path.glob("huggingface/**/*.gguf"))


def test_a_cached_model_starts_while_the_hub_answers_429(plan, hub, cached, tmp_path):
    assert plan("mock/model", "--skip-model-check")["argv"][2] == "mock/model"
    hub.limited = "/"
    made = plan("mock/model")
    assert made["argv"][2] == str(tmp_path / f"huggingface/hub/models--mock--model/snapshots/{OLD}")
    assert made["model"] == "mock/model" and "answered 429" in made["findings"][-1]["message"]
