"""The plan for a GGUF model. tests/gguf_files runs the engine on such files."""

import json
import os
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Kind

from dev.fake_gpu.mock_host import GIB, MI50, put
from tool.launch.test_gguf_alone import SMALL, write
from vllm_gfx import models
from vllm_gfx.gguf import header, names
from vllm_gfx.gguf.contents import Contents
from vllm_gfx.launch import repository
from vllm_gfx.trial.verdict import Verdict

PLUGIN = {"vllm-gguf-plugin": "0.0.5"}
ON_HUB = ["a-F16", "a-Q4_K_M", "a.q5_k_m", "a-UD-Q4_K_XL", "a-mxfp4", "mtp-a-Q6_K", "imatrix"]
ON_HUB += ["Q8_0/a-Q8_0-00001-of-00002", "Q8_0/a-Q8_0-00002-of-00002"]
ON_HUB += ["a-imatrix-IQ4_XS", "a_q4_0-it", "a-BF16-Q2_K", "a-full-size-BF16"]
GEMMA3 = {"architecture": "gemma3", "sizes": {"attention.sliding_window": 8}}
TOWER = {"projection_dim": 64, "image_size": 56, "patch_size": 14, "embedding_length": 8, "block_count": 1}
TOWER |= {"feed_forward_length": 16, "attention.head_count": 1}


def write_mmproj(path, title=None, **changes):
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_name(title or path.name)
    writer.add_clip_projector_type("gemma3")
    writer.add_vision_attention_layernorm_eps(1e-6)
    for key, each in (TOWER | changes).items():
        writer.add_uint32(f"clip.vision.{key}", each)
    writer.add_tensor("v.post_ln.weight", np.zeros(8, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def contents(made):
    return Contents.of(json.loads(Path(made["argv"][2], "config.json").read_text())["quantization_config"])


@pytest.fixture
def asked():
    return []


@pytest.fixture
def plan(host, serve, manifest, answering, asked):
    verdict = Verdict(dtype="float16", tool_parser="hermes", weights_bytes=5 * GIB, support="tuned")
    answering(lambda question: asked.append(question) or verdict)
    manifest(["gfx906", "cpu"], **PLUGIN)
    return lambda *words, target="gfx906": serve(host(MI50), target, *words)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    (tmp_path / "hub/Q8_0").mkdir(parents=True)
    for name in ON_HUB:
        write(tmp_path / f"hub/{name}.gguf")
    known = {"mock/model-GGUF": replace(repository.folder(tmp_path / "hub"), commit="1" * 40)}
    monkeypatch.setattr(repository, "on_hub", lambda name, *_: known[name])


def test_the_families_have_the_librarys_names():
    assert {each.gguf for each in models.table().values()} <= {None, *gguf.MODEL_ARCH_NAMES.values()}


def test_the_table_of_models_has_the_families_that_load():
    checked = (
        each for each in models.table().values() if any("gguf" in keys for keys in each.models.values())
    )
    assert {each.gguf for each in checked} == names.FAMILIES.keys()


@pytest.mark.parametrize(
    ("file", "name"), [("a.gguf",) * 2, ("A.GGUF",) * 2, ("blob",) * 2, ("a-Q4_0.gguf", ":Q4_0")]
)
def test_a_file_gets_the_trials_verdict(plan, asked, tmp_path, file, name):
    write(tmp_path / file)
    made = plan(typed := f"{tmp_path}{name if ':' in name else '/' + name}")
    assert (made.status, made.ids("warning"), made.value("--tool-call-parser")) == (0, [], "hermes")
    expected = {"weights_bytes": 5 * GIB, "family": "Qwen3", "format": "GGUF", "support": "tuned"}
    assert made["fit"].items() >= expected.items()
    assert (made["model"], made.value("--served-model-name"), asked[0].model) == (
        typed,
        typed,
        made["argv"][2],
    )
    assert list(contents(made).files) == [str(tmp_path / file)]


def test_it_is_unpacked_with_no_trial_too(plan, asked, tmp_path):
    assert (
        contents(plan(write(tmp_path / "a.gguf"), "--skip-model-check")).architecture == "qwen3" and not asked
    )


def test_with_no_engine_to_ask_the_files_size_shows_that_it_will_not_fit(host, serve, manifest, tmp_path):
    manifest(["gfx906"], **PLUGIN)
    os.truncate(write(tmp_path / "a.gguf"), 41 * GIB)
    error = serve(host(MI50), "gfx906", tmp_path / "a.gguf").finding("weights-too-large")
    assert "41.0 GiB" in error["message"] and "fewer bits" in error["fix"] and "offload" not in error["fix"]


@pytest.mark.parametrize(
    ("name", "files"),
    [
        (":Q4_K_M", ON_HUB[1:2]),
        (":q4_k_m", ON_HUB[1:2]),
        (":Q5_K_M", ON_HUB[2:3]),
        (":UD-Q4_K_XL", ON_HUB[3:4]),
        (":MXFP4", ON_HUB[4:5]),
        ("/a-F16.gguf", ON_HUB[:1]),
        (":Q8_0", ON_HUB[7:9]),
        (f"/{ON_HUB[8]}.gguf", ON_HUB[7:9]),
        (":IQ4_XS", ON_HUB[9:10]),
        (":Q4_0", ON_HUB[10:11]),
        (":BF16", ON_HUB[12:13]),
    ],
)
def test_a_repositorys_files_are_found(plan, hub, name, files):
    found = contents(plan(f"mock/model-GGUF{name}"))
    assert (found.repository, list(found.files)) == ("mock/model-GGUF", [f"{each}.gguf" for each in files])


@pytest.mark.parametrize(
    ("words", "error", "fix"),
    [
        (["mock/model-GGUF"], "gguf-not-found", "mock/model-GGUF:Q4_K_M or "),
        (["mock/model-GGUF:Q6_K"], "gguf-not-found", "mock/model-GGUF:UD-Q4_K_XL"),
        (["mock/model-GGUF:Q4_K_M", "--tokenizer", "mock/model-GGUF:Q4_K_M"], "gguf-needs-original", "drop"),
        (["mock/model-GGUF:Q4_K_M", "--cpu-offload-gb", "2"], "flag-unsupported", "drop"),
    ],
)
def test_what_would_not_load_from_the_hub(plan, hub, words, error, fix):
    made = plan(*words)
    assert made.ids("error") == [error] and fix in made.finding(error)["fix"]


def test_offline_a_file_that_is_not_in_the_cache_is_not_found(plan):
    assert "offline" in plan("mock/model:Q4_K_M").finding("gguf-not-found")["message"]


@pytest.mark.parametrize(
    ("name", "how", "error"),
    [
        ("a.gguf", {"architecture": "phi3"}, "quantization-unsupported"),
        ("a.gguf", {"tensors": {"blk.0.attn_q.bias": np.zeros(64, np.float32)}}, "quantization-unsupported"),
        ("a.gguf", {"tensors": {"output.weight": np.zeros((2, 64), np.int32)}}, "gguf-unsupported"),
        ("a-00001-of-00002.gguf", {}, "gguf-not-found"),
    ],
)
@pytest.mark.parametrize("flags", [[], ["--skip-model-check"]])
def test_what_would_not_load_from_a_file(plan, tmp_path, name, how, error, flags):
    made = plan(write(tmp_path / name, **how), *flags)
    assert (made.ids("error"), made["fit"]["support"]) == ([error], "refused")


def test_a_header_that_is_cut_anywhere_is_damaged(tmp_path):
    whole = write(tmp_path / "a.gguf").read_bytes()
    assert header.parse(iter([whole]), len(whole)).types == {Kind.F16}
    for size in range(0, 4000, 7):
        with pytest.raises(header.Damaged):
            header.parse(iter([whole[:size]]), size)


@pytest.mark.parametrize("name", ["", "/b.gguf", ":Q8_0"])
def test_a_folders_files_are_offered(plan, tmp_path, name):
    file = write(tmp_path / "a-Q4_K_M.gguf")
    assert plan(f"{tmp_path}{name}").finding("gguf-not-found")["fix"] == f"# serve {file}"


@pytest.mark.parametrize("how", [{"tokenizer": SMALL | {"pre": "new"}}, {"sizes": {"new": 1}}])
def test_the_original_gives_what_the_file_cannot(plan, folder, tmp_path, how):
    original = folder({"model_type": "qwen3", "head_dim": 32}, files={"tokenizer_config.json": {}})
    made = plan(write(tmp_path / "a.gguf", **how), "--tokenizer", original)
    head = json.loads(Path(made["argv"][2], "config.json").read_text())["head_dim"]
    assert (made.status, made.value("--tokenizer"), head) == (0, str(original), 32 if "sizes" in how else 16)


def test_a_card_names_the_original_of_a_file_with_no_tokenizer(plan, asked, folder, tmp_path, monkeypatch):
    (files := tmp_path / "hub").mkdir()
    write(files / "a-Q8_0.gguf", tokenizer=SMALL | {"pre": "new"}, template="")
    known = {"mock/a": replace(repository.folder(files), original="mock/base")}
    known["mock/base"] = repository.folder(
        folder({"model_type": "qwen3"}, files={"tokenizer_config.json": {}})
    )
    monkeypatch.setattr(repository, "on_hub", lambda name, *_: known[name])
    assert plan("mock/a:Q8_0").value("--tokenizer") == "mock/base" and "mock/base" in asked[0].flags


def test_named_settings_replace_the_files(plan, asked, folder, tmp_path):
    made = plan(
        write(tmp_path / "a.gguf"), "--hf-config-path", folder({"model_type": "qwen3", "head_dim": 32})
    )
    assert json.loads(Path(made["argv"][2], "config.json").read_text())["head_dim"] == 32
    last = [
        word for flag, word in zip(made["argv"], made["argv"][1:], strict=False) if flag == "--hf-config-path"
    ][-1]
    assert last == made["argv"][2] and not asked[0].has("--hf-config-path")


@pytest.mark.parametrize(
    ("beside", "used"),
    [
        (["mmproj-F32.gguf", "mmproj-F16.gguf", "a-Q8_0.gguf"], "mmproj-F16.gguf"),
        (["mmproj-b-f16.gguf", "mmproj-a-Q8_0.gguf", "b-Q8_0.gguf"], "mmproj-a-Q8_0.gguf"),
        (["mmproj-F16.gguf", "b-Q8_0.gguf"], None),
    ],
)
def test_only_the_models_own_mmproj_is_used(plan, tmp_path, beside, used):
    for name in beside:
        write_mmproj(tmp_path / name)
    made = plan(file := write(tmp_path / "a-Q4_K_M.gguf", **GEMMA3))
    assert [Path(each).name for each in contents(made).files][1:] == ([used] if used else [])
    assert made.ids("warning") == ([] if used else ["gguf-no-images"])
    assert contents(plan(file, "--language-model-only")).projector is None


def test_an_mmproj_of_other_sizes_is_not_used(plan, tmp_path):
    write_mmproj(tmp_path / "mmproj.gguf", projection_dim=32)
    assert (
        "another model's" in plan(write(tmp_path / "a.gguf", **GEMMA3)).finding("gguf-no-images")["message"]
    )


@pytest.mark.parametrize(("target", "versions"), [("cpu", PLUGIN), ("gfx906", {})])
@pytest.mark.parametrize("name", ["{}/a.GGUF", "{}/blob", "mock/model-GGUF:Q4_K_M", "mock/model/a.gguf"])
def test_it_is_refused_where_there_are_no_kernels(plan, manifest, tmp_path, target, versions, name):
    put(tmp_path / "m/a.GGUF", "")
    put(tmp_path / "m/blob", "GGUF")
    manifest(["gfx906", "cpu"], **versions)
    made = plan(name.format(tmp_path / "m"), target=target)
    error = made.finding("quantization-unsupported")
    assert (made.ids("error"), made["fit"]["support"]) == (["quantization-unsupported"], "refused")
    assert "kernels" in error["message"] and "safetensors" in error["fix"]
