"""Plans and `vllm-gfx try` with the real engine on the fake GPU, for checkpoints that no table has."""

import json
import re
import subprocess
import sys
import tempfile
from dataclasses import replace

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Kind

from dev.fake_gpu.mock_host import GIB, MI50, MI300_PARTITION, RX_9070
from dev.models import checkpoints
from dev.setup.workspace import ROOT, run
from tool.launch import mock_tokenizer
from tool.launch.test_gguf_alone import write as write_gguf
from vllm_gfx.launch import repository

pytestmark = pytest.mark.usefixtures("engine")
SIZES = {"hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 2, "vocab_size": 1024}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 128}
QWEN = {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", "dtype": "bfloat16", **SIZES, **HEADS}
MOE = QWEN | {"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe"}
MOE |= {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 1024}
LAYER = {
    **{
        f"self_attn.{name}_proj": [rows, 512] for name, rows in zip("qkvo", (512, 256, 256, 512), strict=True)
    },
    **{"mlp.gate_proj": [1024, 512], "mlp.up_proj": [1024, 512], "mlp.down_proj": [512, 1024]},
    **{"self_attn.q_norm": [128], "self_attn.k_norm": [128]},
    **{"input_layernorm": [512], "post_attention_layernorm": [512]},
}
TENSORS = {f"model.layers.{n}.{name}.weight": shape for n in range(2) for name, shape in LAYER.items()}
TENSORS |= {
    "model.embed_tokens.weight": [1024, 512],
    "lm_head.weight": [1024, 512],
    "model.norm.weight": [512],
}
VALUES = sum(shape[0] * shape[-1] if len(shape) == 2 else shape[0] for shape in TENSORS.values())
MTP = ["--speculative-config", '{"method": "mtp", "num_speculative_tokens": 2}']
FP4 = {"num_bits": 4, "type": "float", "symmetric": True, "strategy": "tensor_group", "group_size": 16}


def with_headers(path, tensors=TENSORS):
    """In float32, and with no data at all."""
    header = json.dumps({name: {"dtype": "F32", "shape": shape} for name, shape in tensors.items()}).encode()
    (path / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    return path


@pytest.fixture
def attempt(run):
    return lambda *words, target="gfx906": run("try", "--json", "--target", target, *words)


def test_float32_files_count_as_they_land_and_the_verdict_is_kept(host, serve, folder, engine):
    path, root = (
        with_headers(
            folder(QWEN, files=mock_tokenizer.files("{% for m in messages %}{{ m.content }}{% endfor %}"))
        ),
        host(MI50),
    )
    first = serve(root, "gfx906", path, "--port=1234")
    assert first["findings"] == [] and first.value("--tool-call-parser") == "hermes"
    assert first["fit"]["weights_bytes"] == pytest.approx(
        2 * VALUES + 2 * 128 * 32768, rel=0.01
    )  # With RoPE's table.
    expected = {
        "support": "tuned",
        "dtype": "float16",
        "context": 32768,
        "kernels": {"wvSplitK_dot": "linear layers"},
    }
    assert first["fit"].items() >= expected.items()
    # 2 layers, keys and values, 2 heads of 128, 2 bytes.
    second = serve(root, "gfx906", path, "--api-key=other", "--kv-cache-memory-bytes", str(10_000 * 2048))
    assert second["fit"]["context"] == pytest.approx(10_000, rel=0.01) and len(engine) == 1


def test_a_gguf_file_is_built_from_its_header(attempt, tmp_path):
    """Its tensors are in 16 bits, but for the output layer on our kernel and one layer on the plugin's."""
    shapes = {"attn_q": (64, 64), "attn_k": (64, 64), "attn_v": (64, 64), "attn_output": (64, 64)}
    shapes |= {"ffn_gate": (256, 64), "ffn_up": (256, 64), "attn_norm": 64, "ffn_norm": 64}
    tensors = {f"blk.0.{name}.weight": np.zeros(shape, np.float16) for name, shape in shapes.items()}
    tensors["output_norm.weight"] = np.zeros(64, np.float32)
    tensors["blk.0.ffn_down.weight"] = np.zeros((64, 110), np.uint8), Kind.Q3_K
    tensors["output.weight"] = np.zeros((259, 68), np.uint8), Kind.Q8_0
    sizes = {"block_count": 1, "attention.head_count": 1, "context_length": 4096, "feed_forward_length": 256}
    found = attempt(
        write_gguf(tmp_path / "a.gguf", "llama", sizes, tensors=tensors, template="{{ messages }}")
    )
    assert (found["ok"], found["dtype"], found["context"]) == (True, "float16", 4096), found["reason"]
    assert {"GfxGgufLinearMethod", "GgufLinearMethod"} < found["kernels"].keys()


def test_a_config_alone_gets_a_verdict_and_what_was_not_checked(attempt, folder):
    rounded = {"quant_method": "auto-round", "bits": 4, "group_size": 128, "sym": True}
    found = attempt(folder(QWEN | {"quantization_config": rounded}), "-tp=2", "--kv-cache-dtype=fp8")
    assert (found.status, found["ok"], found["reason"], found["support"]) == (0, True, None, "tuned")
    assert "GfxIntegerLinearKernel" in found["kernels"] and found["tool_parser"] is None
    said = " ".join(each["message"] for each in found["findings"])
    assert "no tokenizer" in said and "names and shapes of the weights" in said


def test_each_stage_of_a_pipeline_has_the_layers_that_vllm_gives_it(attempt, folder):
    """Of 3 layers the first stage gets 2. Both stages hold a tied embedding."""
    config = QWEN | {"num_hidden_layers": 3, "vocab_size": 32768, "tie_word_embeddings": True}
    layer_bytes, embedding_bytes, rope_bytes = VALUES - 2 * 1024 * 512, 2 * 32768 * 512, 2 * 128 * 32768
    found = attempt(folder(config), "-pp=2", "--kv-cache-memory-bytes", str(10_000 * 2048))
    assert found["weights_bytes"] == pytest.approx(
        3 * layer_bytes + 2 * (embedding_bytes + rope_bytes), rel=0.01
    )
    assert found["context"] == pytest.approx(10_000, rel=0.01)


@pytest.mark.parametrize(
    ("config", "words", "reason", "fix"),
    [
        (QWEN | {"architectures": ["NewForCausalLM"], "model_type": "new"}, [], "`new`", "vllm-gfx models"),
        (QWEN | {"quantization_config": {"quant_method": "mock"}}, [], "quantization method: mock", "AWQ"),
        (QWEN | {"hidden_size": "512"}, [], "hidden_size", "config.json"),
        (QWEN, ["-tp=3"], "divisible", "fewer GPUs"),
        (QWEN, ["--dtype=half-ish"], "--dtype", "correct the flag"),
        (QWEN, ["--max-model-len=1M"], "max_model_len", "--max-model-len"),
    ],
)
def test_a_refusal_has_vllms_reason_and_a_cure(attempt, folder, config, words, reason, fix):
    found = attempt(folder(config), *words)
    assert (found.status, found["ok"], found["support"]) == (1, False, "refused")
    assert reason in found["reason"] and fix in found["fix"]


def test_a_config_that_vllm_cannot_read_has_its_fault_named(attempt, folder):
    marked, with_comma = (
        folder({}, files={"config.json": text}) for text in (f"\ufeff{json.dumps(QWEN)}", '{\n"a": 1,}')
    )
    assert (found := attempt(marked))["support"] == "refused" and "byte-order mark" in found["fix"]
    assert "not valid JSON at line 2" in attempt(with_comma)["reason"]
    assert "only the name a/b." in attempt("https://huggingface.co/a/b/tree/main")["reason"]


def test_a_sentence_transformers_model_on_the_hub_is_not_refused(attempt, folder, monkeypatch):
    modules = [{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]
    files = {"modules.json": json.dumps(modules), "1_Pooling/config.json": {"pooling_mode_lasttoken": True}}
    on_hub = replace(repository.folder(folder(QWEN, files=files)), commit="0", header=lambda _: b"")
    monkeypatch.setattr(repository, "on_hub", lambda *_: on_hub)
    assert attempt("mock/embedder")["support"] in ("tuned", "stock")


def test_with_no_room_for_a_trial_the_start_goes_on(host, serve, folder, tmp_path, monkeypatch):
    root, model = host(MI50), folder(QWEN)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    assert "could not be run" in serve(root, "gfx906", model).finding("model-not-checked")["message"]


def test_a_tensor_that_the_model_has_no_place_for_is_refused(attempt, folder):
    found = attempt(with_headers(folder(QWEN), TENSORS | {"model.fc.weight": [4, 4]}))
    assert not found["ok"] and "fc" in found["reason"]


def test_the_first_expert_stands_for_the_others_only_where_they_are_all_there(attempt, folder):
    tensors = {
        name.replace("mlp.", f"mlp.experts.{n}."): shape for name, shape in TENSORS.items() for n in range(4)
    }
    tensors |= {f"model.layers.{n}.mlp.gate.weight": [4, 512] for n in range(2)}
    whole = attempt(with_headers(folder(MOE), tensors))
    assert whole["support"] == "tuned" and "names and shapes" not in whole.text
    del tensors["model.layers.1.mlp.experts.2.up_proj.weight"]
    assert "of expert 2" in attempt(with_headers(folder(MOE), tensors))["reason"]


def test_lora_on_experts_is_checked(attempt, folder):
    assert attempt(folder(MOE), "--enable-lora")["support"] == "stock"


def test_an_adapter_of_too_high_a_rank_is_refused(attempt, folder):
    settings = {"r": 64, "lora_alpha": 1, "target_modules": ["q_proj"]}
    adapter = folder({}, files={"adapter_config.json": settings})
    assert (
        "--max-lora-rank" in attempt(folder(QWEN), "--enable-lora", "--lora-modules", f"a={adapter}")["fix"]
    )


def test_a_repositorys_code_runs_only_when_it_is_trusted(attempt, folder, tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')\nraise ZeroDivisionError"
    path = folder({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, files={"own.py": code})
    assert "--trust-remote-code" in attempt(path)["fix"] and not (tmp_path / "ran").exists()
    trusted = attempt(path, "--trust-remote-code")
    assert (tmp_path / "ran").exists()
    # An error that is no check of vLLM's may be the trial's own fault.
    assert trusted["support"] == "unknown" and "ZeroDivisionError" in trusted["reason"]


@pytest.mark.slow
def test_a_file_that_a_folder_lacks_is_not_the_models_fault(attempt, folder):
    """vLLM runs this architecture through transformers, and so needs a processor even to read the settings."""
    config = {"architectures": ["Step3p7FlashForCausalLM"], "model_type": "step3p7"}
    found = attempt(folder(config))
    assert found["support"] == "unknown" and "needs this model's preprocessor_config.json" in found["reason"]
    processor = {"image_processor_type": "Step3p7ImageProcessor", "processor_class": "Step3p7Processor"}
    found = attempt(folder(config, files={"preprocessor_config.json": processor}))
    assert found["support"] == "unknown" and "tokenizer" in found["reason"]


@pytest.mark.slow
def test_a_model_that_starts_whole_and_not_in_stages_is_refused(attempt, folder):
    """vLLM wants a layer of experts in each stage."""
    config = checkpoints.config("Nemotron-3-Nano-30B-A3B", "16-bit")
    assert attempt(folder(config))["ok"] and "fewer stages" in attempt(folder(config), "-pp=3")["fix"]


def test_a_draft_that_needs_bfloat16_leaves_the_model_its_type(host, serve, folder):
    flash = {"block_size": 8, "dflash_config": {"mask_token_id": 5, "target_layer_ids": [0, 1]}}
    draft = folder(QWEN | flash | {"architectures": ["DFlashDraftModel"]})
    speculation = json.dumps({"method": "dflash", "model": str(draft), "num_speculative_tokens": 7})
    made = serve(host(MI50), "gfx906", folder(QWEN), "--speculative-config", speculation)
    assert (made.status, made["fit"]["dtype"], made["fit"]["support"]) == (0, "float16", "tuned")


def test_what_is_emulated_is_slow(host, serve, folder):
    quantization = checkpoints.compressed("nvfp4-pack-quantized", FP4, {**FP4, "dynamic": "local"})
    made = serve(host(MI300_PARTITION), "gfx942", folder(QWEN | {"quantization_config": quantization}))
    assert (made.status, made["fit"]["support"]) == (0, "slow") and "nvfp4" in made["fit"]["format"]
    assert "EmulationNvFp4LinearKernel" in made.finding("model-slow")["message"]


@pytest.mark.slow
def test_nvfp4_runs_on_our_kernel_on_rdna4(host, serve, folder):
    quantization = checkpoints.compressed("nvfp4-pack-quantized", FP4, {**FP4, "dynamic": "local"})
    made = serve(host(RX_9070), "gfx1201", folder(QWEN | {"quantization_config": quantization}))
    assert made["fit"]["support"] == "tuned" and "GfxNvfp4LinearKernel" in made["fit"]["kernels"]


@pytest.mark.slow
def test_nvfp4_with_16_bit_activations_gets_a_verdict(host, serve, folder):
    layers = {
        f"model.layers.0.mlp.{name}_proj": {"quant_algo": "W4A16_NVFP4", "group_size": 16}
        for name in ("gate", "up")
    }
    mixed = {"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": layers}
    made = serve(host(RX_9070), "gfx1201", folder(QWEN | {"quantization_config": mixed}))
    assert made["fit"]["support"] == "tuned" and "FP8" not in made["fit"]["format"]


@pytest.mark.slow
def test_llama_4s_chunked_attention_gets_our_tiles(attempt, folder):
    llama = {
        "architectures": ["Llama4ForCausalLM"],
        "model_type": "llama4_text",
        "intermediate_size_mlp": 1024,
    }
    assert attempt(folder(QWEN | llama), target="gfx1201")["support"] == "stock"


@pytest.mark.slow
def test_quarks_dense_mxfp4_runs_on_our_kernel(host, serve, folder):
    fp4 = {"dtype": "fp4", "qscheme": "per_group", "group_size": 32, "scale_format": "e8m0"}
    schemes = {"weight": fp4 | {"is_dynamic": False}, "input_tensors": fp4 | {"is_dynamic": True}}
    export = {"kv_cache_group": [], "pack_method": "reorder"}
    quark = {"quant_method": "quark", "global_quant_config": schemes, "export": export, "exclude": []}
    quark |= {"layer_quant_config": {}, "layer_type_quant_config": {}}
    made = serve(host(RX_9070), "gfx1201", folder(QWEN | {"quantization_config": quark}))
    assert made.status == 0 and "GfxMxfp4LinearKernel" in made["fit"]["kernels"]


@pytest.mark.slow
def test_an_mtp_head_that_was_left_in_16_bits_is_refused(host, serve, tmp_path, session_environment):
    write = """
import sys
from pathlib import Path
from dev.fake_gpu import checkout
checkout.provide("gfx906")
from dev.models import checkpoints, weights
settings = checkpoints.config("Qwen3.5-27B", "w4a16")
ignored = settings["quantization_config"]["ignore"]
ignored.remove("re:.*mtp.*")
checkpoints.write(Path(sys.argv[1]), settings)
weights.write(Path(sys.argv[1]), settings, has_head=True)
"""
    (tmp_path / "model").mkdir()
    run(sys.executable, "-c", write, tmp_path / "model", env=session_environment)
    error = serve(host(MI50), "gfx906", tmp_path / "model", *MTP).finding("flag-unsupported")
    assert "MTP head" in error["message"] and "fc.weight" in error["message"] and "drop" in error["fix"]
    assert serve(host(MI50), "gfx906", tmp_path / "model").status == 0


@pytest.mark.slow
def test_a_table_that_stays_in_main_memory_does_not_count_against_the_cards(host, serve, folder):
    config = checkpoints.config("Qwen3.8-Flash-Next", "w4a16", is_cut=False)
    config["quantization_config"]["config_groups"]["group_0"]["weights"]["group_size"] = (
        32  # A share has 160 columns.
    )
    made = serve(host(*[MI50] * 4, memory_gib=256), "gfx906", folder(config), "-tp=4")
    assert made.ids("error") == [] and 60 * GIB < made["fit"]["weights_bytes"] < 80 * GIB


@pytest.mark.slow
def test_the_script_needs_no_build_and_shows_its_progress(folder, session_environment):
    env = session_environment | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run([ROOT / "scripts/try", folder(QWEN)], env=env, capture_output=True, text=True)
    assert done.returncode == 0 and re.search(r"kernel tuned.*starts on gfx906", done.stdout, re.S)
    assert "trial  building the model" in done.stderr
