"""Scalar loads, and the global, flat, scratch and buffer instructions."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from dev.interpreter import addressing
from dev.interpreter.chip import Access
from dev.interpreter.faults import Unsupported
from dev.interpreter.lockstep import Lanes, column, each, scalar_of
from dev.interpreter.operands import U32, U64, Operands, signed
from dev.interpreter.transfer import HALF_LOADS, UPDATES, Format, Locator, Update, atomically, loaded
from dev.interpreter.wave import Action, Wave

Addressing = Callable[[Operands, str, int, Access], Locator]

ONE_LANE = np.ones((1, 1), bool)
SMALL = {"byte": 1, "short": 2}
DWORDS = {"dword": Format(4)} | {f"dwordx{n}": Format(4 * n) for n in (2, 3, 4)}
LOADS = DWORDS | {sign + name: Format(n, is_signed=sign == "s") for name, n in SMALL.items() for sign in "us"}
LOADS |= {
    name + end: replace(LOADS[whole], skip=skip, is_half=True)
    for name, whole in (("ubyte", "ubyte"), ("sbyte", "sbyte"), ("short", "ushort"))
    for end, skip in HALF_LOADS.items()
}
SCALAR_LOADS = {name: each for name, each in LOADS.items() if not each.is_half}
SCALAR_LOADS |= {f"dwordx{n}": Format(4 * n) for n in (8, 16)}
STORES = DWORDS | {
    name + end: Format(n, skip=skip) for name, n in SMALL.items() for end, skip in (("", 0), ("_d16_hi", 2))
}


def drop_cache_hints(operands: Operands) -> None:
    for hint in ("glc", "slc", "dlc", "th", "scope"):
        operands.flag(hint)


def scalar_load(format: Format, operands: Operands) -> Action:
    operands.counts_on("scalar", in_order=False)
    drop_cache_hints(operands)
    first = operands.use(operands.take(), format.registers, vector=False, write=True)
    base, text, extra = operands.scalar(operands.take(), U64), operands.take(), operands.number("offset")
    if text.lstrip("-").startswith("0x"):
        text, extra = "0", int(text, 0)
    offset, unit = operands.scalar(text, U32), min(format.size, 4)
    dtype = f"{'i' if format.is_signed else 'u'}{unit}"

    def run(wave: Wave) -> None:
        address = each(
            lambda base, offset: signed(base + offset + extra, 64) & -unit, base(wave), offset(wave)
        )
        lanes = Lanes(ONE_LANE, len(wave.groups))
        pieces = wave.memory.resolve(lanes, column(address, np.int64))
        words = loaded(lanes, pieces, format.size).view(dtype)[:, 0].astype(np.uint32)
        wave.set_words(first, [scalar_of(word) for word in words.T.tolist()])

    return run


def load(addresses: Addressing, format: Format, operands: Operands) -> Action:
    drop_cache_hints(operands)
    first = format.use(operands, operands.take(), write=True)
    locate = addresses(operands, operands.take(), format.size, "load")
    return lambda wave: format.load(wave, first, locate(wave))


def data_and_place(
    addresses: Addressing, format: Format, operands: Operands, access: Access
) -> tuple[int, Locator]:
    address, data = operands.take(), operands.take()
    if addresses is addressing.buffer:
        address, data = data, address
    drop_cache_hints(operands)
    return format.use(operands, data), addresses(operands, address, format.size, access)


def store(addresses: Addressing, format: Format, operands: Operands) -> Action:
    first, locate = data_and_place(addresses, format, operands, "store")
    return lambda wave: format.store(wave, first, locate(wave))


def atomic(addresses: Addressing, update: Update, operands: Operands, width: int = 1) -> Action:
    returns = operands.flag("glc") or "RETURN" in operands.modifiers.get("th", "")
    if returns and addresses is addressing.buffer:
        raise Unsupported("an atomic on a buffer that returns the old value")
    returned = operands.use(operands.take(), width, vector=True, write=True) if returns else None
    count = width * (2 if "cmpswap" in operands.opcode else 1)
    first, locate = data_and_place(addresses, Format(4 * count), operands, "load" if returns else "store")
    data = list(range(first, first + count, width))
    return lambda wave: atomically(update, wave, data, returned, locate(wave), width)


def family(prefix: str, addresses: Addressing) -> Iterator[tuple[str, Callable[[Operands], Action]]]:
    yield from ((f"{prefix}_load_{name}", partial(load, addresses, each)) for name, each in LOADS.items())
    yield from ((f"{prefix}_store_{name}", partial(store, addresses, each)) for name, each in STORES.items())
    yield from ((f"{prefix}_atomic_{name}", partial(atomic, addresses, f)) for name, f in UPDATES.items())
    yield f"{prefix}_atomic_cmpswap_x2", partial(atomic, addresses, UPDATES["cmpswap"], width=2)


BUILDERS: dict[str, Callable[[Operands], Action]] = {
    **{f"s_load_{name}": partial(scalar_load, each) for name, each in SCALAR_LOADS.items()},
    **dict(family("scratch", addressing.scratch)),
    **dict(family("global", addressing.global_)),
    **dict(family("flat", addressing.flat)),
    **dict(family("buffer", addressing.buffer)),
}
