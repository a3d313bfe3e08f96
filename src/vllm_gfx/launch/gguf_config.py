"""A model's config.json, from its GGUF header."""

import math
import re
from collections.abc import Collection, Sequence
from typing import Any, TypeGuard

from vllm_gfx.launch.gguf_header import Header
from vllm_gfx.models.config import Config, Model, section

MODELS = {
    "llama": ("llama", "LlamaForCausalLM"),
    "qwen3": ("qwen3", "Qwen3ForCausalLM"),
    "qwen3moe": ("qwen3_moe", "Qwen3MoeForCausalLM"),
    "gemma3": ("gemma3_text", "Gemma3ForCausalLM"),
}
"""Each architecture's model type and class."""
ESSENTIAL = {
    "block_count": "num_hidden_layers",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "context_length": "max_position_embeddings",
}
NAMES = {
    **ESSENTIAL,
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.sliding_window": "sliding_window",
    "rope.freq_base": "rope_theta",
    "rope.freq_base_swa": "rope_local_base_freq",
    "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
}
HEAD_SIZES = ("attention.value_length", "rope.dimension_count")
SCALING = {f"rope.scaling.{key}" for key in ("type", "factor", "original_context_length")}
FREQUENCIES = "rope_freqs.weight"
TENSORS = re.compile(
    r"(token_embd|output|output_norm|rope_freqs|blk\.\d+\.(attn_(q|k|v|output|norm|q_norm|k_norm)"
    r"|ffn_(norm|gate_inp|(gate|up|down)(_exps)?)|post_(attention|ffw)_norm))\.weight"
)
GEMMA3_27B_LAYERS = 62


class Unknown(Exception):
    """Says what in the file we cannot express as vLLM's settings."""


def is_size(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and 0 < value < 2**40


def own_values(header: Header) -> dict[str, Any]:
    prefix = f"{header.architecture}."
    return {key.removeprefix(prefix): each for key, each in header.values.items() if key.startswith(prefix)}


def stated(header: Header) -> dict[str, Any]:
    """The numbers that the header gives, by their names in config.json."""
    own = own_values(header)
    found = {name: own.get(key) for key, name in NAMES.items()}
    return {name: each for name, each in found.items() if is_size(each)}


def difference(header: Header, model: Model) -> str | None:
    """The first setting that is another model's."""
    if model.family and model.family.gguf not in (None, header.architecture):
        return "the architecture"
    rope = section(model.text, "rope_parameters") or section(model.text, "rope_scaling")
    theirs = {**model.text, **(section(rope, "full_attention") or rope)}
    ours = stated(header)
    ours.pop("max_position_embeddings", None)  # Converters choose their own.
    if isinstance(factor := own_values(header).get("rope.scaling.factor"), float) and factor > 1:
        ours["factor"], theirs["factor"] = factor, theirs.get("factor", 1)
    for name, value in ours.items():
        if is_size(other := theirs.get(name)) and not math.isclose(value, other, rel_tol=1e-4):
            return f"{name} ({value:.10g} and {other:.10g})"
    return None


def llama3_scaling(divisors: Sequence[float], base: float) -> Config:
    """The converter keeps only what each frequency is divided by. Llama 3.1 to 3.3 differ only in the largest."""
    low, high, length, factor = 1.0, 4.0, 8192, max(divisors)
    for index, found in enumerate(divisors):
        turns = length / (2 * math.pi * base ** (index / len(divisors)))
        share = min(max((turns - low) / (high - low), 0), 1)
        if not 1 <= factor < 2**20 or not math.isclose(
            found, 1 / ((1 - share) / factor + share), rel_tol=1e-3
        ):
            raise Unknown("its RoPE frequencies are not Llama 3's")
    bounds = {"low_freq_factor": low, "high_freq_factor": high, "original_max_position_embeddings": length}
    return {"rope_type": "llama3", "factor": factor, **bounds}


def scaling(own: Config, divisors: Sequence[float], base: float) -> Config | None:
    kind, factor = own.get("rope.scaling.type", "linear"), own.get("rope.scaling.factor")
    if kind == "none" or not isinstance(factor, float) or factor <= 1:
        return llama3_scaling(divisors, base) if divisors else None
    length = own.get("rope.scaling.original_context_length")
    if divisors or not (kind == "linear" or (kind == "yarn" and isinstance(length, int))):
        raise Unknown("its kind of RoPE scaling is unknown")
    before = {"original_max_position_embeddings": length} if kind == "yarn" else {}
    return {"rope_type": kind, "factor": factor, **before}


def config(header: Header, tensors: Collection[str], divisors: Sequence[float]) -> dict[str, Any]:
    """`tensors` are the names in all of the model's files, and `divisors` the values of FREQUENCIES."""
    own, found = own_values(header), stated(header)
    if header.architecture not in MODELS or ("num_experts" in found) != (header.architecture == "qwen3moe"):
        raise Unknown("its architecture is unknown")
    if absent := [key for key, name in ESSENTIAL.items() if name not in found]:
        raise Unknown(f"it does not state its {absent[0]}")
    width = found["hidden_size"] // found["num_attention_heads"]
    found = {
        "head_dim": width,
        "num_key_value_heads": found["num_attention_heads"],
        "rope_theta": 1e4,
    } | found
    understood = {
        *NAMES,
        *SCALING,
        "vocab_size",
        *(key for key in HEAD_SIZES if own.get(key) == found["head_dim"]),
    }
    if header.architecture != "gemma3":
        understood.remove("attention.sliding_window")
    if unknown := sorted(own.keys() - understood) + [name for name in tensors if not TENSORS.fullmatch(name)]:
        raise Unknown(f"we do not know its {unknown[0]!r}")
    if header.architecture == "gemma3":
        is_27b = found["num_hidden_layers"] == GEMMA3_27B_LAYERS
        found["query_pre_attn_scalar"] = width if is_27b else found["head_dim"]
    if header.architecture == "qwen3moe":
        found["norm_topk_prob"] = True
    model_type, name = MODELS[header.architecture]
    return found | {
        "model_type": model_type,
        "architectures": [name],
        "torch_dtype": "bfloat16",  # As all of these families are published.
        "tie_word_embeddings": "output.weight" not in tensors,
        "rope_scaling": scaling(own, divisors, found["rope_theta"]),
    }
