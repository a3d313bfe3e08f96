"""Stops a start in which the checkpoint did not supply a weight, or a part of one.

vLLM's own check passes over quantised models, and over every linear layer, embedding and expert.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

ESSENTIAL = re.compile(r"(w13_|w2_)?(q?weight|weight_packed)")
SCALES = re.compile(r"(w13_|w2_)?(scales|weight_scale|weight_scale_inv)")
OFFSETS = re.compile(r"(w13_|w2_)?(bias|qzeros|weight_zero_point)")
CACHE_SCALES = re.compile(r"(q|k|v|prob)_(scale|zero_point)")
"""These have defaults."""
SHOWN = 8


def note_expert(layer: Any, parameter: Any, tensor: Any, part: str, expert: int) -> None:
    """Called for each tensor that a layer of experts loads. One of three dimensions holds all the experts."""
    name = next((name for name, each in layer._parameters.items() if each is parameter), None)
    experts = range(layer.local_num_experts) if tensor.ndim == 3 else [expert]
    vars(layer).setdefault("supplied_experts", {}).setdefault(name, defaultdict(set))[part].update(experts)


def is_in_parts(name: str) -> bool:
    """Each projection of a fused layer has its own. They may share such things as the input's scale."""
    return any(kind.fullmatch(name) for kind in (ESSENTIAL, SCALES, OFFSETS))


def missing_parts(layer: Any) -> Iterator[str]:
    if hasattr(layer, "pop_missing_shards"):
        for missing in layer.pop_missing_shards():
            name, _, part = missing.rpartition(".")
            if is_in_parts(name):
                yield f"{name} (part {part})"
    for name, parts in vars(layer).pop("supplied_experts", {}).items():
        if name and is_in_parts(name) and not layer.moe_config.moe_parallel_config.enable_eplb:
            is_gated = (
                name.startswith("w13") and layer.moe_config.is_act_and_mul and parts.keys() <= {"w1", "w3"}
            )
            for part in ("w1", "w3") if is_gated else parts:
                if absent := sorted(set(range(layer.local_num_experts)) - parts[part]):
                    yield f"{name} (part {part} of expert {absent[0]})"


def missing_parameters(model: Any, reported: Collection[str], is_draft: bool) -> Iterator[str]:
    """A quantisation method may add parameters that it fills itself.

    So beyond its weights and scales, a layer with one needs only what the same layer got in another block.
    """
    supplied = {id(each) for name, each in model.named_parameters(remove_duplicate=False) if name in reported}
    with_method = {id(each) for layer in model.modules() if has_method(layer) for each in layer.parameters()}
    found, roles = {}, set()
    for prefix, layer in model.named_modules():
        method = getattr(layer, "quant_method", None)
        if is_draft and hasattr(layer, "num_embeddings"):
            continue  # It gets the target's.
        for name, parameter in layer._parameters.items():
            role = re.sub(r"\d+", "", prefix), name, type(method), type(getattr(layer, "scheme", None))
            if id(parameter) in supplied:
                roles.add(role)
            elif parameter is not None and not is_placeholder(parameter) and not CACHE_SCALES.fullmatch(name):
                has_scales = SCALES.fullmatch(name) and not getattr(method, "uses_meta_device", False)
                is_needed = id(parameter) not in with_method or ESSENTIAL.fullmatch(name) or has_scales
                found[f"{prefix}.{name}".lstrip(".")] = is_needed, role
    return (name for name, (is_needed, role) in found.items() if is_needed or role in roles)


def has_method(layer: Any) -> bool:
    return getattr(layer, "quant_method", None) is not None


def is_placeholder(parameter: Any) -> bool:
    return bool(parameter.numel() == 0)


def check(model: Any, reported: Collection[str] | None, model_config: Any) -> None:
    """`reported` is what the model's load_weights returned: the parameters that it filled, if it says."""
    missing = [f"{prefix}.{part}" for prefix, layer in model.named_modules() for part in missing_parts(layer)]
    if reported is not None:
        missing += missing_parameters(model, reported, model_config.runner_type == "draft")
    if missing:
        more = f" and {len(missing) - SHOWN} more" if len(missing) > SHOWN else ""
        raise ValueError(
            f"Following weights were not initialized from checkpoint: {', '.join(missing[:SHOWN])}{more}. "
            f"No file of {model_config.model_weights or model_config.model} has them. Download it again."
        )
