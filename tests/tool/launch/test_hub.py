"""The launcher against a mock Hub on loopback. Each start is a process: the library reads its variables once."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from dev.fake_gpu.made_up_host import GIB, MI50, put
from dev.setup.workspace import ROOT

OLD, NEW = "0" * 40, "1" * 40
CONFIG = json.dumps({"model_type": "qwen3"}).encode()
SIZES = {"config.json": len(CONFIG), "model.safetensors": 40 * GIB, "up-Q4_K_M.gguf": 11 * GIB}


class MockHub(BaseHTTPRequestHandler):
    def do_GET(self):
        if "/made/" in self.path:
            self.server.asked.append((self.path, self.headers["Authorization"]))
        is_mirror = "mirrored" in self.path
        if "/tree/" in self.path:
            body = [{"type": "file", "path": name, "size": size, "oid": NEW} for name, size in SIZES.items()]
        else:
            files = [{"rfilename": name, "size": None if is_mirror else size} for name, size in SIZES.items()]
            body = {"id": "made/up", "sha": NEW, "siblings": files, "cardData": {"base_model": ["made/base"]}}
        content = json.dumps(body).encode() if self.path.startswith("/api/") else CONFIG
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
        server.asked, server.limited = [], None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def plan(host, hub):
    def make(*words, **env):
        ours = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HUB_OFFLINE": "",
            "HF_TOKEN": "made-up",
        }
        ours |= {"no_proxy": "127.0.0.1", "PYTHONPATH": str(ROOT / "src")}
        command = [sys.executable, "-m", "vllm_gfx", "serve", "--dry-run", "--json", "--targets", "gfx906"]
        done = subprocess.run(
            [*command, "--sysroot", host(MI50), *words], env=os.environ | ours | env, capture_output=True
        )
        assert done.stderr == b""
        return json.loads(done.stdout)

    return make


@pytest.fixture
def cached(tmp_path):
    """An older commit of made/up, with another family and smaller weights."""
    folder = tmp_path / "huggingface/hub/models--made--up"
    put(folder / f"snapshots/{OLD}/config.json", json.dumps({"model_type": "llama"}))
    put(folder / f"snapshots/{OLD}/model.safetensors", "x" * 999)
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text(OLD)


@pytest.mark.parametrize("name", ["made/up", "made/mirrored"])
def test_too_large_a_model_is_refused_before_its_download(plan, hub, name):
    made = plan(name, "--revision", "v1")
    assert made["fit"]["weights_bytes"] == 40 * GIB and made["findings"][0]["id"] == "weights-too-large"
    paths, tokens = zip(*hub.asked, strict=True)
    assert "/revision/v1" in paths[0] and not any("safetensors" in path for path in paths)
    assert set(tokens) == {"Bearer made-up"}


@pytest.mark.parametrize(("words", "token"), [([], None), (["--hf-token", "typed"], "Bearer typed")])
def test_the_token_is_sent_only_where_the_library_would(plan, hub, words, token):
    plan("made/up", *words, HF_HUB_DISABLE_IMPLICIT_TOKEN="1")
    assert {sent for _, sent in hub.asked} == {token}


def test_the_cache_counts_only_offline(plan, hub, cached):
    assert plan("made/up")["fit"]["family"] == "Qwen3"
    hub.asked.clear()
    fit = plan("made/up", TRANSFORMERS_OFFLINE="1")["fit"]
    assert (fit["family"], fit["weights_bytes"], hub.asked) == ("Llama 3", 1000, [])


def test_a_hub_that_cannot_tell_does_not_stop_the_start(plan, hub, cached):
    assert "answered 404" in plan("made/unknown")["findings"][0]["message"]
    hub.shutdown()
    hub.server_close()
    assert "could not be asked" in plan("made/other")["findings"][0]["message"]
    assert plan("made/up")["fit"]["family"] == "Llama 3"


def test_offline_with_no_cache_says_so(host, serve):
    assert "offline" in serve(host(MI50), "gfx906", "made/up").finding("model-not-checked")["message"]


def test_a_gguf_repositorys_card_names_the_tokenizer(plan):
    made = plan("made/up:Q4_K_M")
    assert (made["fit"]["weights_bytes"], made["fit"]["family"]) == (11 * GIB, "Qwen3")
    assert made["argv"][made["argv"].index("--tokenizer") + 1] == "made/base"


def test_a_cached_model_starts_while_the_hub_answers_429(plan, hub, cached, tmp_path):
    assert plan("made/up", "--skip-model-check")["argv"][2] == "made/up"
    hub.limited = "/"
    made = plan("made/up")
    assert made["argv"][2] == str(tmp_path / f"huggingface/hub/models--made--up/snapshots/{OLD}")
    assert made["model"] == "made/up" and "answered 429" in made["findings"][-1]["message"]
