"""GGUF files, laid out as llama.cpp's converter and quantiser lay them out, and written by the `gguf` library."""

from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Kind
from numpy.typing import NDArray
from transformers.modeling_gguf_pytorch_utils import load_gguf_checkpoint

from vllm_gfx import models

FILE = "model.gguf"
SPREAD = 0.06
"""Of synthetic weights."""
Store = Callable[[torch.Tensor, Kind], NDArray[Any]]


def rounded(weight: torch.Tensor, kind: Kind) -> NDArray[Any]:
    return gguf.quantize(weight.float().numpy(), kind)


@cache
def likely_blocks(kind: Kind) -> NDArray[np.uint8]:
    """Random bytes that happen to decode to values such as weights have."""
    size, width = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(256, size=(2**22 // size, width), dtype=np.uint8)
    with np.errstate(all="ignore"):
        values = gguf.dequantize(blocks, kind) / SPREAD
        return blocks.compress((abs(np.log(values.std(1))) < 0.5) & (abs(values.mean(1)) < 0.3), axis=0)


def random_blocks(weight: torch.Tensor, kind: Kind) -> NDArray[Any]:
    """Any weights of that shape. The library decodes every type, but rounds to only a few."""
    size, blocks = gguf.GGML_QUANT_SIZES[kind][0], likely_blocks(kind)
    if size == 1:
        return rounded(weight, kind)
    chosen = torch.randint(len(blocks), [weight.numel() // size]).numpy()
    return np.take(blocks, chosen, axis=0).reshape(*weight.shape[:-1], -1)


def blank(weight: torch.Tensor, kind: Kind) -> NDArray[Any]:
    return np.zeros(gguf.quant_shape_to_byte_shape(weight.shape, kind), np.uint8)


def kind_of(name: str, weight: torch.Tensor, mix: str) -> Kind:
    """Q4_K_M has six bits for some tensors, and older types for rows that are no multiple of 256."""
    if weight.ndim == 1 or "ffn_gate_inp" in name:
        return Kind.F32
    if mix != "Q4_K_M":
        return Kind[mix]
    has_more_bits = name.removesuffix(".weight").endswith(("attn_v", "ffn_down", "ffn_down_exps"))
    if has_more_bits or name == "output.weight":
        return Kind.Q8_0 if weight.size(-1) % 256 else Kind.Q6_K
    return Kind.Q5_0 if weight.size(-1) % 256 else Kind.Q4_K


def architecture(config: Any) -> str:
    family = models.family_of(config.model_type)
    if not family or not family.gguf:
        raise ValueError(f"the table of models has no GGUF architecture for {config.model_type}")
    return family.gguf


def tensors(model: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """A transformers model's weights, with the names and in the form that the converter gives them."""
    config, kind = model.config, architecture(model.config)
    known = {name: key for key, name in gguf.MODEL_ARCH_NAMES.items()}
    names = gguf.get_tensor_name_map(known[kind], config.num_hidden_layers)
    for name, weight in model.named_parameters():
        parts = {name.removesuffix(".weight"): weight}
        if name.endswith("experts.gate_up_proj"):
            parts = dict(
                zip((name.replace("gate_up", to) for to in ("gate", "up")), weight.chunk(2, 1), strict=True)
            )
        elif kind == "gemma3" and "norm" in name:
            parts = {name.removesuffix(".weight"): weight + 1}
        elif kind == "llama" and name.endswith(("q_proj.weight", "k_proj.weight")):
            halves = weight.unflatten(0, (-1, 2, model.model.layers[0].self_attn.head_dim // 2))
            parts = {name.removesuffix(".weight"): halves.transpose(1, 2).flatten(0, 2)}
        for part, each in parts.items():
            if not (stored := names.get_name(part)):
                raise ValueError(f"GGUF has no name for {name}")
            yield f"{stored}.weight", each


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write(model: Any, file: Path, mix: str, store: Store = rounded) -> Path:
    """It has no tokenizer, since the engine takes that from the model's own files."""
    writer = gguf.GGUFWriter(file, architecture(model.config))
    writer.add_name(model.config.model_type)
    writer.add_vocab_size(model.config.vocab_size)
    writer.add_head_count(model.config.num_attention_heads)
    writer.add_head_count_kv(model.config.num_key_value_heads)
    for name, weight in tensors(model):
        kind = kind_of(name, weight, mix)
        writer.add_tensor(name, store(weight, kind), raw_dtype=kind)
    finish(writer)
    return file


def convert(model: Any, folder: Path, mix: str, store: Store = rounded) -> Path:
    """Write `model` beside its settings, and give it the weights that transformers reads from that file."""
    model.config.save_pretrained(folder)
    file = write(model, folder / FILE, mix, store)
    read = load_gguf_checkpoint(str(file), return_tensors=True, model_to_load=model)["tensors"]
    for name, weight in model.named_parameters():
        weight.copy_(read[name])
    return file
