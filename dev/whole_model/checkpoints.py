"""Checkpoints on disk, each with the transformers model that has exactly its weights."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

from vllm_gfx_card.quantized_weights import E2M1, FP8_BLOCKS, FP8_CHANNELS, MXFP4, W8A16, Format, Matrix
from vllm_gfx_kernels.quantized.layout import Format as Kind

FORMATS = {
    "int4": Format("awq", group=32, zeros=True),
    "int8": W8A16,
    "fp8": FP8_CHANNELS,
    "fp8-blocks": FP8_BLOCKS,
    "mxfp4": MXFP4,
}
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
WINDOWS = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 128}
# Only a model's last layer has experts. So a near tie in its router changes one token's result alone.
TINY: dict[str, dict[str, Any]] = {
    "dense": {"model_type": "qwen3", **SHAPE},
    "qwen2": {"model_type": "qwen2", **SHAPE, "num_attention_heads": 14, "hidden_size": 448},
    "llama": {"model_type": "llama", **SHAPE, "tie_word_embeddings": True},
    "moe": {"model_type": "qwen3_moe", **SHAPE, **EXPERTS, "mlp_only_layers": [0]},
    "one-layer": {
        **{"model_type": "qwen3_moe", **SHAPE, **EXPERTS, "num_hidden_layers": 1, "hidden_size": 64},
        **{"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64, "initializer_range": 0.12},
        **{"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
    },
    "only-experts": {
        **{"model_type": "qwen3_moe", **SHAPE, **EXPERTS, "num_hidden_layers": 1},
        **{"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 256},
    },
    "delta-net": {
        **{"model_type": "qwen3_next", **SHAPE, **EXPERTS, "mlp_only_layers": [0], "head_dim": 256},
        **{"layer_types": ["linear_attention", "full_attention"], "shared_expert_intermediate_size": 128},
        **{"linear_num_key_heads": 2, "linear_num_value_heads": 4},
    },
    # Every token takes all of its experts. Its vocabulary is large enough for lm_head's two passes.
    "qwen3.5": {
        **{
            "model_type": "qwen3_5_moe_text",
            **SHAPE,
            "vocab_size": 4352,
            "hidden_size": 128,
            "head_dim": 256,
        },
        **{"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.1},
        **{"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 128},
        **{"layer_types": ["linear_attention", "full_attention"], "shared_expert_intermediate_size": 128},
        **{"linear_num_key_heads": 1, "linear_num_value_heads": 2, "mtp_num_hidden_layers": 1},
        "rope_parameters": {
            **{"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25},
            **{"mrope_section": [11, 11, 10], "mrope_interleaved": True},
        },
    },
    "shared-expert": {
        **{"model_type": "qwen3_next", **SHAPE, **EXPERTS, "num_hidden_layers": 1, "hidden_size": 64},
        **{"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64, "initializer_range": 0.12},
        **{"layer_types": ["full_attention"], "shared_expert_intermediate_size": 64},
    },
    # Each of its layers has experts, so every token takes all of them. Qwen4 is the same model to vLLM.
    "flash-next": {
        **{"model_type": "qwen4_exp_text", **SHAPE, **EXPERTS, "num_experts": 4, "head_dim": 256},
        **{"layer_types": ["linear_attention", "full_attention"], "shared_expert_intermediate_size": 128},
        **{
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
            "output_gate_type": "sigmoid",
            "hc_lowrank": 64,
        },
        **{"indexer_n_heads": 4, "indexer_kv_heads": 1, "indexer_head_dim": 128, "indexer_compress_ratio": 4},
        **{"indexer_budget": 512, "num_attention_heads": 12, "num_key_value_heads": 1},
        **{"ple_layer_ids": [1], "ngram_vocab_size_base": 1000, "split_ngram_parts": 2, "eos_token_id": 1},
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25},
    },
    "muse-glimmer": {
        "model_type": "muse_glimmer",
        "text_config": {**SHAPE, **WINDOWS, "bos_token_id": 0, "eos_token_id": 1},
        "vision_config": {
            "num_hidden_layers": 1,
            "hidden_size": 128,
            "intermediate_size": 128,
            "num_attention_heads": 2,
        },
        **{"out_hidden_size": 512, "projector_hidden_size": 128},
    },
    "gemma3": {"model_type": "gemma3_text", **SHAPE, **WINDOWS, "query_pre_attn_scalar": 168},
    "gemma4": {
        **{"model_type": "gemma4_text", **SHAPE, **WINDOWS, "head_dim": 256, "global_head_dim": 512},
        **{"hidden_size_per_layer_input": 0, "attention_k_eq_v": True, "num_global_key_value_heads": 1},
    },
    "gpt-oss": {
        **{
            "model_type": "gpt_oss",
            **SHAPE,
            "head_dim": 64,
            "intermediate_size": 288,
            "num_hidden_layers": 1,
        },
        **{"num_local_experts": 8, "layer_types": ["sliding_attention"], "sliding_window": 128},
        "max_position_embeddings": 131072,
    },
    "mla": {
        **{"model_type": "deepseek_v3", **SHAPE, "num_key_value_heads": 4, "first_k_dense_replace": 2},
        **{
            "head_dim": 64,
            "q_lora_rank": 128,
            "kv_lora_rank": 512,
            "qk_nope_head_dim": 128,
            "v_head_dim": 128,
        },
    },
}
TINY["qwen3.5-dense"] = {
    **{name: value for name, value in TINY["qwen3.5"].items() if "expert" not in name and "moe" not in name},
    **{"model_type": "qwen3_5_text", "num_attention_heads": 6},
}


def auto_class(config: Any) -> Any:
    is_text = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    return transformers.AutoModelForCausalLM if is_text else transformers.AutoModelForImageTextToText


def save_random(settings: Mapping[str, Any], folder: Path, dtype: torch.dtype = torch.float16) -> Path:
    """A model with seeded random weights, and no tokenizer."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**settings)
    model = auto_class(config).from_config(config).requires_grad_(False)
    for name, weight in model.named_parameters():
        if "norm" in name or name.endswith(("_bias", "sinks", "ple.conv1d.weight")):
            weight += torch.rand_like(weight) / 2 - 0.25
        if name.endswith("q_norm.weight") and config.model_type == "gemma4_text":
            # It has no other scale, and such sharp attention would magnify every rounding.
            weight *= len(weight) ** -0.5
    model.to(dtype).save_pretrained(folder)
    return folder


def add_draft(folder: Path) -> None:
    """Gives a Qwen3.5 the MTP layer that transformers lacks, as a copy of its last layer."""
    file, settings = folder / "model.safetensors", json.loads((folder / "config.json").read_text())
    tensors = {name: each.clone() for name, each in transformers.modeling_utils.load_state_dict(file).items()}
    last = f".layers.{settings['num_hidden_layers'] - 1}."
    draft = {f"layers.0.{name.partition(last)[2]}": each for name, each in tensors.items() if last in name}
    norm = draft["layers.0.input_layernorm.weight"]
    draft |= {f"{name}.weight": norm for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")}
    draft["fc.weight"] = torch.eye(len(norm), dtype=norm.dtype).repeat(1, 2)
    file.unlink()  # A reference may still map it.
    save_file(tensors | {f"mtp.{name}": each.clone() for name, each in draft.items()}, file, {"format": "pt"})


def reference(model: str | Path) -> Any:
    loaded = auto_class(transformers.AutoConfig.from_pretrained(model)).from_pretrained(
        model, dtype=torch.float32
    )
    return loaded.eval().requires_grad_(False)


def rounded(weight: torch.Tensor, form: Format, dtype: torch.dtype) -> Matrix:
    """The nearest of the format's steps, which span each group."""
    rows, columns = weight.shape
    group = columns if form.group == -1 else form.group
    group_rows = form.group if form.method == "fp8" else 1
    if columns % group or rows % group_rows:
        raise ValueError(f"a layer of {rows} by {columns} cannot be rounded in groups of {group}")
    groups, zeros = weight.float().view(-1, group_rows, columns // group, group), None
    low, high = groups.amin((1, 3), keepdim=True).clamp(max=0), groups.amax((1, 3), keepdim=True).clamp(min=0)
    largest = torch.maximum(high, -low).clamp(min=1e-4)
    if form.kind == Kind.FP8:
        scales = largest / 448
        values = (groups / scales).to(torch.float8_e4m3fn).view(torch.uint8)
    elif form.kind == Kind.MXFP4:
        exponents = (largest / 6).log2().ceil()
        values, scales = (
            (groups[..., None] / exponents[..., None].exp2() - E2M1).abs().argmin(-1),
            (exponents + 127).byte(),
        )
    elif form.zeros:
        scales = ((high - low) / 15).clamp(min=1e-6).to(dtype)
        points = (-low / scales).round().clamp(0, 15)
        values, zeros = (groups / scales + points).round().clamp(0, 15), points[:, 0, :, 0].byte()
    else:
        middle = 2 ** (form.kind.bits - 1)
        scales = (largest / (middle - 1)).to(dtype)
        values = (groups / scales + middle).round().clamp(0, 2 * middle - 1)
    of_input = torch.arange(columns) // group
    return Matrix(
        values.view(rows, columns).byte(), scales[:, 0, :, 0], zeros, of_input, form.kind, group_rows
    )


def save_quantised(model: Any, folder: Path, form: Format, dtype: torch.dtype = torch.float16) -> Any:
    """Write `model` with its projections rounded, and return the reference for that checkpoint.

    MXFP4 is for gpt-oss's experts alone, which are stacked with their inputs first. AWQ leaves a shared expert
    and a delta net.
    """
    model.save_pretrained(folder, max_shard_size="1000GB")
    file, settings = folder / "model.safetensors", folder / "config.json"
    exact: dict[str, torch.Tensor] = {}
    packed: dict[str, torch.Tensor] = {}
    left = ["shared_expert", "linear_attn"] if form.method == "awq" else []
    for name, weight in transformers.modeling_utils.load_state_dict(file).items():
        if form == MXFP4 and name.endswith("_proj"):
            matrix, stack = rounded(weight.mT.flatten(0, 1), form, dtype), (len(weight), -1)
            exact[name] = matrix.exact().float().unflatten(0, stack).mT.contiguous()
            packed |= {
                f"{name}_{part}": each.unflatten(0, stack) for part, each in form.tensors(matrix).items()
            }
        elif form != MXFP4 and name.endswith("_proj.weight") and not any(each in name for each in left):
            matrix = rounded(weight, form, dtype)
            exact[name] = matrix.exact().float()
            packed |= {
                name.removesuffix("weight") + part: each for part, each in form.tensors(matrix).items()
            }
        else:
            exact[name], packed[name] = weight.clone(), weight.to(dtype)
    if exact.keys() == packed.keys():
        raise ValueError("this model has no layer named *_proj, so there is nothing to round")
    save_file(exact, file, {"format": "pt"})
    expected = reference(folder)
    file.unlink()  # The reference may still map it.
    save_file(packed, file, {"format": "pt"})
    quantised = {"dtype": str(dtype).removeprefix("torch."), "quantization_config": form.config()}
    settings.write_text(json.dumps(json.loads(settings.read_text()) | quantised))
    return expected


def save_tiny(name: str, folder: Path) -> tuple[Path, Any]:
    """A model such as "moe", "moe,int4" or "gemma3,int4,bf16", and its reference."""
    kind, *options = name.split(",")
    dtype = torch.bfloat16 if "bf16" in options else torch.float16
    plain = save_random(TINY[kind], folder / "plain", dtype)
    expected = reference(plain)
    for form in FORMATS.keys() & options:
        return folder, save_quantised(expected, folder, FORMATS[form], dtype)
    return plain, expected
