"""A GGUF file with nothing beside it gives its own settings, tokenizer and template."""

import io
import json
import os
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest
import tokenizers

from dev.fake_gpu.mock_host import MI50
from dev.setup import small_models
from vllm_gfx.gguf.header import TYPES
from vllm_gfx.launch import repository
from vllm_gfx.trial.verdict import Verdict

TEXTS = [
    "Hello, world! It's 2027, isn't it? I'LL pay $12345.678",
    "  def f(x):\n\n\treturn x/2  # naïve café\r\n    ",
    "你好，世界 🙂 Привет <|im_start|>user\nHi<|im_end|>\n",  # noqa: RUF001
]
SIZES = {"block_count": 2, "embedding_length": 64, "feed_forward_length": 96, "attention.head_count": 4}
SIZES |= {"attention.layer_norm_rms_epsilon": 1e-5, "context_length": 131072, "rope.freq_base": 5e5}
BYTES = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
SMALL = {"model": "gpt2", "pre": "qwen2", "merges": ["a b"], "eos_token_id": 257}
SMALL |= {"tokens": [*BYTES, "ab", "<|endoftext|>", "<|im_end|>"], "token_type": [1] * 257 + [3, 3]}


def write(
    path, architecture="qwen3", sizes=(), tokenizer=SMALL, tensors=(), template="the fine-tune's", rows=0
):
    writer = gguf.GGUFWriter(path, architecture)
    values = {
        f"{architecture}.{key}": each for key, each in (SIZES | dict(sizes)).items() if each is not None
    }
    values |= {f"tokenizer.ggml.{key}": each for key, each in tokenizer.items()}
    for key, each in (values | {"tokenizer.chat_template": template}).items():
        kind = gguf.GGUFValueType.get_type(each)
        writer.add_key_value(key, each, gguf.GGUFValueType.UINT32 if kind.name == "INT32" else kind)
    embedding = np.zeros((rows or len(tokenizer["tokens"]), 64), np.float16)
    for name, tensor in {"token_embd.weight": embedding, **dict(tensors)}.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture
def plan(host, serve, manifest, answering):
    answering(lambda _: Verdict(dtype="float16", weights_bytes=1))
    manifest(["gfx906"], **{"vllm-gguf-plugin": "0.0.5"})
    return lambda *words: serve(host(MI50), "gfx906", *words)


@pytest.fixture
def unpacked(plan, tmp_path):
    def unpack(*arguments, **named):
        made = plan(write(tmp_path / "a.gguf", *arguments, **named))
        assert made.status == 0, made["findings"]
        return Path(made["argv"][2])

    return unpack


def document(folder, name):
    return json.loads((folder / f"{name}.json").read_bytes())


def test_the_sizes_of_the_types_are_the_librarys():
    assert {kind: gguf.GGML_QUANT_SIZES[kind] for kind in TYPES} == TYPES


def test_the_file_wins_over_a_siblings_settings_beside_it(plan, folder):
    beside = folder({"model_type": "qwen3", "rope_theta": 1e6}, files={"tokenizer_config.json": {}})
    own = Path(plan(write(beside / "a.gguf"))["argv"][2])
    assert document(own, "config")["rope_parameters"]["rope_theta"] == 5e5
    assert document(own, "tokenizer_config")["chat_template"] == "the fine-tune's"
    assert document(own, "generation_config")["eos_token_id"] == [257, 258]


@pytest.mark.parametrize(
    ("config", "sizes", "named"),
    [
        ({"rope_theta": 1e6}, {}, "rope_theta (500000 and 1000000)"),
        ({"rope_parameters": {"rope_theta": 1e6}}, {}, "rope_theta"),
        ({"rms_norm_eps": 1e-6}, {}, "rms_norm_eps"),
        ({}, {"rope.scaling.factor": 4.0}, "factor"),
    ],
)
def test_a_siblings_settings_that_the_user_names_are_refused(plan, folder, tmp_path, config, sizes, named):
    made = plan(
        write(tmp_path / "a.gguf", sizes=sizes), "--hf-config-path", folder({"model_type": "qwen3", **config})
    )
    assert named in made.finding("gguf-needs-original")["message"]


def test_a_file_that_ends_before_its_tensors_is_damaged(plan, tmp_path):
    file = write(tmp_path / "a.gguf")
    os.truncate(file, file.stat().st_size - 1)
    assert "cut short" in plan(file).finding("gguf-damaged")["message"]


@pytest.mark.parametrize(
    ("how", "reason"),
    [
        ({"tokenizer": SMALL | {"pre": "new"}}, "'new'"),
        ({"sizes": {"pooling_type": 3}}, "pooling_type"),
        ({"sizes": {"rope.dimension_count": 8}}, "rope.dimension_count"),
        ({"architecture": "llama", "sizes": {"expert_count": 8}}, "expert_count"),
        ({"tensors": {"rope_freqs.weight": np.full(8, 2, np.float32)}}, "RoPE"),
    ],
)
def test_what_we_cannot_express_is_not_guessed(plan, tmp_path, how, reason):
    assert reason in plan(write(tmp_path / "a.gguf", **how)).finding("gguf-needs-original")["message"]


def test_a_fine_tune_on_the_hub_never_gets_its_bases_tokenizer(plan, folder, tmp_path, monkeypatch):
    (files := tmp_path / "hub").mkdir()
    write(files / "a-Q8_0.gguf"), write(files / "a-Q4_0.gguf", tokenizer=SMALL | {"pre": "new"})
    known = {"mock/tune": replace(repository.folder(files), original="mock/base")}
    monkeypatch.setattr(repository, "on_hub", lambda name, *_: known[name])
    own = Path(plan("mock/tune:Q8_0")["argv"][2])
    assert document(own, "tokenizer_config")["chat_template"] == "the fine-tune's"
    assert plan("mock/tune:Q4_0").ids("error") == ["gguf-needs-original"]
    assert repository.original({"base_model": "mock/base", "base_model_relation": "finetune"}) is None


def test_every_end_that_a_file_lists_ends_an_answer(unpacked):
    own = unpacked(tokenizer=SMALL | {"eos_token_ids": [257, 5, 999]})
    assert document(own, "generation_config")["eos_token_id"] == [257, 5, 258]


def test_an_ordinary_token_that_a_file_pads_with_stays_in_answers(unpacked):
    from transformers import AutoTokenizer

    own = AutoTokenizer.from_pretrained(unpacked(tokenizer=SMALL | {"padding_token_id": BYTES.index("!")}))
    assert own.decode(own.encode("ab!<|endoftext|>"), skip_special_tokens=True) == "ab!"


@pytest.mark.parametrize(
    ("how", "template", "count"),
    [
        ({"add_bos_token": True}, "ab", 1),
        ({"add_bos_token": True}, "{{- bos_token }}ab", 1),
        ({"add_bos_token": True}, "<|im_end|>ab", 1),
        ({"add_bos_token": False}, "ab", 0),
        ({"add_bos_token": False, "model": "gemma4"}, "ab", 1),
    ],
)
def test_a_chat_and_a_text_begin_as_in_llama_cpp(unpacked, how, template, count):
    from transformers import AutoTokenizer

    own = AutoTokenizer.from_pretrained(
        unpacked(tokenizer=SMALL | {"bos_token_id": 258} | how, template=template)
    )
    chat = own.apply_chat_template([{"role": "user", "content": ""}])["input_ids"]
    assert chat == own.encode("ab") == [258] * count + [256]


@pytest.mark.parametrize("factor", [8.0, 32.0])
def test_llama_3s_rope_is_found_from_its_frequencies(unpacked, factor):
    from transformers import AutoConfig, LlamaConfig
    from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

    def frequencies(scaling):
        config = LlamaConfig(
            head_dim=128, rope_theta=5e5, rope_scaling=scaling, max_position_embeddings=131072
        )
        return LlamaRotaryEmbedding(config).inv_freq.numpy()

    bounds = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
    scaled = frequencies({"rope_type": "llama3", "factor": factor, **bounds})
    divisors = {"rope_freqs.weight": frequencies(None) / scaled}
    own = AutoConfig.from_pretrained(unpacked("llama", {"attention.key_length": 128}, tensors=divisors))
    assert np.allclose(LlamaRotaryEmbedding(own).inv_freq, scaled, rtol=1e-5, atol=0)


def test_gemma_3s_settings_are_the_published_ones(unpacked):
    from transformers import AutoConfig

    from vllm_gfx.models import cells

    sizes = {"block_count": 62, "embedding_length": 5376, "attention.head_count": 32, "rope.freq_base": 1e6}
    sizes |= {"attention.key_length": 128, "attention.sliding_window": 1024, "rope.scaling.factor": 8.0}
    own = AutoConfig.from_pretrained(unpacked("gemma3", sizes))
    published = AutoConfig.for_model(**cells.shape("Gemma-3-27B", is_cut=False).config).text_config
    for name in ("query_pre_attn_scalar", "layer_types", "sliding_window", "head_dim"):
        assert getattr(own, name) == getattr(published, name), name
    assert own.rope_parameters == {
        "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
        "full_attention": {"rope_type": "linear", "factor": 8, "rope_theta": 1e6},
    }


@pytest.fixture(scope="module")
def smollm():
    return small_models.download()


@pytest.mark.network
def test_a_byte_level_tokenizer_gives_the_originals_tokens(smollm, unpacked):
    from transformers import AutoTokenizer

    original, stored = AutoTokenizer.from_pretrained(smollm), document(Path(smollm), "tokenizer")
    tokens, special = original.convert_ids_to_tokens(range(len(original))), original.added_tokens_decoder
    pairs = [each if isinstance(each, str) else " ".join(each) for each in stored["model"]["merges"]]
    kinds = [3 if index in special else 1 for index in range(len(tokens))]
    tokenizer = {"model": "gpt2", "pre": "smollm", "tokens": tokens, "token_type": kinds, "merges": pairs}
    own = AutoTokenizer.from_pretrained(
        unpacked("llama", tokenizer=tokenizer, template=original.chat_template)
    )
    for text in TEXTS:
        assert own.encode(text) == original.encode(text) and own.decode(own.encode(text)) == text
    chat = [{"role": "user", "content": TEXTS[0]}]
    assert own.apply_chat_template(chat) == original.apply_chat_template(chat)


@pytest.mark.parametrize(("architecture", "has_prefix"), [("llama", True), ("gemma3", False)])
def test_a_sentencepiece_tokenizer_gives_that_librarys_tokens(unpacked, architecture, has_prefix):
    import sentencepiece
    from transformers import AutoTokenizer

    corpus = Path(__file__).read_text().splitlines()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus),
        model_writer=(stored := io.BytesIO()),
        model_type="bpe",
        vocab_size=900,
        byte_fallback=True,
        add_dummy_prefix=has_prefix,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    original, every = sentencepiece.SentencePieceProcessor(model_proto=stored.getvalue()), list(range(900))
    kinds = [2 if n == 0 else 3 if original.is_control(n) else 6 if original.is_byte(n) else 1 for n in every]
    tokenizer = {"model": "llama", "tokens": original.id_to_piece(every), "scores": original.get_score(every)}
    tokenizer |= {
        "token_type": kinds,
        "bos_token_id": 1,
        "unknown_token_id": 0,
        "add_space_prefix": has_prefix,
    }
    sizes = {"attention.sliding_window": 8} if architecture == "gemma3" else {}
    own = AutoTokenizer.from_pretrained(unpacked(architecture, sizes, tokenizer))
    for text in (*TEXTS, *filter(None, corpus[::5])):
        assert own.encode(text) == [1, *original.encode(text)]
        assert own.decode(own.encode(text), skip_special_tokens=True) == text
