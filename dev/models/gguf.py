"""Turns a mock checkpoint's folder into one that stands for a GGUF file of zeros, with the types of a Q4_K_M."""

import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from gguf import GGMLQuantizationType as Kind

from vllm_gfx.gguf import names
from vllm_gfx.gguf.contents import Contents, File
from vllm_gfx.gguf.header import Tensor
from vllm_gfx.models.config import Model

Shape = tuple[int, ...]


def kind_of(name: str, shape: Shape, layers: int, architecture: str, is_tied: bool) -> Kind:
    """llama.cpp gives six bits to the output layer, and in half of the layers to the values and the last product."""
    block, rest = names.split(name)
    if len(shape) == 1 or not rest.endswith(".weight") or rest.startswith(("ffn_gate_inp", "ssm_conv1d")):
        return Kind.F32
    if architecture == "gpt-oss" and "_exps" in rest:
        return Kind.MXFP4
    if block is None:
        has_more_bits = name == names.HEAD or is_tied
    else:
        is_chosen = not layers // 8 <= block < 7 * layers // 8 or (block - layers // 8) % 3 == 2
        has_more_bits = is_chosen and rest.startswith(("attn_v", "attn_qkv", "ffn_down"))
    if shape[-1] % 256:
        return Kind.Q8_0 if has_more_bits else Kind.Q5_0
    return Kind.Q6_K if has_more_bits else Kind.Q4_K


def original_shapes(config: Any) -> dict[str, Shape]:
    """With a stack for each projection of the experts, and an MTP head like the last layer."""
    import transformers  # It looks for torchvision only once.

    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    found = {name: tuple(each.shape) for name, each in model.state_dict().items()}
    for name in [name for name in found if name.endswith("experts.gate_up_proj")]:
        experts, hidden = found[name][0], config.hidden_size
        width = math.prod(found[name][1:]) // hidden // 2
        stem = name.removesuffix("experts.gate_up_proj").removesuffix("mlp.")
        for part, shape in {"gate": (width, hidden), "up": (width, hidden), "down": (hidden, width)}.items():
            found[f"{stem}experts.{part}_proj.weight"] = experts, *shape
            found[f"{stem}experts.{part}_proj.bias"] = experts, shape[0]
    if getattr(config, "mtp_num_hidden_layers", 0):
        last, hidden = f"model.layers.{config.num_hidden_layers - 1}.", config.hidden_size
        found |= {name.replace(last, "mtp.layers.0."): each for name, each in found.items() if last in name}
        found |= {f"mtp.{name}": (hidden,) for name in names.MTP.values()} | {
            "mtp.fc.weight": (hidden, 2 * hidden)
        }
    return found


def shapes(config: Any, architecture: str) -> Iterator[tuple[str, Shape]]:
    family, layers, known = names.FAMILIES[architecture], config.num_hidden_layers, original_shapes(config)
    in_blocks = (f"blk.{n}.{name}" for n in range(layers + 1) for name in (*family.block, *names.MTP))
    for name in (
        *names.AROUND,
        *family.others,
        *([] if config.tie_word_embeddings else [names.HEAD]),
        *in_blocks,
    ):
        if shape := known.get(names.original(name, architecture, layers) or ""):
            yield name, shape[::2] if "conv1d" in name else shape


def write(folder: Path) -> None:
    import transformers

    model = Model(json.loads((folder / "config.json").read_text()))
    assert model.family and model.family.gguf
    family, file = names.FAMILIES[architecture := model.family.gguf], folder / "model.gguf"
    text = {key: each for key, each in model.text.items() if not key.endswith("_config")}
    text |= {"model_type": family.model_type, "architectures": [family.model_class]}
    config, tensors, size = transformers.AutoConfig.for_model(**text), {}, 0
    for name, shape in shapes(config, architecture):
        kind = kind_of(name, shape, config.num_hidden_layers, architecture, config.tie_word_embeddings)
        tensors[name] = Tensor(shape, kind, size)
        size = tensors[name].end + -tensors[name].end % 32
    file.touch()
    os.truncate(file, size)
    listed = Contents(architecture, {str(file): File(size, tensors)}).as_config()
    (folder / "config.json").write_text(json.dumps(text | {"quantization_config": listed}))
