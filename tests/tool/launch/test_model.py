"""Which models and formats a card is refused. The table's own cells are in tests/models."""

import ast
import json
import re

import pytest

from dev.fake_gpu.made_up_host import MI50, MI300_PARTITION, RX_7900, RX_9070, STRIX_HALO, Card
from dev.setup import source
from vllm_gfx.launch import memory, model
from vllm_gfx.models import cells, formats
from vllm_gfx.models.cells import Cell

MI210 = Card(90010, 64)
FP8 = {"quantization_config": {"quant_method": "fp8"}}
AWQ = {"quantization_config": {"quant_method": "awq", "bits": 4}}
BLOCK_FP8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
SIZES = {"num_attention_heads": 32, "num_hidden_layers": 30}


def compressed(kind, bits, strategy="channel", **rest):
    groups = {"group_0": {"weights": {"type": kind, "num_bits": bits, "strategy": strategy}, **rest}}
    return {"quantization_config": {"quant_method": "compressed-tensors", "config_groups": groups}}


@pytest.fixture(autouse=True)
def table(monkeypatch):
    """Puts made-up cells in place of the table's."""

    def fill(*rows, limits=None):
        made_up = {row[:3]: Cell(*row, evidence={"vllm": "0"}, limits=limits or {}) for row in rows}
        monkeypatch.setattr(cells, "cell", lambda *place: made_up.get(place) or Cell(*place))

    fill()
    return fill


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
def test_fp8_is_refused_nowhere_since_the_chip_or_our_kernels_have_it(host, serve, folder, config):
    assert formats.quantization(config).is_fp8
    cards = {"gfx90a": MI210, "gfx906": MI50, "gfx1201": RX_9070, "gfx942": MI300_PARTITION}
    for target, card in cards.items():
        assert serve(host(card), target, folder(config)).status == 0, target


def test_only_a_form_of_fp8_that_the_table_lacks_is_in_doubt(host, serve, folder):
    block, by_tensor = (serve(host(RX_7900), "gfx1100", folder(config)) for config in (BLOCK_FP8, FP8))
    assert (block.ids("warning"), by_tensor.ids("warning")) == ([], ["quantization-unsupported"])
    assert block["fit"]["support"] == by_tensor["fit"]["support"] == "unknown"


def test_an_older_modelopts_file_counts_only_where_the_config_is_silent(host, serve, folder):
    older = {"hf_quant_config.json": {"quantization": {"quant_algo": "FP8"}}}
    assert "no fp8" in serve(host(MI210), "gfx90a", folder({}, 1, older))["findings"][0]["message"]
    assert serve(host(MI210), "gfx90a", folder(AWQ, 1, older)).ids("warning") == []


def test_support_is_that_of_the_cell(host, serve, folder, table):
    table(
        ("gfx906", "Gemma-4-31B", "awq", "tuned"),
        ("gfx906", "Gemma-4-26B-A4B", "awq", "refused", "a made-up reason"),
        ("gfx906", "Gemma-4-26B-A4B", "w4a16", "slow", "it spills"),
    )
    dense, sparse = ({"model_type": "gemma4", "text_config": SIZES | {"num_experts": n}} for n in (None, 128))
    tuned, refused, slow, unknown = (
        serve(host(MI50), "gfx906", folder(config, 1))
        for config in (dense | AWQ, sparse | AWQ, sparse | compressed("int", 4), dense)
    )
    assert (tuned["fit"]["support"], tuned["fit"]["checked_with"]) == ("tuned", "Gemma-4-31B")
    error = refused.finding("quantization-unsupported")
    assert (
        refused.status == 1 and "a made-up reason" in error["message"] and "formats: W4A16;" in error["fix"]
    )
    assert slow.status == 0 and "it spills" in slow.finding("model-slow")["message"]
    assert (unknown["fit"]["support"], unknown["fit"]["checked_with"]) == ("unknown", None)


def test_a_cell_that_needs_aiter_refuses_only_a_build_without_it(host, serve, folder, table, manifest):
    table(("gfx942", "Qwen3-8B", "awq", "refused", "its indexer requires AITER"))
    root, checkpoint = host(MI300_PARTITION), folder({**cells.shape("Qwen3-8B").config, **AWQ}, 1)
    manifest(["gfx942"])
    assert "--aiter" in serve(root, "gfx942", checkpoint).finding("quantization-unsupported")["fix"]
    manifest(["gfx942"], name="other.json", aiter="0.1.31")
    assert serve(root, "gfx942", checkpoint).status == 0


def test_a_flag_with_which_the_cell_does_not_start(host, serve, folder, table):
    table(("gfx906", "Qwen3-8B", "awq", "tuned"), limits={cells.TENSOR_PARALLEL: "a made-up reason"})
    root, same = host(MI50, MI50), {**cells.shape("Qwen3-8B").config, **AWQ}
    assert serve(root, "gfx906", folder(same, 1), "-pp=2").status == 0
    assert serve(root, "gfx906", folder(same, 1), "-tp=2").ids("error") == ["flag-unsupported"]
    other = folder(same | {"hidden_size": 1024}, 1)
    assert serve(root, "gfx906", other, "-tp=2").ids("warning") == ["flag-unsupported"]


@pytest.mark.parametrize(
    ("method", "status"), [("gptq", 0), ("AWQ", 0), ("auto-round", 0), ("mxfp4", 0), ("bitsandbytes", 1)]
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
    assert serve(host(MI210), "gfx90a", "a/b", *words).ids("warning") == ["quantization-unsupported"]


@pytest.mark.parametrize(
    ("card", "target", "config", "words", "dtype"),
    [
        (MI50, "gfx906", {"model_type": "qwen3", "torch_dtype": "bfloat16"}, [], "float16"),
        (MI50, "gfx906", {"model_type": "gemma4", "text_config": {"dtype": "bfloat16"}}, [], "bfloat16"),
        (MI50, "gfx906", {"model_type": "gemma4", "dtype": "bfloat16"}, ["--dtype", "half"], "float16"),
        (MI50, "gfx906", {}, [], None),
        (MI50, "gfx906", {"model_type": "gemma3", "dtype": "float16"}, [], "bfloat16"),
        (RX_7900, "gfx1100", {"model_type": "qwen3", "dtype": "bfloat16"}, [], "bfloat16"),
        (RX_7900, "gfx1100", {"architectures": ["BertModel"], "dtype": "float32"}, [], "float16"),
    ],
)
def test_the_dtype(host, serve, folder, card, target, config, words, dtype):
    assert serve(host(card), target, folder(config), *words)["fit"]["dtype"] == dtype


ODD = {"hidden_size": "x", "quantization_config": [1], "text_config": 3, "dtype": [], "architectures": 1}


@pytest.mark.parametrize("config", [[], None, {}, ODD, {"model_type": {}, "layer_types": 1}])
def test_an_odd_config_goes_on_and_says_so(host, serve, folder, config):
    plan = serve(host(STRIX_HALO), "gfx1151", folder(config), "--max-model-len", "8k")
    assert plan.status == 0 and any(name.endswith("-not-checked") for name in plan.ids("info"))


def test_the_facts_taken_from_vllm_are_current(monkeypatch):
    monkeypatch.undo()  # Setting the source up needs the real PATH.
    tree = source.patched(["gfx906"])
    methods = re.search(
        r"supported_quantization: .*? = (\[.*?\])", (tree / "vllm/platforms/rocm.py").read_text(), re.S
    )
    assert set(ast.literal_eval(methods[1])) == formats.ROCM_METHODS
    unstable = re.search(
        r"_FLOAT16_NOT_SUPPORTED_MODELS = (\{.*?\})", (tree / "vllm/config/model.py").read_text(), re.S
    )
    assert set(ast.literal_eval(unstable[1])) == set(model.NEVER_IN_FLOAT16)
    share = re.search(r"DEFAULT_GPU_MEMORY_UTILIZATION.* = (.*)", (tree / "vllm/config/cache.py").read_text())
    assert float(share[1]) == memory.DEFAULT_SHARE
