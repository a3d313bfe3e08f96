"""GGUF files through the whole engine, against what transformers reads from them."""

import importlib
import json
import multiprocessing
import shutil
from contextlib import nullcontext
from dataclasses import asdict
from functools import partial

import gguf
import pytest
import torch
import torch.distributed
import transformers

from dev.fake_gpu import interpreted, rocm_platform
from dev.setup import gguf_plugin
from dev.setup.workspace import run
from dev.whole_model import checkpoints, comparison, gguf_files
from vllm_gfx.launch import gguf_folder, gguf_header, repository
from vllm_gfx.trial.fake_gpu import ranks

# The kernels round activations to 8 bits, which the reference does not.
TOLERANCE, UNROUNDED = 0.15, 0.02


def tiny(name, folder):
    return checkpoints.save_tiny(name, folder)


def mistral(mix, folder):
    file, expected = tiny(f"llama,{mix}", folder)
    settings = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(settings | {"model_type": "mistral"}))
    return file, expected


def gemma3(folder):
    """As the larger ones are published: the settings have a vision tower, which is in a file of its own."""
    file, expected = tiny("gemma3,Q4_0,bf16", folder)
    transformers.Gemma3Config(text_config=expected.config.to_dict(), dtype="bfloat16").save_pretrained(folder)
    shutil.copy(file, folder / "mmproj-F16.gguf")
    return file, expected


def short_rows(folder):
    expected = checkpoints.reference(
        checkpoints.save_random(
            checkpoints.TINY["llama"] | {"hidden_size": 192, "tie_word_embeddings": False}, folder
        )
    )
    return gguf_files.convert(expected, folder, "Q4_K_M", gguf_files.random_blocks), expected


def split(folder):
    file, expected = tiny("dense,F16", folder)
    writer = gguf.GGUFWriter(file, "qwen3", split_max_tensors=10)
    for tensor in gguf.GGUFReader(file).tensors:
        writer.add_tensor(tensor.name, tensor.data)
    gguf_files.finish(writer)
    return min(folder.glob("*-of-*.gguf")), expected


def alone(kind, folder):
    """Beside the file there is only what the launcher has made of its header."""
    settings = checkpoints.TINY[kind] | {"rope_theta": 300.0, "rms_norm_eps": 1e-2}
    if kind == "gemma3":  # A file cannot state these, so they are as in the published models.
        settings |= {"layer_types": None, "query_pre_attn_scalar": settings["head_dim"]}
    expected = checkpoints.reference(checkpoints.save_random(settings, folder / "plain"))
    plain, config = gguf_files.convert(expected, folder / "plain", "F16"), expected.config
    writer = gguf.GGUFWriter(folder / "a.gguf", gguf_files.architecture(config))
    adders = {
        "num_hidden_layers": writer.add_block_count,
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "num_attention_heads": writer.add_head_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "head_dim": writer.add_key_length,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        "max_position_embeddings": writer.add_context_length,
        "sliding_window": writer.add_sliding_window,
        "num_experts": writer.add_expert_count,
        "num_experts_per_tok": writer.add_expert_used_count,
        "moe_intermediate_size": writer.add_expert_feed_forward_length,
    }
    for name, add in adders.items():
        if value := getattr(config, name, None):
            add(value)
    writer.add_rope_freq_base(settings["rope_theta"])
    writer.add_tokenizer_model("llama")
    writer.add_token_list([chr(0x100 + n) for n in range(config.vocab_size)])
    writer.add_token_scores([0.0] * config.vocab_size)
    writer.add_token_types([1] * config.vocab_size)
    for tensor in gguf.GGUFReader(plain).tensors:
        writer.add_tensor(tensor.name, tensor.data)
    gguf_files.finish(writer)
    headers = {"a.gguf": gguf_header.read(folder / "a.gguf")}
    made = gguf_folder.write(headers, repository.folder(folder), {"XDG_CACHE_HOME": str(folder)})
    return (folder / "a.gguf").rename(made / "a.gguf"), expected


class Pair(ranks.Group):
    """Two processes, which exchange tensors through Gloo."""

    def all_reduce(self, tensor):
        torch.distributed.all_reduce(total := tensor.clone())
        return total

    def all_gather(self, tensor, dim=-1):
        torch.distributed.all_gather(parts := [tensor.clone(), tensor.clone()], tensor.contiguous())
        return torch.cat(parts, dim)


def as_one_of_two(rank, folder):
    def join(*_):
        torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
        Pair.rank_in_group = rank
        ranks.share(Pair(2))

    ranks.join = join
    return {"tensor_parallel_size": 2, "distributed_executor_backend": "uni"}


CASES = {
    "llama F16": (partial(tiny, "llama,F16"), {}),
    "llama Q4_K_M": (partial(tiny, "llama,Q4_K_M"), {}),
    "mistral Q8_0": (partial(mistral, "Q8_0"), {}),
    "mistral F16": (partial(mistral, "F16"), {}),
    "gemma3 Q4_0": (gemma3, {}),
    "short rows": (short_rows, {}),
    "half a tile": (partial(tiny, "llama,Q3_K"), {}),
    "split F16": (split, {}),
    **{
        f"{kind} F16 alone": (partial(alone, kind), {})
        for kind in ("llama", "dense", "only-experts", "gemma3")
    },
    "experts F16": (partial(tiny, "only-experts,F16"), {}),
    "experts Q4_K_M": (partial(tiny, "only-experts,Q4_K_M"), {"tokens": 65}),
    "two GPUs": (partial(tiny, "dense,Q4_K_M"), {"ranks": 2}),
    "experts on two GPUs": (
        partial(tiny, "only-experts,Q4_K_M"),
        {"ranks": 2, "enable_expert_parallel": True},
    ),
}
NEEDED = {
    "0-start": ("llama Q4_K_M", "uninitialized parameter"),
    "1-llama-rotary": ("llama F16", None),
    "2-several-gpus": ("two GPUs", None),
    "3-whole-tiles": ("short rows", "OutOfBounds"),
    "4-split-files": ("split F16", None),
    "5-gemma3-text": ("gemma3 Q4_0", "Error"),
    "6-plain-layers": ("mistral F16", "embed_tokens"),
    "7-qwen3-experts": ("experts F16", "Failed to map"),
}
"""A case that shows each patch, and its error without it, if it does not just answer wrongly."""
BUILT_ON = {"2-several-gpus": ["3-whole-tiles"]}
"""The patches that have to be taken out first."""


def outcome(make, target, folder, tokens=9, ranks=1, **options):
    for name in rocm_platform.SHARED_IMPORTS:
        importlib.import_module(name)

    def child():
        (file, expected), tally = make(folder), interpreted.Tally()
        prompt = torch.randint(checkpoints.VOCABULARY, [tokens]).tolist()

        def answer(rank):
            layout = as_one_of_two(rank, folder) if ranks > 1 else {}
            with interpreted.start(file, target, tokens + 2, tally, **layout, **options) as llm:
                tally.clear()
                return interpreted.answer(llm, prompt, 2, 20)

        if ranks > 1:
            multiprocessing.get_context("fork").Process(target=answer, args=[1], daemon=True).start()
        return asdict(comparison.compare(expected, [answer(0)])) | {"launches": tally.launches}

    return rocm_platform.forked(child)


def matches(name, target, folder):
    make, options = CASES[name]
    found = outcome(make, target, folder, **options)
    print(f"{name} as {target}: median error {found['median']:.1e} and worst {found['worst']:.1e}")
    assert found["compared"] >= 20 and ("mul_mat_vec_q" in found["launches"]) == ("F16" not in name)
    unrounded = UNROUNDED * (4 if "gemma3" in name else 1)  # It runs in bfloat16.
    return found["worst"] < (unrounded if "F16" in name else TOLERANCE)


def test_the_plugin_loads_a_file_into_this_vllm(tmp_path):
    """16 bits need none of its kernels, which are slow to compile."""
    assert matches("llama F16", "gfx906", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", list(CASES)[1:])
def test_a_tiny_model_matches_transformers(name, target, tmp_path):
    assert matches(name, target, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("tensor", ["blk.1.attn_k.weight", "blk.0.ffn_down.weight", "output_norm.weight"])
def test_a_file_that_lacks_a_tensor_does_not_start(tensor, tmp_path):
    def lacking(folder):
        file, expected = tiny("dense,Q8_0", folder)
        writer = gguf.GGUFWriter(folder / "lacking.gguf", "qwen3")
        for each in gguf.GGUFReader(file).tensors:
            if each.name != tensor:
                writer.add_tensor(each.name, each.data, raw_dtype=each.tensor_type)
        gguf_files.finish(writer)
        return folder / "lacking.gguf", expected

    with pytest.raises(rocm_platform.ChildFailed, match="not initialized from checkpoint"):
        outcome(lacking, "gfx906", tmp_path)


@pytest.mark.slow
def test_a_block_is_not_cut_between_gpus(tmp_path):
    with pytest.raises(
        rocm_platform.ChildFailed, match="has 128 values, and GGUF's Q6_K has them in blocks of 256"
    ):
        outcome(partial(tiny, "only-experts,Q4_K_M"), "gfx906", tmp_path, ranks=2)


@pytest.mark.slow
@pytest.mark.parametrize("patch", NEEDED)
def test_a_patch_is_needed(patch, monkeypatch, tmp_path):
    shutil.copytree(gguf_plugin.python(), tmp_path / "plugin")
    for each in (*BUILT_ON.get(patch, ()), patch):
        undo = ["patch", "-p1", "--reverse", "--force", "-i", gguf_plugin.FOLDER / f"{each}.patch"]
        run(*undo, cwd=tmp_path / "plugin")
    monkeypatch.setattr(gguf_plugin, "python", lambda: tmp_path / "plugin")
    name, error = NEEDED[patch]
    with pytest.raises(rocm_platform.ChildFailed, match=error) if error else nullcontext():
        assert not matches(name, "gfx906", tmp_path)
