"""vLLM's autotuned kernels, each with one configuration: our table's for a kind of chip, or the tuned one."""

from functools import cache
from typing import Any, NoReturn

import triton
from triton.runtime.autotuner import Autotuner, Heuristics

from vllm_gfx_kernels.tiles import CDNA, DELTA_NET, LAUNCHER_SETTINGS, MAMBA, candidates

SIZES = ("H", "K", "V", "nheads", "hdim", "dstate", "chunk_size")
"""The arguments that give a layer's shape."""


@cache
def config(name: str, chip: str, values: tuple[int, ...]) -> triton.Config:
    *sizes, waves = values
    return triton.Config(
        dict(zip((DELTA_NET | MAMBA)[name][0], sizes, strict=True)),
        num_warps=waves,
        num_stages=2 if chip == CDNA else 1,  # A second stage holds the next operands in registers.
        pre_hook=lambda _: (
            None
        ),  # Mamba's launcher would keep a configuration that has none, and ask no more.
    )


class Fixed(Autotuner):  # type: ignore[misc]
    """Still an autotuner, because vLLM's launchers read its `keys`, `best_config` and `fn`."""

    def __init__(self, inner: Any, tuner: Any, name: str, chip: str) -> None:
        self.name, self.chip = name, chip
        default = config(name, chip, (DELTA_NET | MAMBA)[name][1][chip])
        super().__init__(
            inner, tuner.arg_names, [default], tuner.keys, reset_to_zero=None, restore_value=None
        )

    def run(self, *positional: Any, **named: Any) -> Any:
        sizes = (named[each] for each in SIZES if each in named)
        values = candidates.recurrent(candidates.ANY_TOKENS, self.chip, self.name, *sizes)
        self.configs = [config(self.name, self.chip, values)]
        return super().run(*positional, **named)

    def __call__(self) -> NoReturn:
        """vLLM hides a replacement behind a wrapper unless it is callable, as a plain Triton kernel is."""
        raise TypeError("launch a kernel as kernel[grid](...)")


def has_settings(name: str, chip: str) -> bool:
    return chip in (DELTA_NET | MAMBA)[name][1]


def kernel(stock: Any, name: str, chip: str) -> Fixed:
    """`stock` is an autotuner, with or without heuristics around it."""
    tuner, computed = (stock.fn, stock.values) if isinstance(stock, Heuristics) else (stock, {})
    settings = LAUNCHER_SETTINGS.get(name, {}).get(chip, {})
    computed = computed | {key: lambda _, value=value: value for key, value in settings.items()}
    return Fixed(triton.heuristics(computed)(tuner.fn) if computed else tuner.fn, tuner, name, chip)
