"""The DS instructions that access the workgroup's local data share."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from dev.interpreter.memory import whole
from dev.interpreter.operands import Operands
from dev.interpreter.transfer import HALF_LOADS, UPDATES, Format, Locator, Update, atomically
from dev.interpreter.wave import Action, Wave

WORDS = {f"b{32 * n}": Format(4 * n) for n in (1, 2, 3, 4)}
READS = WORDS | {f"{kind}{8 * n}": Format(n, is_signed=kind == "i") for kind in "ui" for n in (1, 2)}
READS |= {
    name + end: replace(READS[name], skip=skip, is_half=True)
    for name in ("u8", "i8", "u16")
    for end, skip in HALF_LOADS.items()
}
WRITES = WORDS | {
    f"b{8 * n}{end}": Format(n, skip=skip) for n in (1, 2) for end, skip in (("", 0), ("_d16_hi", 2))
}
ATOMICS = {
    **{f"ds_{name}{{}}_u32": UPDATES[name] for name in ("add", "sub")},
    **{f"ds_{name}{{}}_b32": UPDATES[name] for name in ("and", "or", "xor")},
    **{f"ds_{name}{{}}_u32": UPDATES[f"u{name}"] for name in ("min", "max")},
    **{f"ds_{name}{{}}_i32": UPDATES[f"s{name}"] for name in ("min", "max")},
}


def locators(operands: Operands, stride: int | None) -> list[Locator]:
    """One place, or with a `stride` the two of a paired instruction. Addresses wrap at 32 bits."""
    operands.counts_on("lds")
    address = operands.lanes(operands.take())

    def at(offset: int) -> Locator:
        return lambda wave: whole(wave.lds, wave.enabled, (address(wave) + offset).astype(np.int64))

    if stride is None:
        return [at(operands.number("offset"))]
    return [at(stride * operands.number(name)) for name in ("offset0", "offset1")]


def read(format: Format, stride: int | None, operands: Operands) -> Action:
    target, places = operands.take(), locators(operands, stride)
    first = format.use(operands, target, write=True, times=len(places))

    def run(wave: Wave) -> None:
        for index, pieces in enumerate([locate(wave) for locate in places]):
            format.load(wave, first + index * format.registers, pieces)

    return run


def write(format: Format, stride: int | None, operands: Operands) -> Action:
    stores = [(format.use(operands, operands.take()), locate) for locate in locators(operands, stride)]

    def run(wave: Wave) -> None:
        for first, locate in stores:
            format.store(wave, first, locate(wave))

    return run


def atomic(update: Update, operands: Operands) -> Action:
    returned = (
        operands.use(operands.take(), 1, vector=True, write=True) if "_rtn" in operands.opcode else None
    )
    (locate,) = locators(operands, None)
    data = [operands.use(operands.take(), 1, vector=True)]
    return lambda wave: atomically(update, wave, data, returned, locate(wave))


BUILDERS: dict[str, Callable[[Operands], Action]] = {
    **{f"ds_read_{name}": partial(read, format, None) for name, format in READS.items()},
    **{f"ds_write_{name}": partial(write, format, None) for name, format in WRITES.items()},
    **{
        f"ds_{build.__name__}2{spacing}_{name}": partial(build, WORDS[name], WORDS[name].size * elements)
        for build in (read, write)
        for spacing, elements in (("", 1), ("st64", 64))
        for name in ("b32", "b64")
    },
    **{name.format(end): partial(atomic, update) for name, update in ATOMICS.items() for end in ("", "_rtn")},
}
