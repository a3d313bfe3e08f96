"""Ollama's own converter names some things otherwise, and leaves some out. This gives its headers llama.cpp's form."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from vllm_gfx.gguf import names
from vllm_gfx.gguf.header import Header

TOWERS = "v.", "mm.", "a.", "model.vision_tower."
UNUSED_TENSORS = *TOWERS, "mtp."
UNUSED_KEYS = (
    r"(vision|audio|mm)\..*|(image|vision_start|vision_end)_token_id|mrope_sections|rope\.mrope_section"
)
RENAMED = {"ssm_dt": "ssm_dt.bias", "ffn_gate_inp.per_expert_scale": "ffn_down_exps.scale"}
GPT_OSS = {"attn_sinks": "attn_sinks.weight", "ffn_norm.weight": "post_attention_norm.weight"}
GPT_OSS |= names.with_biases({"attn_out": "attn_output"})
GEMMA3_SCALED_LAYERS, LLAMA3_END = (34, 48, 62), 128009
Keys = dict[str, Any]


def llama(own: Keys, words: Keys) -> None:
    is_llama3 = isinstance(tokens := words.get("tokens"), list) and "<|eot_id|>" in tokens[LLAMA3_END:][:1]
    if is_llama3 and words.get("pre") in (None, "default"):
        words["pre"] = "llama-bpe"


def qwen35(own: Keys, words: Keys) -> None:
    if isinstance(heads := own.get("attention.head_count_kv"), tuple) and len(set(heads) - {0}) == 1:
        own["attention.head_count_kv"] = max(heads)
        own["attention.recurrent_layers"] = tuple(not each for each in heads)


def gemma3(own: Keys, words: Keys) -> None:
    """What is missing is as Google publishes it. The 1B's file has a cap on its logits, which the model has not."""
    if "add_space_prefix" in words:  # Only llama.cpp's converter writes it.
        return
    words["add_space_prefix"] = False
    own.setdefault("attention.layer_norm_rms_epsilon", 1e-6)
    own.setdefault("rope.freq_base", own.pop("rope.global.freq_base", 1e6))
    own.setdefault("rope.freq_base_swa", own.pop("rope.local.freq_base", 1e4))
    if own.get("block_count") in GEMMA3_SCALED_LAYERS:
        own.setdefault("rope.scaling.factor", 8.0)
    if own.get("block_count") == 26:
        own.pop("final_logit_softcapping", None)


def gemma4(own: Keys, words: Keys) -> None:
    if words.get("pre") == "gemma4":
        words["model"] = "gemma4"


def gpt_oss(own: Keys, words: Keys) -> None:
    own.setdefault("expert_feed_forward_length", own.get("feed_forward_length"))
    own.setdefault("rope.scaling.type", "yarn")
    words["pre"] = "gpt-4o"


FAMILIES: dict[str, Callable[[Keys, Keys], None]] = {
    **{"llama": llama, "qwen35": qwen35, "qwen35moe": qwen35},
    **{"gemma3": gemma3, "gemma4": gemma4, "gptoss": gpt_oss},
}


def has_tower(header: Header) -> bool:
    return any(name.startswith(TOWERS) for name in header.tensors)


def translated(header: Header) -> Header:
    """One of llama.cpp's stays as it is. So does a gpt-oss whose gates and values alternate, which is then refused."""
    theirs, values = header.architecture, header.values
    is_gpt_oss = theirs == "gptoss"
    if theirs not in FAMILIES or (is_gpt_oss and any("gate_up" in name for name in header.tensors)):
        return header
    architecture, renamed = ("gpt-oss", GPT_OSS) if is_gpt_oss else (theirs, RENAMED)
    tensors = {}
    for name, tensor in header.tensors.items():
        if not name.startswith(UNUSED_TENSORS):
            rest = names.split(name)[1]
            tensors[name.removesuffix(rest) + renamed.get(rest, rest)] = tensor

    prefixes = f"{theirs}.", "tokenizer.ggml."
    own, words = (
        {key.removeprefix(prefix): each for key, each in values.items() if key.startswith(prefix)}
        for prefix in prefixes
    )
    FAMILIES[theirs](own, words)
    if embedding := tensors.get(
        names.EMBEDDING
    ):  # The token for a part of an image may come after its last row.
        lists = (
            key for key in ("tokens", "scores", "token_type") if isinstance(words.get(key), list | tuple)
        )
        words |= {key: words[key][: embedding.shape[0]] for key in lists}
    found = {key: each for key, each in values.items() if not key.startswith(prefixes)}
    found |= {
        f"{architecture}.{key}": each for key, each in own.items() if not re.fullmatch(UNUSED_KEYS, key)
    }
    found |= {f"tokenizer.ggml.{key}": each for key, each in words.items()}
    return replace(header, values=found | {"general.architecture": architecture}, tensors=tensors)
