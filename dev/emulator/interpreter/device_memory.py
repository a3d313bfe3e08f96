"""Scalar loads, and the global, flat and buffer instructions."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from dev.emulator.interpreter import addressing
from dev.emulator.interpreter.lockstep import Lanes, column, each, scalar_of
from dev.emulator.interpreter.operands import U32, U64, Operands, signed
from dev.emulator.interpreter.transfer import UPDATES, Format, Locator, Update, atomically, loaded
from dev.emulator.interpreter.wave import Action, Wave

Addressing = Callable[[Operands, str, int], Locator]

ONE_LANE = np.ones((1, 1), bool)
SMALL = {"byte": 1, "short": 2}
DWORDS = {"dword": Format(4)} | {f"dwordx{n}": Format(4 * n) for n in (2, 3, 4)}
LOADS = DWORDS | {sign + name: Format(n, is_signed=sign == "s") for name, n in SMALL.items() for sign in "us"}
STORES = DWORDS | {
    name + end: Format(n, skip=skip) for name, n in SMALL.items() for end, skip in (("", 0), ("_d16_hi", 2))
}


def drop_cache_hints(operands: Operands) -> None:
    operands.flag("glc")
    operands.flag("slc")


def scalar_load(count: int, operands: Operands) -> Action:
    operands.counts_on("lgkmcnt", in_order=False)
    drop_cache_hints(operands)
    first = operands.use(operands.take(), count, vector=False, write=True)
    base, text, extra = operands.scalar(operands.take(), U64), operands.take(), operands.number("offset")
    if text.lstrip("-").startswith("0x"):
        text, extra = "0", int(text, 0)
    offset = operands.scalar(text, U32)

    def run(wave: Wave) -> None:
        address = each(lambda base, offset: signed(base + offset + extra, 64) & ~3, base(wave), offset(wave))
        lanes = Lanes(ONE_LANE, len(wave.groups))
        pieces = wave.memory.resolve(lanes, column(address, np.int64))
        words = loaded(lanes, pieces, 4 * count).view(np.uint32)[:, 0]
        wave.set_words(first, [scalar_of(word) for word in words.T.tolist()])

    return run


def load(addresses: Addressing, format: Format, operands: Operands) -> Action:
    drop_cache_hints(operands)
    first = operands.use(operands.take(), format.registers, vector=True, write=True)
    locate = addresses(operands, operands.take(), format.size)
    return lambda wave: format.load(wave, first, locate(wave))


def data_and_place(addresses: Addressing, format: Format, operands: Operands) -> tuple[int, Locator]:
    address, data = operands.take(), operands.take()
    if addresses is addressing.buffer:
        address, data = data, address
    drop_cache_hints(operands)
    return operands.use(data, format.registers, vector=True), addresses(operands, address, format.size)


def store(addresses: Addressing, format: Format, operands: Operands) -> Action:
    first, locate = data_and_place(addresses, format, operands)
    return lambda wave: format.store(wave, first, locate(wave))


def atomic(addresses: Addressing, update: Update, operands: Operands) -> Action:
    returned = operands.use(operands.take(), 1, vector=True, write=True) if operands.flag("glc") else None
    count = 2 if operands.opcode.endswith("cmpswap") else 1
    first, locate = data_and_place(addresses, Format(4 * count), operands)
    return lambda wave: atomically(update, wave, list(range(first, first + count)), returned, locate(wave))


def family(prefix: str, addresses: Addressing) -> Iterator[tuple[str, Callable[[Operands], Action]]]:
    yield from ((f"{prefix}_load_{name}", partial(load, addresses, each)) for name, each in LOADS.items())
    yield from ((f"{prefix}_store_{name}", partial(store, addresses, each)) for name, each in STORES.items())
    if addresses is not addressing.buffer:
        yield from ((f"{prefix}_atomic_{name}", partial(atomic, addresses, f)) for name, f in UPDATES.items())


BUILDERS: dict[str, Callable[[Operands], Action]] = {
    "s_load_dword": partial(scalar_load, 1),
    **{f"s_load_dwordx{count}": partial(scalar_load, count) for count in (2, 4, 8, 16)},
    **dict(family("global", addressing.global_)),
    **dict(family("flat", addressing.flat)),
    **dict(family("buffer", addressing.buffer)),
}
