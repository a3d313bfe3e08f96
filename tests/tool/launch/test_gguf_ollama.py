"""A file from Ollama's converter gives what llama.cpp's file of the same model gives."""

import json

import numpy as np
import pytest

from tool.launch.test_gguf_alone import SMALL, plan, unpacked, write  # noqa: F401

TOWER = {"v.blk.0.attn_q.weight": "", "mm.mm_soft_emb_norm.weight": ""}
PIECES = {
    "model": "llama",
    "tokens": ["<bos>", "a", "b", "ab"],
    "token_type": [3, 1, 1, 1],
    "scores": [0.0] * 4,
}
EXPERTS = {"expert_count": 4, "expert_used_count": 2}
WIDTH = {"expert_feed_forward_length": 96}
QWEN35 = {"ssm.conv_kernel": 4, "ssm.state_size": 8, "ssm.group_count": 2, "ssm.time_step_rank": 4}
QWEN35 |= {
    "ssm.inner_size": 32,
    "rope.dimension_count": 4,
    "expert_shared_feed_forward_length": 8,
    **EXPERTS,
    **WIDTH,
}
GEMMA3 = {"block_count": 34, "attention.sliding_window": 8}
GEMMA4 = {
    "attention.sliding_window": 8,
    "attention.sliding_window_pattern": [True, False],
    **EXPERTS,
    **WIDTH,
}
GEMMA4 |= {"attention.head_count_kv": 2, "attention.key_length": 16, "attention.key_length_swa": 8}
GPT_OSS = {"attention.sliding_window": 8, "rope.scaling.factor": 32.0, **EXPERTS}
GPT_OSS |= {"rope.scaling.original_context_length": 4096}
LLAMA3 = SMALL | {"tokens": [*SMALL["tokens"], *map("<{}>".format, range(259, 128009)), "<|eot_id|>"]}
LLAMA3["token_type"] = [1] * 128009 + [3]
PAIRS = {
    "qwen35moe": (
        {
            "sizes": QWEN35
            | {
                "attention.head_count_kv": [0, 2],
                "feed_forward_length": 0,
                "rope.dimension_sections": [1, 1, 0],
            }
            | {"ssm.v_head_reordered": True, "rope.mrope_interleaved": True, "mrope_sections": [1, 1, 0]}
            | {"rope.mrope_section": [1, 1, 0], "vision.block_count": 1, "image_token_id": 3},
        },
        {
            "sizes": QWEN35
            | {
                "attention.head_count_kv": 2,
                "full_attention_interval": 2,
                "rope.dimension_sections": [1, 1, 0, 0],
            }
        },
        {"blk.0.ssm_dt": "blk.0.ssm_dt.bias", "mtp.fc.weight": "", **TOWER},
    ),
    "gemma3": (
        {
            "sizes": GEMMA3
            | {"attention.layer_norm_rms_epsilon": None, "rope.freq_base": None, "mm.tokens_per_image": 4},
            "tokenizer": PIECES
            | {"tokens": [*PIECES["tokens"], "<image>"], "token_type": [3, 1, 1, 1, 4], "scores": [0.0] * 5},
            "rows": 4,
        },
        {
            "sizes": GEMMA3
            | {"attention.layer_norm_rms_epsilon": 1e-6, "rope.freq_base": 1e6, "rope.scaling.factor": 8.0},
            "tokenizer": PIECES | {"add_space_prefix": False},
        },
        TOWER,
    ),
    "gemma3 of 1B": (
        {
            "sizes": GEMMA3
            | {"block_count": 26, "rope.freq_base": None, "final_logit_softcapping": 30.0}
            | {"rope.global.freq_base": 5e5, "rope.local.freq_base": 2e4},
            "tokenizer": PIECES,
        },
        {
            "sizes": GEMMA3 | {"block_count": 26, "rope.freq_base_swa": 2e4},
            "tokenizer": PIECES | {"add_space_prefix": False},
        },
        {},
    ),
    "gemma4": (
        {
            "sizes": GEMMA4 | {"audio.block_count": 1},
            "tokenizer": PIECES | {"pre": "gemma4", "merges": ["a b"]},
        },
        {"sizes": GEMMA4, "tokenizer": PIECES | {"model": "gemma4", "merges": ["a b"]}},
        {
            "rope_freqs.weight": "rope_freqs.weight",
            "blk.0.ffn_gate_inp.per_expert_scale": "blk.0.ffn_down_exps.scale",
            "a.blk.0.ln1.weight": "",
        },
    ),
    "gpt-oss": (
        {"architecture": "gptoss", "sizes": GPT_OSS, "tokenizer": SMALL | {"pre": "default"}},
        {"sizes": GPT_OSS | WIDTH | {"rope.scaling.type": "yarn"}, "tokenizer": SMALL | {"pre": "gpt-4o"}},
        {
            "blk.0.attn_sinks": "blk.0.attn_sinks.weight",
            "blk.0.attn_out.bias": "blk.0.attn_output.bias",
            "blk.0.ffn_norm.weight": "blk.0.post_attention_norm.weight",
        },
    ),
    "llama": ({"tokenizer": LLAMA3 | {"pre": "default"}}, {"tokenizer": LLAMA3 | {"pre": "llama-bpe"}}, {}),
}
"""Ollama's settings, llama.cpp's, and what llama.cpp calls each of Ollama's tensors."""


def ones(names):
    return {name: np.ones(8, np.float32) for name in names if name}


@pytest.mark.parametrize("name", PAIRS)
def test_it_gives_the_same_folder(unpacked, name):  # noqa: F811
    def documents(how, tensors):
        folder = unpacked(**{"architecture": name.split()[0], "tensors": ones(tensors)} | how)
        found = {
            each.stem: json.loads(each.read_bytes(), parse_float=np.float32) for each in folder.iterdir()
        }
        [(_, listed)] = found["config"]["quantization_config"].pop("files").values()
        return found, list(listed)

    theirs, usual, tensors = PAIRS[name]
    assert documents(theirs, tensors) == documents(usual, tensors.values())


def test_what_a_blob_does_not_give_is_named(plan, tmp_path):  # noqa: F811
    blob = write(tmp_path / "sha256-1", "gemma3", GEMMA3, tensors=ones(TOWER), template="")
    assert plan(blob).ids("warning") == ["gguf-no-images", "gguf-no-template"]
    assert plan(blob, "--language-model-only", "--chat-template", "{{ 1 }}").ids("warning") == []


def test_experts_whose_gates_and_values_alternate_are_refused(plan, tmp_path):  # noqa: F811
    blob = write(tmp_path / "sha256-1", "gptoss", GPT_OSS, tensors=ones(["blk.0.ffn_gate_up_exps.weight"]))
    assert plan(blob).ids("error") == ["quantization-unsupported"]
