"""What is served beside a tiny model, with random weights: a draft, a LoRA adapter or a vision tower."""

import copy
import json
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

from dev.models import checkpoints as mock
from dev.whole_model import checkpoints

RANK, REFINER_RANK = 8, 128
BLOCKS = {"dflash": "DFlashDraftModel", "dspark": "Qwen3DSparkModel", "xpress": "Qwen3XPressModel"}
# The last is not known to fit float16.
FAMILIES = {**dict.fromkeys(BLOCKS, "qwen3"), "eagle3": "llama", "draft_model": "qwen2"}
TOWER = {
    "depth": 1,
    "hidden_size": 144,
    "intermediate_size": 128,
    "num_heads": 2,
    "deepstack_visual_indexes": [],
}


def refiner(method: str, words: int, width: int) -> dict[str, tuple[int, int]]:
    """The shapes of the weights with which DSpark and XPress correct lm_head's logits."""
    rank = REFINER_RANK
    if method == "dspark":
        return {f"markov_head.markov_w{number}": (words, rank) for number in (1, 2)}
    shapes = {"w1": (words, rank), "w2": (words, rank), "down_h": (rank, width), "down_g": (rank, width)}
    shapes |= {
        "in_proj": (rank, 3 * rank),
        **{f"mlp_{each}": (rank, rank) for each in ("gate", "up", "down")},
    }
    return {f"xpress_head.{name}": each for name, each in shapes.items() if method == "xpress"}


def save_draft(method: str, target: Any, folder: Path) -> Path:
    """In bfloat16, as drafts are published. A head takes the output of the target's first layer."""
    width = target.hidden_size
    shape = checkpoints.SHAPE | {
        "vocab_size": target.vocab_size,
        "hidden_size": width,
        "num_hidden_layers": 1,
    }
    shape |= {"model_type": FAMILIES[method], "max_position_embeddings": 8192}
    checkpoints.save_random(shape, folder, torch.bfloat16)
    if method == "draft_model":
        return folder
    file, settings = folder / "model.safetensors", json.loads((folder / "config.json").read_text())
    tensors = {
        name.removeprefix("model."): each.clone()
        for name, each in load_file(file).items()
        if "embed_tokens" not in name and "lm_head" not in name  # It shares these.
    }
    norm, identity = tensors["norm.weight"], torch.eye(width, dtype=torch.bfloat16)
    if method in BLOCKS:
        tensors |= {"fc.weight": identity, "hidden_norm.weight": norm.clone()}
        for name, size in refiner(method, target.vocab_size, width).items():
            tensors[f"{name}.weight"] = torch.randn(size, dtype=torch.bfloat16) / 10
        settings |= {"architectures": [BLOCKS[method]], "block_size": 16}
        settings |= dict.fromkeys(("markov_rank", "xpress_rank", "xpress_mlp_hidden"), REFINER_RANK)
        settings["dflash_config"] = {"mask_token_id": 5, "target_layer_ids": [0]}
    else:
        doubled = [
            f"layers.0.self_attn.{each}_proj.weight" for each in "qkv"
        ]  # They take the embeddings too.
        tensors |= {name: tensors[name].repeat(1, 2) for name in doubled}
        tensors |= {"fc.weight": identity.repeat(1, 2), "layers.0.hidden_norm.weight": norm.clone()}
        settings |= {"architectures": ["LlamaForCausalLMEagle3"], "draft_vocab_size": target.vocab_size}
        settings["eagle_config"] = {"eagle_aux_hidden_state_layer_ids": [0, 1], "use_aux_hidden_state": True}
    file.unlink()
    save_file(tensors, file, {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(settings))
    return folder


def save_adapter(model: Any, folder: Path) -> Any:
    """One for every projection. It returns a copy of the model with the adapter merged in."""
    merged = copy.deepcopy(model)
    tensors: dict[str, torch.Tensor] = {}
    layers = {name: each for name, each in merged.named_modules() if name.endswith("_proj")}
    for name, layer in layers.items():
        a, b = (
            (torch.randn(each) / 10).half()
            for each in ((RANK, layer.in_features), (layer.out_features, RANK))
        )
        layer.weight += b.float() @ a.float()
        tensors |= {
            f"base_model.model.{name}.lora_{part}.weight": each for part, each in (("A", a), ("B", b))
        }
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    settings = {
        "r": RANK,
        "lora_alpha": RANK,
        "target_modules": sorted({each.split(".")[-1] for each in layers}),
    }
    (folder / "adapter_config.json").write_text(json.dumps(settings | {"peft_type": "LORA"}))
    return merged


def save_with_tower(kind: str, folder: Path) -> tuple[Any, str | None]:
    """A Qwen3.5 that takes images, with its processor. It returns the reference and an image's prompt."""
    text = checkpoints.TINY[kind]
    tower = TOWER | {"out_hidden_size": text["hidden_size"]}
    settings = {
        "model_type": text["model_type"].removesuffix("_text"),
        "text_config": text,
        "vision_config": tower,
    }
    folder.mkdir()
    prompt = mock.write(folder, settings)
    config = transformers.AutoConfig.from_pretrained(folder)
    kind_of_model = transformers.AutoModelForImageTextToText
    torch.manual_seed(0)
    kind_of_model.from_config(config).half().save_pretrained(folder)
    return kind_of_model.from_pretrained(folder, dtype=torch.float32).eval().requires_grad_(False), prompt
