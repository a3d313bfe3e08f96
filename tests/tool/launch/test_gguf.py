"""The plan for a GGUF model. tests/gguf_plugin runs the engine on such files."""

import os

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Kind

from dev.fake_gpu.mock_host import GIB, MI50, put
from vllm_gfx import models
from vllm_gfx.launch import gguf_header, repository
from vllm_gfx.launch.repository import Repository
from vllm_gfx.models import cells
from vllm_gfx.trial.verdict import Verdict

PLUGIN = {"vllm-gguf-plugin": "0.0.5"}
QWEN3 = {"model_type": "qwen3", "num_attention_heads": 32, "num_hidden_layers": 36, "dtype": "bfloat16"}
TOKENIZER = {"tokenizer_config.json": {"chat_template": "{{ tools }} <tool_call>"}}
ON_HUB = {
    "mmproj-F16.gguf": 1,
    "a-F16.gguf": 16,
    "a-Q4_K_M.gguf": 5,
    "a.q5_k_m.gguf": 6,
    "a-UD-Q4_K_XL.gguf": 7,
    "Q8_0/a-Q8_0-00001-of-00002.gguf": 20,
    "Q8_0/a-Q8_0-00002-of-00002.gguf": 21,
}


def write(path, architecture="qwen3", kind=Kind.Q4_K, gib=5, layers=36):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_token_list(["a", "é", ""])
    writer.add_token_scores([0.0, 1.0, 2.0])
    writer.add_block_count(layers)
    writer.add_tensor("output_norm.weight", np.zeros(4, np.float32))
    writer.add_tensor(
        "output.weight", np.zeros((2, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8), raw_dtype=kind
    )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    os.truncate(path, gib * GIB)
    return path


@pytest.fixture
def plan(host, serve, manifest, answering):
    answering(lambda _: Verdict(dtype="float16", tool_parser="hermes", weights_bytes=16 * GIB))
    manifest(["gfx906", "cpu"], **PLUGIN)
    return lambda *words, target="gfx906": serve(host(MI50), target, *words)


@pytest.fixture
def original(folder):
    return folder(QWEN3, files=TOKENIZER)


@pytest.fixture
def hub(monkeypatch, original):
    """Some GGUF repositories have a config.json, and none a tokenizer."""
    sizes = {name: size * GIB for name, size in ON_HUB.items()} | {"config.json": 1000}
    known = {
        "mock/model-GGUF": Repository(sizes, original.joinpath, "mock/model"),
        "mock/cardless": Repository(sizes, original.joinpath),
        "mock/model": repository.folder(original),
    }
    monkeypatch.setattr(repository, "on_hub", lambda name, *_: known[name])


def test_the_header_is_read_as_the_library_writes_it(tmp_path):
    header = gguf_header.read(write(tmp_path / "a.gguf"))
    assert (header.architecture, header.values["qwen3.block_count"]) == ("qwen3", 36)
    assert header.types == {Kind.F32, Kind.Q4_K}


def test_the_families_have_the_librarys_names():
    assert {each.gguf for each in models.table().values()} <= {None, *gguf.MODEL_ARCH_NAMES.values()}


@pytest.mark.parametrize("name", ["a.gguf", "blob"])
@pytest.mark.parametrize("is_beside", [True, False])
def test_a_file_gets_a_whole_plan(plan, original, tmp_path, name, is_beside):
    words = [write(original / name)] if is_beside else [write(tmp_path / name), "--tokenizer", original]
    made = plan(*words)
    assert (made.status, made.ids("warning"), made.value("--tool-call-parser")) == (0, [], "hermes")
    expected = {"weights_bytes": 5 * GIB, "family": "Qwen3", "format": "GGUF", "dtype": "float16"}
    assert made["fit"].items() >= (expected | {"support": "stock"}).items()
    assert made.value("--tokenizer") == (None if is_beside else str(original))


@pytest.mark.parametrize(
    ("name", "gib"),
    [(":Q4_K_M", 5), (":Q5_K_M", 6), (":UD-Q4_K_XL", 7), (":F16", 16), ("/a-Q4_K_M.gguf", 5)],
)
def test_a_repository_gets_its_size_and_its_originals_tokenizer(plan, hub, name, gib):
    made = plan(f"mock/model-GGUF{name}")
    assert (made.status, made["fit"]["weights_bytes"], made["fit"]["family"]) == (0, gib * GIB, "Qwen3")
    assert (made.value("--tokenizer"), made.value("--tool-call-parser")) == ("mock/model", "hermes")


def test_the_parts_of_a_split_model_are_added_up(plan, hub):
    error = plan("mock/model-GGUF:Q8_0").finding("weights-too-large")
    assert "41.0 GiB" in error["message"] and "fewer bits" in error["fix"] and "offload" not in error["fix"]


@pytest.mark.parametrize(
    ("words", "error", "fix"),
    [
        (["mock/model-GGUF"], "gguf-not-found", "mock/model-GGUF:Q4_K_M or "),
        (["mock/model-GGUF:Q6_K"], "gguf-not-found", "mock/model-GGUF:UD-Q4_K_XL"),
        (["mock/model-GGUF:q4_k_m"], "gguf-unsupported", "write Q4_K_M"),
        (["mock/model-GGUF:MXFP4_MOE"], "gguf-unsupported", "Q4_K_M"),
        (["mock/cardless:Q4_K_M"], "gguf-needs-original", "--tokenizer"),
        (
            ["mock/model-GGUF:Q4_K_M", "--tokenizer", "mock/model-GGUF:Q4_K_M"],
            "gguf-needs-original",
            "--tokenizer",
        ),
        (["mock/model-GGUF:Q4_K_M", "--cpu-offload-gb", "2"], "flag-unsupported", "drop"),
    ],
)
def test_what_the_plugin_would_not_load_from_the_hub(plan, hub, words, error, fix):
    made = plan(*words)
    assert made.ids("error") == [error] and fix in made.finding(error)["fix"]


def test_offline_the_tokenizer_has_to_be_named(plan, original):
    assert "--tokenizer" in plan("mock/model:Q4_K_M").finding("gguf-not-found")["fix"]
    assert plan(original / "absent/a.gguf", "--tokenizer", original).ids("error") == ["gguf-not-found"]
    made = plan("mock/model:Q4_K_M", "--tokenizer", original)
    assert (made.status, made["fit"]["family"], made["fit"]["weights_bytes"]) == (0, "Qwen3", None)


@pytest.mark.parametrize(
    ("name", "how", "error"),
    [
        ("a.gguf", {"kind": Kind.MXFP4}, "gguf-unsupported"),
        ("a.gguf", {"layers": 28}, "gguf-needs-original"),
        ("a.gguf", {"architecture": "llama"}, "gguf-needs-original"),
        ("a.gguf", {"gib": 0}, "gguf-damaged"),
        ("a-00001-of-00002.gguf", {}, "gguf-not-found"),
    ],
)
def test_what_the_plugin_would_not_load_from_a_file(plan, original, name, how, error):
    assert plan(write(original / name, **how)).ids("error") == [error]


def test_a_header_that_is_cut_anywhere_is_damaged(tmp_path):
    with write(tmp_path / "a.gguf").open("rb") as file:
        start = file.read(300)
    for size in range(len(start)):
        (tmp_path / "a.gguf").write_bytes(start[:size])
        with pytest.raises(gguf_header.Damaged):
            gguf_header.read(tmp_path / "a.gguf")


@pytest.mark.parametrize("name", ["", "/b.gguf", ":Q4_K_M"])
def test_a_folders_files_are_offered(plan, original, name):
    file = write(original / "a-Q4_K_M.gguf")
    assert plan(f"{original}{name}").finding("gguf-not-found")["fix"] == f"# serve {file}"


def test_a_file_alone_needs_its_original(plan, tmp_path):
    made = plan(write(tmp_path / "a.gguf"))
    assert (made.ids("error"), made["fit"]["family"]) == (["gguf-needs-original"], "Qwen3")


def test_a_family_that_cannot_load_is_refused_by_its_header_or_its_settings(plan, folder, tmp_path):
    settings = folder({"model_type": "qwen3_5"}, files=TOKENIZER)
    for words in ([write(tmp_path / "a.gguf", "qwen35")], ["mock/model:Q4_K_M", "--tokenizer", settings]):
        made = plan(*words)
        assert (made.ids("error"), made["fit"]["support"]) == (["quantization-unsupported"], "refused")
        assert "AWQ" in made.finding("quantization-unsupported")["fix"]


def test_experts_are_shared_whole_between_gpus(host, serve, manifest, folder):
    manifest(["gfx906"], **PLUGIN)
    settings = cells.shape("Qwen3-30B-A3B").config
    words = [
        host(MI50, MI50),
        "gfx906",
        write(folder(settings, files=TOKENIZER) / "a.gguf", "qwen3moe", layers=48),
        "-tp",
        "2",
    ]
    assert serve(*words).ids("error") == ["flag-unsupported"]
    assert serve(*words, "--enable-expert-parallel").status == 0


def test_a_family_that_is_not_in_the_table_is_refused(plan, folder, tmp_path):
    for place in (folder({"model_type": "phi3"}, files=TOKENIZER), tmp_path):
        assert plan(write(place / "a.gguf", "phi3")).ids("error") == ["quantization-unsupported"]


@pytest.mark.parametrize(("target", "versions"), [("cpu", PLUGIN), ("gfx906", {})])
@pytest.mark.parametrize(
    "name", ["{}/a.GGUF", "{}/blob", "{}", "mock/model-GGUF:Q4_K_M", "mock/model/a.gguf"]
)
def test_it_is_refused_where_there_is_no_plugin(plan, manifest, tmp_path, target, versions, name):
    put(tmp_path / "m/a.GGUF", "")
    put(tmp_path / "m/blob", "GGUF")
    manifest(["gfx906", "cpu"], **versions)
    made = plan(name.format(tmp_path / "m"), target=target)
    error = made.finding("quantization-unsupported")
    assert (made.ids("error"), made["fit"]["support"]) == (["quantization-unsupported"], "refused")
    assert "vllm-gguf-plugin" in error["message"] and "safetensors" in error["fix"]
