"""vLLM's autotuned kernels, each with the one configuration that our table has for a kind of chip."""

from typing import Any, NoReturn

import triton
from triton.runtime.autotuner import Autotuner, Heuristics

from vllm_gfx_kernels.tiles import CDNA, DELTA_NET, LAUNCHER_SETTINGS, MAMBA


class Fixed(Autotuner):  # type: ignore[misc]
    """Still an autotuner, because vLLM's launchers read its `keys`, `best_config` and `fn`."""

    def __call__(self) -> NoReturn:
        """vLLM hides a replacement behind a wrapper unless it is callable, as a plain Triton kernel is."""
        raise TypeError("launch a kernel as kernel[grid](...)")


def has_settings(name: str, chip: str) -> bool:
    return chip in (DELTA_NET | MAMBA)[name][1]


def kernel(stock: Any, name: str, chip: str) -> Fixed:
    """`stock` is an autotuner, with or without heuristics around it."""
    blocks, by_chip = (DELTA_NET | MAMBA)[name]
    *sizes, waves = by_chip[chip]
    # A second stage holds the next operands in registers, which CDNA can spare.
    stages = 2 if chip == CDNA else 1
    config = triton.Config(dict(zip(blocks, sizes, strict=True)), num_warps=waves, num_stages=stages)
    tuner, computed = (stock.fn, stock.values) if isinstance(stock, Heuristics) else (stock, {})
    settings = LAUNCHER_SETTINGS.get(name, {}).get(chip, {})
    computed = computed | {key: lambda _, value=value: value for key, value in settings.items()}
    inner = triton.heuristics(computed)(tuner.fn) if computed else tuner.fn
    return Fixed(inner, tuner.arg_names, [config], tuner.keys, reset_to_zero=None, restore_value=None)
