"""A setting of 16-bit linear layers for the tuner's tests. Its default is slow, and two candidates are wrong."""

import importlib
from typing import Any

from torch import Tensor

from vllm_gfx_hardware import tuning

REPEATS = 8
PRODUCTS: list[None] = []
"""It gets an entry for each product that is made."""


def planted(tokens: int, rows: int, columns: int) -> list[str]:
    return ["repeated", "unwritten", "scaled", "once"]


def install() -> None:
    planted.__module__ = "vllm_gfx_kernels.extension"  # The worker looks for a setting only in our packages.
    vars(importlib.import_module(planted.__module__))["planted"] = setting = tuning.Setting(planted)
    method = importlib.import_module("vllm.model_executor.layers.linear").UnquantizedLinearMethod
    product = method.apply

    def apply(self: object, layer: Any, x: Tensor, bias: Tensor | None = None) -> Any:
        way = setting(len(x), *layer.weight.shape)
        out = x.new_empty(*x.shape[:-1], len(layer.weight))
        for _ in range({"repeated": REPEATS, "unwritten": 0}.get(way, 1)):
            PRODUCTS.append(None)
            out = product(self, layer, x, bias)
        return out * 1.05 if way == "scaled" else out

    method.apply = apply
