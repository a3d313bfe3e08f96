"""A checkpoint's weights, with the names, shapes and types that are published. They are zeros, in a sparse file."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dev.models.checkpoints import PATTERNS
from vllm_gfx.models.config import Model
from vllm_gfx_card.quantized_weights import Format, Matrix
from vllm_gfx_kernels.quantized.layout import Format as Kind

Tensors = Iterator[tuple[str, Tensor]]
TYPE_NAMES = {
    **{torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16", torch.float8_e4m3fn: "F8_E4M3"},
    **{torch.int64: "I64", torch.int32: "I32", torch.uint8: "U8"},
}
NOT_QUANTISED = re.compile("|".join([*PATTERNS, ".*embed", ".*eh_proj", ".*shared_head"]))


def plain(folder: Path) -> dict[str, Tensor]:
    """What transformers would save."""
    import transformers as hf
    from transformers.core_model_loading import revert_weight_conversion

    settings = json.loads((folder / "config.json").read_bytes())
    if settings["model_type"] == "qwen4_moe":  # transformers has it only under its earlier name.
        settings |= {"model_type": "qwen4_exp", "architectures": ["Qwen4ExpForConditionalGeneration"]}
    config = hf.AutoConfig.for_model(**settings)
    vars(config).pop("quantization_config", None)
    model = getattr(hf, (config.architectures or [])[0])(config).to(
        config.dtype or config.get_text_config().dtype
    )
    kept = {
        name: each for name, each in model.state_dict().items() if name not in model.all_tied_weights_keys
    }
    tower = "vision_tower." + "vision_model." * (
        config.model_type == "gemma3"
    )  # It restores that only after a load.
    return {
        name.replace("vision_tower.", tower): each
        for name, each in revert_weight_conversion(model, kept).items()
    }


def head(tensors: Mapping[str, Tensor], model: Model) -> Tensors:
    """transformers has no MTP head. It is one more layer like the last, with a product and three norms."""
    [embedding] = [each for name, each in tensors.items() if name.endswith("embed_tokens.weight")]
    width = embedding.size(1)
    norm, product = embedding.new_empty(width), embedding.new_empty(width, 2 * width)
    if model.text.get("mtp_num_hidden_layers"):
        layer = "mtp.layers.0"
        own = {f"mtp.{name}": norm for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")}
        own["mtp.fc"] = product
    else:
        layer = f"model.layers.{model.layers}"
        own = {f"{layer}.{name}": norm for name in ("enorm", "hnorm", "shared_head.norm")}
        own |= {f"{layer}.{name}": embedding for name in ("embed_tokens", "shared_head.head")}
        own[f"{layer}.eh_proj"] = product
    yield from ((f"{name}.weight", each) for name, each in own.items())
    for name, each in tensors.items():
        if part := name.partition(f".layers.{model.text['num_hidden_layers'] - 1}.")[2]:
            yield f"{layer}.{part}", each


def format_of(config: Mapping[str, Any]) -> Format:
    method = config["quant_method"]
    if method == "fp8":
        return Format(method, config["weight_block_size"][0], kind=Kind.FP8)
    if method in ("awq", "gptq"):
        return Format(method, config["group_size"], method == "awq", kind=Kind[f"INT{config['bits']}"])
    weights = config["config_groups"]["group_0"]["weights"]
    kind = Kind.FP8 if weights["type"] == "float" else Kind[f"INT{weights['num_bits']}"]
    return Format(method, weights.get("group_size", -1), kind=kind)


def stored(form: Format, rows: int, columns: int, dtype: torch.dtype) -> dict[str, Tensor]:
    in_blocks = form.method == "fp8"
    groups = -(-rows // form.group) if in_blocks else rows, 1 if form.group < 0 else -(-columns // form.group)
    scales = torch.empty(
        groups, dtype={"fp8": torch.float32, "compressed-tensors": dtype}.get(form.method, torch.half)
    )
    values = torch.empty(rows, columns, dtype=torch.uint8)
    return form.tensors(Matrix(values, scales, None, torch.empty(columns), form.kind))


def each_expert(tensors: Mapping[str, Tensor]) -> Tensors:
    """Quantisers take stacks of experts apart."""
    for name, tensor in tensors.items():
        stack, _, product = name.rpartition(".")
        if tensor.ndim != 3 or not stack.endswith(".experts") or NOT_QUANTISED.match(name):
            yield name, tensor
            continue
        parts = product.removesuffix("_proj").split("_")
        matrix = tensor[0].chunk(len(parts))[0]
        yield from ((f"{stack}.{n}.{part}_proj.weight", matrix) for n in range(len(tensor)) for part in parts)


def quantised(tensors: Mapping[str, Tensor], form: Format) -> Tensors:
    layouts: dict[torch.Size, dict[str, Tensor]] = {}
    for name, tensor in each_expert(tensors):
        layer = name.removesuffix(".weight")
        if tensor.ndim != 2 or layer == name or NOT_QUANTISED.match(layer):
            yield name, tensor
            continue
        if tensor.shape not in layouts:
            layouts[tensor.shape] = stored(form, len(tensor), tensor.size(1), tensor.dtype)
        yield from ((f"{layer}.{part}", each) for part, each in layouts[tensor.shape].items())


def in_mxfp4(tensors: Mapping[str, Tensor]) -> Tensors:
    for name, tensor in tensors.items():
        if tensor.ndim == 3:
            experts, columns, rows = tensor.shape
            yield f"{name}_blocks", torch.empty(experts, rows, columns // 32, 16, dtype=torch.uint8)
            yield f"{name}_scales", torch.empty(experts, rows, columns // 32, dtype=torch.uint8)
        else:
            yield name, tensor


def save_zeros(tensors: Mapping[str, Tensor], file: Path) -> None:
    """safetensors' own writer would fill the disk with them."""
    entries, end = {}, 0
    for name, tensor in sorted(tensors.items(), key=lambda pair: -pair[1].itemsize):
        start, end = end, end + tensor.nbytes
        entries[name] = {
            "dtype": TYPE_NAMES[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": (start, end),
        }
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with file.open("wb") as out:
        out.write(len(header).to_bytes(8, "little") + header)
        out.truncate(8 + len(header) + end)


def name_plain_layers(tensors: Mapping[str, Tensor], file: Path) -> None:
    """An FP8 checkpoint names each in full. So must any for its routers, whose name is a part of gate_proj."""
    settings = json.loads(file.read_bytes())
    layers = (name.removesuffix(".weight") for name, each in tensors.items() if each.ndim > 1)
    settings["quantization_config"]["modules_to_not_convert"] += sorted(filter(NOT_QUANTISED.match, layers))
    file.write_text(json.dumps(settings))


def write(folder: Path, settings: Mapping[str, Any], *, has_head: bool) -> None:
    """Into a folder that has the rest of that checkpoint."""
    with torch.device("meta"):
        tensors = plain(folder)
        if has_head:
            tensors |= dict(head(tensors, Model(settings)))
        if config := settings.get("quantization_config"):
            if "modules_to_not_convert" in config:
                name_plain_layers(tensors, folder / "config.json")
            is_mxfp4 = config["quant_method"] == "mxfp4"
            tensors = dict(in_mxfp4(tensors) if is_mxfp4 else quantised(tensors, format_of(config)))
    save_zeros(tensors, folder / "model.safetensors")
