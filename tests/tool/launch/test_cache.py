"""Starts from huggingface_hub's cache, and what interrupted downloads leave in it."""

import json
import os
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub.utils import WeakFileLock

from dev.fake_gpu.mock_host import MI50
from tool.launch.test_gguf_alone import write as write_gguf
from vllm_gfx.gguf.contents import Contents
from vllm_gfx.launch import download, repository, request

OLDER, OLD, NEW = "0" * 40, "1" * 40, "2" * 40
SHARDS = [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)]
INDEX = {"model.safetensors.index.json": {"weight_map": dict(enumerate(SHARDS))}}
SMALL = {"config.json": {"model_type": "llama"}, "tokenizer.json": {}, "tokenizer_config.json": {}}
WHOLE = SMALL | INDEX | dict.fromkeys(SHARDS, "x" * 999)


def without(*names):
    return {name: content for name, content in WHOLE.items() if name not in names}


@pytest.fixture
def snapshot(tmp_path):
    def write(commit, files, ref=None, name="mock/model", root=tmp_path / "huggingface/hub"):
        folder = root / f"models--{name.replace('/', '--')}"
        for each in (path := folder / "snapshots" / commit, folder / "refs", folder / "trees"):
            each.mkdir(parents=True, exist_ok=True)
        for file, content in files.items():
            (path / file).write_text(content if isinstance(content, str) else json.dumps(content))
        (folder / f"trees/{commit}.json").write_text(json.dumps({"files": dict.fromkeys(WHOLE)}))
        os.utime(path, (int(commit[0]), int(commit[0])))
        if ref:
            (folder / "refs" / ref).write_text(commit)
        return str(path)

    return write


@pytest.fixture
def started(serve, host):
    """What vLLM is asked for."""
    return lambda *words: request.parse(serve(host(MI50), "gfx906", *words)["argv"][2:], {})


@pytest.mark.parametrize("missing", [SHARDS[1:], SHARDS, [*INDEX, SHARDS[0]], ["tokenizer.json"], WHOLE])
def test_an_interrupted_download_gives_way_to_the_newest_whole_snapshot(snapshot, started, missing):
    _, whole = snapshot(OLDER, WHOLE), snapshot(OLD, WHOLE)
    snapshot(NEW, without(*missing), "main")
    asked = started("mock/model")
    assert (asked.model, asked.text("--served-model-name")) == (whole, "mock/model")


def test_another_branch_or_commit_never_stands_in(snapshot, started):
    other = snapshot(OLD, WHOLE, "four-bits")
    snapshot(NEW, without(SHARDS[0]), "main")
    assert started("mock/model").model == started("mock/model", "--revision", NEW).model == "mock/model"
    assert started("mock/model", "--revision", "four-bits").model == other


def test_the_model_is_replaced_wherever_it_was_named(snapshot, started, tmp_path):
    whole = snapshot(OLD, WHOLE, "main", root=tmp_path / "disk")
    (config := tmp_path / "a.yaml").write_text("model: mock/model\nserved-model-name: mine")
    for words in (["--config", config], ["--model=mock/model", "--served-model-name", "mine"]):
        asked = started(*words, "--download-dir", tmp_path / "disk")
        assert (asked.model, asked.text("--served-model-name")) == (whole, "mine")


@pytest.mark.parametrize(
    "draft",
    [
        ["--speculative-config", '{"model": "mock/draft", "num_speculative_tokens": 2}'],
        ["--speculative-config.model", "mock/draft", "--speculative-config.num_speculative_tokens", "2"],
    ],
)
def test_the_tokenizer_and_the_draft_come_from_the_cache_too(snapshot, started, draft):
    snapshot(OLD, WHOLE, "main")
    tokenizer, small = snapshot(OLD, SMALL, "main", "mock/words"), snapshot(OLD, WHOLE, "main", "mock/draft")
    asked = started("mock/model", "--tokenizer", "mock/words", *draft)
    assert asked.text("--tokenizer") == tokenizer
    assert asked.mapping("--speculative-config") == {"model": small, "num_speculative_tokens": 2}


def test_a_gguf_file_is_found_in_the_snapshot_that_has_it(snapshot, started, manifest):
    manifest(["gfx906"], **{"vllm-gguf-plugin": "0.0.1"})
    file = write_gguf(f"{snapshot(OLD, {})}/a-Q4_K_M.gguf")
    snapshot(NEW, {"a-Q8_0.gguf": "x"}, "main")
    asked = started("mock/model:Q4_K_M")
    contents = Contents.of(json.loads(Path(asked.model, "config.json").read_text())["quantization_config"])
    assert (contents.commit, list(contents.files)) == (OLD, [os.path.basename(file)])
    assert asked.text("--served-model-name") == "mock/model:Q4_K_M"


def test_a_start_removes_the_partial_files_that_no_download_is_writing(tmp_path):
    root = tmp_path / "huggingface/hub"
    for folder in (blobs := root / "models--a--b/blobs", locks := root / ".locks/models--a--b"):
        folder.mkdir(parents=True)
    kept = ["busy.0123abcd.incomplete", "finished", "resumable.incomplete"]
    for name in (*kept, "killed.0123abcd.incomplete", "unlocked.0123abcd.incomplete"):
        (blobs / name).touch()
    (locks / "killed.lock").touch()
    with WeakFileLock(locks / "busy.lock"):
        download.prepare(request.parse(["a/b"], {}), None)
    assert sorted(os.listdir(blobs)) == kept


@pytest.mark.parametrize(
    ("words", "fetched"), [([], []), (["--nnodes", "2"], [SHARDS]), (["-dp", "2"], [SHARDS])]
)
def test_processes_that_wait_for_each_other_get_their_weights_first(monkeypatch, folder, words, fetched):
    calls, files = [], repository.folder(folder({}, files=WHOLE | {"pytorch_model.bin": "x"}))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda _, **rest: calls.append(rest))
    download.prepare(request.parse(["mock/model", *words], {}), lambda *_: files)
    assert [call["allow_patterns"] for call in calls] == fetched
