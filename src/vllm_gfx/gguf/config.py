"""A language model's config.json, from its GGUF header."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeGuard

from vllm_gfx.gguf import names
from vllm_gfx.gguf.header import Header, Tensor, Unknown
from vllm_gfx.models.config import Config, Model, section

NAMES = {
    "embedding_length": "hidden_size",
    "attention.head_count": "num_attention_heads",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
}
DELTA_NET = {
    "ssm.conv_kernel": "linear_conv_kernel_dim",
    "ssm.state_size": "linear_key_head_dim",
    "ssm.group_count": "linear_num_key_heads",
    "ssm.time_step_rank": "linear_num_value_heads",
}
EXPERTS = {"expert_count": "num_experts", "expert_feed_forward_length": "moe_intermediate_size"}
NEUTRAL = dict.fromkeys(
    ("expert_count", "expert_used_count", "expert_shared_feed_forward_length", "pooling_type"), 0
)
NEUTRAL |= dict.fromkeys(
    ("attention.causal", "norm_top_k_prob", "rope.mrope_interleaved", "ssm.v_head_reordered"), 1
)
"""Some files state these. With such a value they change nothing."""
GEMMA3_27B_LAYERS, MOST_LAYERS = 62, 1024
Settings = dict[str, Any]


def is_size(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and 0 < value < 2**40


class Values:
    """The header's values under one prefix. It notes which have been read, since any other may matter."""

    def __init__(self, header: Header, prefix: str) -> None:
        self.own = {
            key.removeprefix(prefix): each for key, each in header.values.items() if key.startswith(prefix)
        }
        self.unread = set(self.own)

    def get(self, key: str, default: Any = None) -> Any:
        self.unread.discard(key)
        return self.own.get(key, default)

    def size(self, key: str, default: float | None = None) -> Any:
        if not is_size(found := self.get(key, default)):
            raise Unknown(f"it does not state its {key}")
        return found

    def count(self, key: str) -> int:
        """It may be zero."""
        return int(self.size(key)) if self.get(key) else 0

    def sizes(self, keys: Mapping[str, str]) -> Settings:
        return {name: self.size(key) for key, name in keys.items()}

    def by_layer(self, key: str, layers: int, default: object = None) -> list[Any]:
        found = self.get(key, default)
        values = list(found[:layers]) if isinstance(found, tuple) else [found] * layers
        if len(values) < layers or not all(isinstance(each, int) for each in values):
            raise Unknown(f"it does not state its {key}")
        return values

    def expect(self, key: str, value: object) -> None:
        if self.get(key, value) != value:
            raise Unknown(f"we do not know its {key!r}")


def layer_count(header: Header) -> tuple[int, int]:
    """The model's layers, and its MTP head's."""
    own = Values(header, f"{header.architecture}.")
    blocks, drafts = int(own.size("block_count")), own.count("nextn_predict_layers")
    if not drafts < blocks <= MOST_LAYERS:
        raise Unknown("we do not know its 'block_count'")
    return blocks - drafts, drafts


def difference(header: Header, model: Model) -> str | None:
    """The first setting that is another model's."""
    if model.family and model.family.gguf != header.architecture:
        return "the architecture"
    own = Values(header, f"{header.architecture}.")
    rope = section(model.text, "rope_parameters") or section(model.text, "rope_scaling")
    theirs = {**model.text, **(section(rope, "full_attention") or rope)}
    ours = {name: own.get(key) for key, name in (NAMES | EXPERTS | {"rope.freq_base": "rope_theta"}).items()}
    ours["num_hidden_layers"] = layer_count(header)[0]
    if isinstance(factor := own.get("rope.scaling.factor"), float) and factor > 1:
        ours["factor"], theirs["factor"] = factor, theirs.get("factor", 1)
    for name, value in ours.items():
        other = theirs.get(name)
        if is_size(value) and is_size(other) and not math.isclose(value, other, rel_tol=1e-4):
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


def rope(own: Values, divisors: Sequence[float]) -> Settings:
    kind, factor = own.get("rope.scaling.type", "linear"), own.get("rope.scaling.factor")
    base, length = own.size("rope.freq_base", 1e4), own.get("rope.scaling.original_context_length")
    found = {"rope_type": "default", "rope_theta": base}
    if kind == "none" or not isinstance(factor, float) or factor <= 1:
        return found | dict(llama3_scaling(divisors, base) if divisors else {})
    if divisors or not (kind == "linear" or (kind == "yarn" and isinstance(length, int))):
        raise Unknown("its kind of RoPE scaling is unknown")
    if kind == "yarn":
        found["original_max_position_embeddings"] = length
        found["beta_fast"] = own.size("rope.scaling.yarn_beta_fast", 32.0)
        found["beta_slow"] = own.size("rope.scaling.yarn_beta_slow", 1.0)
        found["truncate"] = bool(own.get("rope.scaling.yarn_truncate", True))
    return found | {"rope_type": kind, "factor": factor}


def uniform(own: Values, found: Settings, divisors: Sequence[float]) -> Settings:
    """For a model whose layers of attention are all alike."""
    head = own.size("attention.key_length", found["hidden_size"] // found["num_attention_heads"])
    own.expect("attention.value_length", head)
    heads = own.size("attention.head_count_kv", found["num_attention_heads"])
    width = own.count("feed_forward_length") or own.size("expert_feed_forward_length")
    sizes = {"head_dim": head, "num_key_value_heads": heads, "intermediate_size": width}
    return sizes | {"rope_parameters": rope(own, divisors)}


def qwen3_moe(own: Values, found: Settings) -> Settings:
    chosen = own.size("expert_used_count")
    return own.sizes(EXPERTS) | {"num_experts_per_tok": chosen, "norm_topk_prob": True}


def qwen35(own: Values, found: Settings) -> Settings:
    layers, period = found["num_hidden_layers"], own.size("full_attention_interval", 4)
    regular = tuple((n + 1) % period > 0 for n in range(layers))
    kinds = own.by_layer("attention.recurrent_layers", layers, regular)
    rotary = {
        "partial_rotary_factor": own.size("rope.dimension_count") / found["head_dim"],
        "mrope_section": own.by_layer("rope.dimension_sections", 3),
        "mrope_interleaved": True,
    }
    return own.sizes(DELTA_NET) | {
        "linear_value_head_dim": own.size("ssm.inner_size") // own.size("ssm.time_step_rank"),
        "layer_types": ["linear_attention" if each else "full_attention" for each in kinds],
        "rope_parameters": found["rope_parameters"] | rotary,
        "mtp_num_hidden_layers": own.count("nextn_predict_layers"),
        "mamba_ssm_dtype": "float32",
    }


def qwen35_moe(own: Values, found: Settings) -> Settings:
    shared = {"shared_expert_intermediate_size": own.size("expert_shared_feed_forward_length")}
    return qwen35(own, found) | qwen3_moe(own, found) | shared


def gemma(own: Values, full: Config) -> Settings:
    local = {"rope_type": "default", "rope_theta": own.size("rope.freq_base_swa", 1e4)}
    cap = "final_logit_softcapping"
    return {
        "sliding_window": own.size("attention.sliding_window"),
        "rope_parameters": {"sliding_attention": local, "full_attention": full},
        cap: own.size(cap) if own.get(cap) else None,
    }


def gemma3(own: Values, found: Settings) -> Settings:
    own.expect(
        "attention.sliding_window_pattern", tuple(n % 6 < 5 for n in range(found["num_hidden_layers"]))
    )
    is_27b = found["num_hidden_layers"] == GEMMA3_27B_LAYERS
    scalar = found["hidden_size"] // found["num_attention_heads"] if is_27b else found["head_dim"]
    return gemma(own, found["rope_parameters"]) | {"query_pre_attn_scalar": scalar}


def gpt_oss(own: Values, found: Settings) -> Settings:
    if found["rope_parameters"]["rope_type"] != "yarn":
        raise Unknown("its kind of RoPE scaling is unknown")
    keys = {"expert_count": "num_local_experts", "expert_used_count": "num_experts_per_tok"}
    keys |= {"expert_feed_forward_length": "intermediate_size", "attention.sliding_window": "sliding_window"}
    truncates = bool(own.get("rope.scaling.yarn_truncate"))  # Older files do not say, and the model does not.
    return own.sizes(keys) | {"rope_parameters": found["rope_parameters"] | {"truncate": truncates}}


def gemma4(
    own: Values, found: Settings, tensors: Mapping[str, Tensor], divisors: Sequence[float]
) -> Settings:
    """Its global layers have larger heads. They turn only the frequencies whose divisor is 1."""
    layers = found["num_hidden_layers"]
    is_local = own.by_layer("attention.sliding_window_pattern", layers)
    heads, widths = (own.by_layer(key, layers) for key in ("attention.head_count_kv", "feed_forward_length"))
    if all(is_local) or not is_local[0] or not divisors:
        raise Unknown("we do not know its kinds of layer")
    head, local_head = own.size("attention.key_length"), own.size("attention.key_length_swa")
    for key in ("attention.value_length", "rope.dimension_count"):
        own.expect(key, head)
        own.expect(f"{key}_swa", local_head)
    turned = {"partial_rotary_factor": divisors.count(1) / len(divisors)}
    full = {"rope_type": "proportional", "rope_theta": own.size("rope.freq_base"), **turned}
    first_global = is_local.index(False)
    experts = {"enable_moe_block": True} if own.get("expert_count") else {}
    if experts:
        experts |= own.sizes(EXPERTS | {"expert_used_count": "top_k_experts"})
    return {
        **gemma(own, full),
        **experts,
        "layer_types": ["sliding_attention" if each else "full_attention" for each in is_local],
        "head_dim": local_head,
        "global_head_dim": head,
        "num_key_value_heads": heads[0],
        "num_global_key_value_heads": heads[first_global],
        "attention_k_eq_v": f"blk.{first_global}.attn_v.weight" not in tensors,
        "intermediate_size": widths[0],
        "use_double_wide_mlp": widths[-1] != widths[0],
        "num_kv_shared_layers": own.count("attention.shared_kv_layers"),
        "hidden_size_per_layer_input": own.count("embedding_length_per_layer_input"),
        "vocab_size_per_layer_input": tensors[names.EMBEDDING].shape[0],
    }


PARTICULARS: dict[str, Callable[[Values, Settings], Settings]] = {
    "qwen3moe": qwen3_moe,
    "qwen35": qwen35,
    "qwen35moe": qwen35_moe,
    "gemma3": gemma3,
    "gpt-oss": gpt_oss,
}


def settings(header: Header, tensors: Mapping[str, Tensor], divisors: Sequence[float]) -> Settings:
    """`tensors` are those of all the model's files, and `divisors` the values of names.FREQUENCIES."""
    own = Values(header, f"{header.architecture}.")
    found = own.sizes(NAMES | {"context_length": "max_position_embeddings"})
    found["num_hidden_layers"] = layer_count(header)[0]
    own.unread -= {"block_count", "vocab_size"}
    if header.architecture == "gemma4":
        found |= gemma4(own, found, tensors, divisors)
    else:
        found |= uniform(own, found, divisors)
        found |= PARTICULARS.get(header.architecture, lambda *_: {})(own, found)
    neutral = NEUTRAL | {"rope.dimension_count": found["head_dim"]}
    for key in sorted(own.unread):
        own.expect(key, neutral.get(key))
    return found | {"dtype": "bfloat16"}  # As all of these families are published.
