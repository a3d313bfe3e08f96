"""What we read from the files of llama.cpp's own converter, against what it was given."""

import json
import re
import unicodedata

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoTokenizer

from dev.setup import llama_cpp as packages
from dev.whole_model import gguf_models, llama_cpp
from dev.whole_model.gguf_models import EXACT, FILE, FUSED, FUSING, MODELS
from vllm_gfx.engine.gguf.restore import Original
from vllm_gfx.gguf import header, names
from vllm_gfx.gguf.contents import Contents
from vllm_gfx.gguf.tokenizer import Tokenizer
from vllm_gfx.launch import repository
from vllm_gfx_kernels.gguf import blocks
from vllm_gfx_kernels.gguf.stored import Stored

pytestmark = [pytest.mark.slow, pytest.mark.network]
UNUSED = {
    "architectures",
    "dtype",
    "initializer_range",
    "transformers_version",
    "_name_or_path",
    "model_type",
}
UNUSED |= {"bos_token_id", "eos_token_id", "pad_token_id", "llama_cpp_splits", "quantization_config"}
UNUSED |= {"vocab_size_per_layer_input"}


def opened(file, cache):
    """The settings that the launcher writes, and the tensors that they list."""
    config = AutoConfig.from_pretrained(llama_cpp.unpacked(file, cache))
    contents, tensors = Contents.of(config.quantization_config), {}
    for path, listed in contents.files.items():
        data = torch.from_file(path, size=listed.size, dtype=torch.uint8)
        tensors |= {
            name: Stored.at(data, each.start, each.type, each.shape) for name, each in listed.tensors.items()
        }
    return config, contents, tensors


def plain(name):
    """Checkpoints differ in where they put these."""
    return re.sub(r"\b(model|language_model)\.", "", name)


@pytest.mark.parametrize("name", MODELS)
def test_every_tensor_is_restored(name, tmp_path):
    folder = gguf_models.made() / name
    config, contents, tensors = opened(folder / EXACT, tmp_path)
    original = Original(contents, config.get_text_config(), lambda name: tensors[name].values())
    wanted = load_file(folder / "exact/model.safetensors")
    wanted = {plain(key): each for key, each in wanted.items() if not re.search(r"\.experts\.|audio", key)}
    found = {}
    for key in tensors.keys() - {names.FREQUENCIES, names.SECOND_FRAME}:
        if ".experts." not in (known := original.name(key)):
            values = original.values(key)
            found[plain(known)] = values[:, original.columns(key)] if "ssm_out" in key else values
    assert found.keys() == wanted.keys()
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-3, check_dtype=False)


@pytest.mark.parametrize("name", MODELS)
def test_the_settings_are_the_originals(name, tmp_path):
    folder = gguf_models.made() / name
    ours, theirs = opened(folder / FILE, tmp_path)[0], AutoConfig.from_pretrained(folder / "exact")
    assert (ours.sub_configs != {}) == bool(MODELS[name].whole)
    pairs = [(ours.get_text_config(), theirs.get_text_config())]
    for own, other in pairs + ([(ours.vision_config, theirs.vision_config)] if MODELS[name].whole else []):
        own, other = (
            json.loads(each.to_json_string(False), parse_float=lambda x: f"{float(x):.5g}")
            for each in (own, other)
        )
        assert {
            key: (own[key], other[key])
            for key in own.keys() & other.keys() - UNUSED
            if own[key] != other[key]
        } == {}


@pytest.mark.parametrize("name", FUSING)
def test_fused_projections_are_taken_apart(name, tmp_path):
    apart, fused = (opened(gguf_models.made() / name / file, tmp_path)[2] for file in (EXACT, FUSED))
    stored = header.parse(repository.chunks(gguf_models.made() / name / FUSED), 2**40).tensors
    assert "blk.1.attn_qkv.weight" in stored and ("blk.0.attn_qkv_gate.weight" in stored) == (
        name == "qwen3.5"
    )
    assert all(torch.equal(fused[key].data, apart[key].data) for key in apart if "_exps" not in key)


def test_the_files_have_all_the_types_of_our_kernel(tmp_path):
    files = (opened(gguf_models.made() / name / FILE, tmp_path)[2] for name in MODELS)
    assert {each.kind for tensors in files for each in tensors.values()} >= blocks.OURS.keys()


@pytest.mark.parametrize("name", ["qwen2", "qwen35", "gemma-4", "llama-bpe", "llama-spm"])
def test_a_real_vocabulary_gives_the_originals_tokens(name, tmp_path):
    """llama.cpp keeps them with the tokens that each model's own tokenizer gives for some hard texts."""
    file = packages.source() / f"models/ggml-vocab-{name}.gguf"
    words = Tokenizer(header.parse(repository.chunks(file), file.stat().st_size))
    (tmp_path / "tokenizer.json").write_text(json.dumps(words.document()))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(words.tokenizer_config()))
    own = AutoTokenizer.from_pretrained(tmp_path)
    texts = file.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__")
    lines = file.with_suffix(".gguf.out").read_text().splitlines()
    assert len(lines) > 40
    for text, line in zip([texts[0], *(each[1:] for each in texts[1:])], lines, strict=False):
        if unicodedata.is_normalized("NFC", text):  # Qwen's own tokenizer normalises, and llama.cpp does not.
            tokens = own.encode(text, add_special_tokens=False)
            assert (tokens, own.decode(tokens)) == (list(map(int, line.split())), text)
