"""Undoes what llama.cpp's converter did to a tensor's order, shape and values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from vllm_gfx.gguf import names
from vllm_gfx.gguf.contents import Contents

BY_VALUE_HEAD = ("attn_gate", "ssm_alpha", "ssm_beta", "ssm_a", "ssm_dt")
AFTER_KEYS = ("attn_qkv", "ssm_conv1d")


def by_pixel(tensor: Tensor) -> Tensor:
    """The last dimension is a patch of an image, which the file has colour by colour."""
    return torch.unflatten(tensor, -1, (3, -1)).mT.flatten(-2)


@dataclass(frozen=True)
class Original:
    contents: Contents
    text: Any
    """The language model's settings."""
    read: Callable[[str], Tensor]
    """Gives a tensor's values as they are stored."""

    @property
    def is_qwen35(self) -> bool:
        return self.contents.architecture.startswith("qwen35")

    def name(self, name: str) -> str | None:
        contents = self.contents
        if contents.projector == "gemma3" and names.is_vision(name) and self.has_swapped_mlps:
            name = (
                name.replace("ffn_up", "ffn_down") if "ffn_up" in name else name.replace("ffn_down", "ffn_up")
            )
        return names.original(name, contents.architecture, self.text.num_hidden_layers, contents.projector)

    @property
    def has_swapped_mlps(self) -> bool:
        """As the first mmproj files of Gemma 3 have."""
        outputs, inputs = self.contents.tensors["v.blk.0.ffn_up.weight"].shape
        return outputs < inputs

    def by_key_head(self, tensor: Tensor) -> Tensor:
        """The file has the first value head of every key head, and then the second of each."""
        keys, values = self.text.linear_num_key_heads, self.text.linear_num_value_heads
        return torch.unflatten(tensor, 0, (values // keys, keys, -1)).transpose(0, 1).flatten(0, 2)

    def rows(self, name: str, tensor: Tensor) -> Tensor:
        """Reorders the first dimension of a tensor, or a number for each of its rows."""
        role = names.split(name)[1].partition(".")[0]
        if self.contents.architecture == "llama" and role in ("attn_q", "attn_k"):
            return torch.unflatten(tensor, 0, (-1, self.text.head_dim // 2, 2)).transpose(1, 2).flatten(0, 2)
        if self.is_qwen35 and role in AFTER_KEYS:
            keys = 2 * self.text.linear_num_key_heads * self.text.linear_key_head_dim
            return torch.cat([tensor[:keys], self.by_key_head(tensor[keys:])])
        return self.by_key_head(tensor) if self.is_qwen35 and role in BY_VALUE_HEAD else tensor

    def columns(self, name: str) -> Tensor:
        """The file's column for each of a linear layer's inputs."""
        stored = torch.arange(self.contents.tensors[name].shape[-1])
        return self.by_key_head(stored) if name.endswith("ssm_out.weight") else stored

    def values(self, name: str) -> Tensor:
        if names.is_vision(name):
            return self.of_tower(name, self.read(name))
        tensor = self.rows(name, self.read(name))
        if name.endswith("norm.weight") and "ssm_norm" not in name:
            return tensor - 1 if self.is_qwen35 or self.contents.architecture == "gemma3" else tensor
        if name.endswith(".ssm_a"):
            return tensor.neg().log()
        if name.endswith("ssm_conv1d.weight"):
            return tensor[:, None]
        return tensor.reshape(1, -1) if name.endswith("ffn_gate_inp_shexp.weight") else tensor

    def of_tower(self, name: str, tensor: Tensor) -> Tensor:
        projector = self.contents.projector
        if name == "v.patch_embd.weight" and projector == "qwen3vl_merger":
            return torch.stack([tensor, self.read(names.SECOND_FRAME)], 2)
        if name == "v.patch_embd.weight" and projector in ("gemma4v", "gemma4uv"):
            return by_pixel(tensor.flatten(1))
        if name.startswith("v.patch_norm.1."):
            return by_pixel(tensor)
        if name == "v.position_embd.weight" and projector == "gemma4uv":
            return tensor.transpose(0, 1)
        if name.endswith(("_min", "_max")):
            return tensor.reshape(())
        return tensor - 1 if name == "mm.soft_emb_norm.weight" else tensor
