"""Moves between lanes, between a lane and a scalar register, and by a register's number."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dev.interpreter.faults import OutOfBounds, Unsupported
from dev.interpreter.lockstep import LANE, Array, Scalar, gather, scalar_of
from dev.interpreter.operands import U32, Operands
from dev.interpreter.vector_io import Reader, destination
from dev.interpreter.wave import Action, Wave


def in_lane(values: Array, lane: Array) -> Scalar:
    return scalar_of(gather(values, lane)[:, 0].tolist())


def read_lane(operands: Operands) -> Action:
    write, read = operands.scalar_writer(operands.take(), 1), operands.lanes(operands.take())
    lane = operands.column(operands.take(), U32)
    return lambda wave: write(wave, in_lane(read(wave), lane(wave) % wave.lanes))


def read_first_lane(operands: Operands) -> Action:
    write, read = operands.scalar_writer(operands.take(), 1), operands.lanes(operands.take())
    return lambda wave: write(wave, in_lane(read(wave), wave.enabled.on.argmax(axis=1, keepdims=True)))


def move_relative(moves_target: bool, operands: Operands) -> Action:
    """M0 says how far the source, or the target, lies after the register that is named."""
    target = operands.use(operands.take(), 1, vector=True, write=True)
    source, index = operands.use(operands.take(), 1, vector=True), operands.scalar("m0", U32)

    def run(wave: Wave) -> None:
        if not isinstance(offset := index(wave), int):
            raise Unsupported("M0 differs between workgroups")
        to, of = (target + offset, source) if moves_target else (target, source + offset)
        if max(to, of) >= operands.vgprs:
            raise OutOfBounds(f"v{max(to, of)} is beyond the kernel's {operands.vgprs} VGPRs")
        wave.v[to] = wave.enabled.choose(wave.v[of], wave.v[to])

    return run


def write_lane(operands: Operands) -> Action:
    target = operands.use(operands.take(), 1, vector=True, write=True)
    value, lane = operands.column(operands.take(), U32), operands.column(operands.take(), U32)

    def run(wave: Wave) -> None:
        wave.v[target] = np.where(lane(wave) % wave.lanes == LANE[: wave.lanes], value(wave), wave.v[target])

    return run


def swap(operands: Operands) -> Action:
    a, b = (operands.use(operands.take(), 1, vector=True, write=True) for _ in range(2))

    def run(wave: Wave) -> None:
        v, choose = wave.v, wave.enabled.choose
        v[a], v[b] = choose(v[b], v[a]), choose(v[a], v[b])

    return run


def permute_rows(other_row: int, operands: Operands) -> Action:
    """Two scalars have four bits for each lane of a row, which say the lane that it reads."""
    write, read = destination(operands, operands.take(), U32), operands.lanes(operands.take())
    low, high = (operands.column(operands.take(), U32) for _ in range(2))
    reads_disabled, zero_fills = map(bool, operands.numbers("op_sel", 2)[:2])
    lane = LANE[: operands.chip.lanes]

    def run(wave: Wave) -> None:
        chosen = np.where(lane & 8, high(wave), low(wave)) >> 4 * (lane & 7) & 15
        sources = (lane ^ other_row) & ~15 | chosen
        found = gather(wave.enabled.on, sources) | reads_disabled
        write(wave, gather(read(wave), sources) * found, wave.enabled & (found | zero_fills))

    return run


def addressed_lanes(operands: Operands) -> Reader:
    address, offset = operands.lanes(operands.take()), operands.number("offset")
    return lambda wave: (address(wave) + offset >> 2) % wave.lanes


def swizzled_lanes(operands: Operands) -> Reader:
    operands.flag("offset")
    pattern = operands.instruction.words[0] & 0xFFFF
    if pattern >= 0xC000:
        raise Unsupported("unknown swizzle: the rotate and FFT modes")
    if pattern & 0x8000:
        sources = LANE & ~3 | pattern >> 2 * (LANE & 3) & 3
    else:
        sources = LANE & 32 | ((LANE & pattern | pattern >> 5) ^ pattern >> 10) & 31
    return lambda wave: sources[None, : wave.lanes]


def pull(wave: Wave, sources: Array, values: Array) -> Array:
    return gather(wave.enabled.choose(values, 0), sources)


def push(wave: Wave, targets: Array, values: Array) -> Array:
    """Of several lanes that push to one, the highest wins."""
    on, targets, values = np.broadcast_arrays(wave.enabled.on, targets, values)
    received = np.zeros(on.shape, np.uint32)
    received[on.nonzero()[0], targets[on]] = values[on]
    return received


def through_lds(
    lanes: Callable[[Operands], Reader], move: Callable[[Wave, Array, Array], Array]
) -> Callable[[Operands], Action]:
    """These use the LDS's wiring and its counter, but none of its memory."""

    def build(operands: Operands) -> Action:
        operands.counts_on("lds")
        write = destination(operands, operands.take(), U32)
        others, values = lanes(operands), operands.lanes(operands.take())
        return lambda wave: write(wave, move(wave, others(wave), values(wave)), wave.enabled)

    return build


BUILDERS: dict[str, Callable[[Operands], Action]] = {
    "v_readlane_b32": read_lane,
    "v_readfirstlane_b32": read_first_lane,
    "v_writelane_b32": write_lane,
    "v_movrels_b32": partial(move_relative, False),
    "v_movreld_b32": partial(move_relative, True),
    "v_swap_b32": swap,
    "v_permlane16_b32": partial(permute_rows, 0),
    "v_permlanex16_b32": partial(permute_rows, 16),
    "ds_bpermute_b32": through_lds(addressed_lanes, pull),
    "ds_permute_b32": through_lds(addressed_lanes, push),
    "ds_swizzle_b32": through_lds(swizzled_lanes, pull),
}
