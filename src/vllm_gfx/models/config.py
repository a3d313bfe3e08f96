"""What a config.json says about a model. The file is the user's, so any key may be missing or of any type."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vllm_gfx import models

Config = Mapping[str, Any]


def section(config: Config, *names: str) -> Config:
    return next((config[name] for name in names if isinstance(config.get(name), dict)), {})


def count(config: Config, *names: str) -> int:
    sizes = (config.get(name) for name in names)
    return next((size for size in sizes if isinstance(size, int) and 0 < size < 2**31), 0)


@dataclass(frozen=True)
class Model:
    config: Config

    @property
    def text(self) -> Config:
        """The language model's settings, where a vision tower's stand beside them."""
        return {**self.config, **section(self.config, "text_config", "llm_config")}

    @property
    def family(self) -> models.Family | None:
        return models.family_of(str(self.config.get("model_type")))

    @property
    def has_experts(self) -> bool:
        return count(self.text, "num_local_experts", "num_experts", "n_routed_experts") > 1

    @property
    def heads(self) -> int:
        return count(self.text, "num_attention_heads", "n_head", "n_heads")

    @property
    def layers(self) -> int:
        return count(self.text, "num_hidden_layers", "n_layer", "n_layers")

    def splits_over(self, size: int) -> bool:
        """Whether a tensor-parallel size divides the heads. A few key heads may be copied instead."""
        keys = 0 if count(self.text, "kv_lora_rank") else count(self.text, "num_key_value_heads")
        heads = (self.heads, count(self.text, "linear_num_key_heads"), count(self.text, "mamba_num_heads"))
        return all(each % size == 0 for each in heads) and (keys % size == 0 or size % keys == 0)
