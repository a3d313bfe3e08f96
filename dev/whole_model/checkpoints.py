"""Checkpoints on disk, each with the transformers model that has exactly its weights."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

from vllm_gfx_card.quantized_weights import Format, Matrix

INT4 = Format("awq", group=32, zeros=True)
VOCABULARY = 512
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 128,
    "max_position_embeddings": 2048,
    "initializer_range": 0.06,  # With the default, every token is about as likely, whatever the layers do.
}
EXPERTS = {"num_experts": 16, "num_experts_per_tok": 4, "moe_intermediate_size": 128, "norm_topk_prob": True}
# Only a model's last layer has experts. So a near tie in its router changes one token's result alone.
TINY: dict[str, dict[str, Any]] = {
    "dense": {"model_type": "qwen3", **SHAPE},
    "moe": {"model_type": "qwen3_moe", **SHAPE, **EXPERTS, "mlp_only_layers": [0]},
    "one-layer": {
        **{"model_type": "qwen3_moe", **SHAPE, **EXPERTS, "num_hidden_layers": 1, "hidden_size": 64},
        **{"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64, "initializer_range": 0.12},
        **{"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
    },
    "delta-net": {
        **{"model_type": "qwen3_next", **SHAPE, **EXPERTS, "mlp_only_layers": [0], "head_dim": 256},
        **{"layer_types": ["linear_attention", "full_attention"], "shared_expert_intermediate_size": 128},
        **{"linear_num_key_heads": 2, "linear_num_value_heads": 4},
    },
}


def save_random(settings: Mapping[str, Any], folder: Path) -> Path:
    """A model with seeded random weights in fp16, and no tokenizer."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**settings)
    model = transformers.AutoModelForCausalLM.from_config(config).requires_grad_(False)
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight += torch.rand_like(weight) / 2 - 0.25
    model.half().save_pretrained(folder)
    return folder


def reference(model: str | Path) -> Any:
    loaded = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    return loaded.eval().requires_grad_(False)


def rounded(weight: torch.Tensor, group: int) -> Matrix:
    """The nearest of 16 even steps that span each group of inputs."""
    if weight.size(1) % group:
        raise ValueError(f"a layer with {weight.size(1)} inputs cannot be rounded in groups of {group}")
    groups = weight.float().unflatten(1, (-1, group))
    low, high = groups.amin(-1).clamp(max=0), groups.amax(-1).clamp(min=0)
    scales = ((high - low) / 15).clamp(min=1e-6).half()
    zeros = (-low / scales).round().clamp(0, 15)
    values = (groups / scales[..., None] + zeros[..., None]).round().clamp(0, 15)
    return Matrix(values.flatten(1).byte(), scales, zeros.byte(), torch.arange(weight.size(1)) // group)


def save_int4(model: Any, folder: Path, form: Format = INT4) -> Any:
    """Write `model` with its projections rounded to 4 bits, and return the reference for that checkpoint."""
    model.save_pretrained(folder, max_shard_size="1000GB")
    file, settings = folder / "model.safetensors", folder / "config.json"
    exact: dict[str, torch.Tensor] = {}
    packed: dict[str, torch.Tensor] = {}
    for name, weight in transformers.modeling_utils.load_state_dict(file).items():
        if name.endswith("_proj.weight"):
            matrix = rounded(weight, form.group)
            exact[name] = matrix.exact().float()
            packed |= {
                name.removesuffix("weight") + part: each for part, each in form.tensors(matrix).items()
            }
        else:
            exact[name], packed[name] = weight.clone(), weight.half()
    if exact.keys() == packed.keys():
        raise ValueError("this model has no layer named *_proj, so there is nothing to round")
    save_file(exact, file, {"format": "pt"})
    expected = reference(folder)
    file.unlink()  # The reference may still map it.
    save_file(packed, file, {"format": "pt"})
    quantised = {"dtype": "float16", "quantization_config": form.config()}
    settings.write_text(json.dumps(json.loads(settings.read_text()) | quantised))
    return expected
