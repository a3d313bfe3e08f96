"""A folder with all of a checkpoint but its weights: real shapes, a format's settings, and a mock tokenizer."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vllm_gfx.models import cells
from vllm_gfx.models.config import Model

# What published checkpoints leave in 16 bits: towers, routers, indexers, narrow projections and MTP heads.
PLAIN_PARTS: tuple[str, ...] = (
    "visual",
    "vision_tower",
    "embed_vision",
    "multi_modal_projector",
    "lm_head",
    "mtp",
)
PLAIN_PARTS += ("in_proj_a", "in_proj_b", "shared_expert_gate", "router", "conv1d")
PLAIN_PARTS += ("vision_adapter", "vision_projection", "hyper_connection", "indexer", "ple.")
PATTERNS = [*(f".*{part}.*" for part in PLAIN_PARTS), r".*\.gate$"]


def compressed(layout: str, weights: Mapping[str, Any], activations: Mapping[str, Any] | None = None) -> Any:
    group = {
        "targets": ["Linear"],
        "weights": {"symmetric": True, **weights},
        "input_activations": activations,
    }
    return {
        "quant_method": "compressed-tensors",
        "format": layout,
        "config_groups": {"group_0": group},
        "ignore": [f"re:{pattern}" for pattern in PATTERNS],
    }


def gptq(bits: int) -> Any:
    skipped: dict[str, Any] = {f"-:{pattern}": {} for pattern in PATTERNS}
    return {
        "quant_method": "gptq",
        "bits": bits,
        "group_size": 128,
        "sym": True,
        "desc_act": False,
        "dynamic": skipped,
    }


def quantization_config(format: str, model: Model) -> Any:
    widths = [model.text.get(key) or 0 for key in ("intermediate_size", "moe_intermediate_size")]
    group = 32 if any(width % 128 for width in widths) else 128
    integers = {"type": "int", "strategy": "group", "group_size": group}
    fp8 = {"type": "float", "num_bits": 8}
    blocks = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
    return {
        "16-bit": None,
        "awq": {
            "quant_method": "awq",
            "bits": 4,
            "group_size": 128,
            "zero_point": True,
            "version": "gemm",
            "modules_to_not_convert": PLAIN_PARTS,
        },
        "gptq4": gptq(4),
        "gptq8": gptq(8),
        "w4a16": compressed("pack-quantized", {**integers, "num_bits": 4}),
        "w8a16": compressed("pack-quantized", {**integers, "num_bits": 8}),
        "fp8-channel": compressed(
            "float-quantized", {**fp8, "strategy": "channel"}, {**fp8, "strategy": "token", "dynamic": True}
        ),
        "fp8-block": blocks
        | (
            {"scale_fmt": "ue8m0"}
            if "expert_dtype" in model.text
            else {"modules_to_not_convert": list(PLAIN_PARTS)}
        ),
        "mxfp4": {"quant_method": "mxfp4"},
        "gguf": {"quant_method": "gguf"},
    }[format]


def config(name: str, format: str, is_cut: bool = True) -> dict[str, Any]:
    whole = dict(cells.shape(name, is_cut).config)
    quantised = quantization_config(format, Model(whole))
    return whole | ({"quantization_config": quantised} if quantised else {})


QWEN_TOKENS = {
    "image_token": "<|image_pad|>",
    "video_token": "<|video_pad|>",
    "vision_start_token": "<|vision_start|>",
    "vision_end_token": "<|vision_end|>",
}
GEMMA3_TOKENS = {
    "image_token": "<image_soft_token>",
    "boi_token": "<start_of_image>",
    "eoi_token": "<end_of_image>",
}
GEMMA4_TOKENS = {
    **{
        "image_token": "<|image|>",
        "boi_token": "<|image>",
        "eoi_token": "<image|>",
        "video_token": "<|video|>",
    },
    **{"audio_token": "<|audio|>", "boa_token": "<|audio>", "eoa_token": "<audio|>"},
}
MUSE_TOKENS = {"image_token": "<|patch|>", "video_token": "<|video|>"}
MUSE_MARKS = [
    f"<|{name}|>" for name in ("image_start", "image_end", "vid_start", "vid_end", "vid_frame_separator")
]


def tokenizer(special: Mapping[str, str]) -> Any:
    from tokenizers import Tokenizer, pre_tokenizers
    from tokenizers.models import BPE
    from transformers import PreTrainedTokenizerFast

    words = ["<pad>", "<eos>", "<bos>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    made = Tokenizer(BPE({word: number for number, word in enumerate(words)}, []))
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    fast = PreTrainedTokenizerFast(
        tokenizer_object=made,
        pad_token="<pad>",
        eos_token="<eos>",
        bos_token="<bos>",
        extra_special_tokens=dict(special),
    )
    if "boi_token" in special:
        fast.add_tokens(["\n", "\n\n", "\n\n\n", "\n\n\n\n"])
    return fast


def write(folder: Path, settings: Mapping[str, Any]) -> str | None:
    """Returns the text that stands for an image in a prompt, if the model takes one."""
    import transformers as hf

    kind, image_prompt = settings["model_type"], None
    special: Mapping[str, str] = {}
    if kind in ("qwen3_5", "qwen3_5_moe", "qwen3_vl", "qwen4_exp", "qwen4_moe"):
        special, image_prompt = QWEN_TOKENS, "<|vision_start|><|image_pad|><|vision_end|>"
        images: Any = hf.Qwen2VLImageProcessor(patch_size=16)
        processor: Any = hf.Qwen3VLProcessor(images, made := tokenizer(special), hf.Qwen3VLVideoProcessor())
    elif kind == "gemma3":
        special, image_prompt = GEMMA3_TOKENS, GEMMA3_TOKENS["boi_token"]
        images = hf.Gemma3ImageProcessor(size={"height": 896, "width": 896})
        processor = hf.Gemma3Processor(images, made := tokenizer(special))
    elif kind == "gemma4":
        special, image_prompt = GEMMA4_TOKENS, GEMMA4_TOKENS["image_token"]
        processor = hf.Gemma4Processor(
            hf.Gemma4AudioFeatureExtractor(),
            hf.Gemma4ImageProcessor(),
            made := tokenizer(special),
            hf.Gemma4VideoProcessor(),
        )
    elif kind == "muse_glimmer":
        special, image_prompt = MUSE_TOKENS, MUSE_TOKENS["image_token"]
        (made := tokenizer(special)).add_tokens(MUSE_MARKS, special_tokens=True)
        videos = hf.MuseGlimmerVideoProcessor(return_metadata=True)
        processor = hf.MuseGlimmerProcessor(hf.MuseGlimmerImageProcessor(), videos, made)
    elif kind == "whisper":
        made = hf.WhisperTokenizer(vocab=tokenizer({}).get_vocab(), merges=[])
        processor = hf.WhisperProcessor(
            hf.WhisperFeatureExtractor(feature_size=settings["num_mel_bins"]), made
        )
    else:
        processor = made = tokenizer({})
    processor.save_pretrained(folder)
    ending = "index" if kind == "gemma3" else "id"
    numbers = {f"{key}_{ending}": made.convert_tokens_to_ids(word) for key, word in special.items()}
    (folder / "config.json").write_text(json.dumps({**settings, **numbers}))
    return image_prompt
