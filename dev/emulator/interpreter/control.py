"""Branches, calls, waits and barriers."""

from collections.abc import Callable
from functools import partial
from operator import not_

from dev.emulator.interpreter.faults import Trap
from dev.emulator.interpreter.lockstep import Scalar, each
from dev.emulator.interpreter.operands import U64, Operands, signed
from dev.emulator.interpreter.registers import EXEC, VCC
from dev.emulator.interpreter.wave import Action, Wave

CONDITIONS: dict[str, Callable[[Wave], Scalar]] = {
    "s_branch": lambda wave: True,
    "s_cbranch_scc0": lambda wave: each(not_, wave.scc),
    "s_cbranch_scc1": lambda wave: wave.scc,
    "s_cbranch_vccz": lambda wave: each(not_, wave.pair(VCC)),
    "s_cbranch_vccnz": lambda wave: wave.pair(VCC),
    "s_cbranch_execz": lambda wave: each(not_, wave.pair(EXEC)),
    "s_cbranch_execnz": lambda wave: wave.pair(EXEC),
}
NO_EFFECT = ("s_nop", "v_nop", "s_setprio", "s_sleep", "s_dcache_inv", "buffer_wbinvl1", "buffer_wbinvl1_vol")


def branch(operands: Operands) -> Action:
    taken, distance = CONDITIONS[operands.opcode], 4 * signed(operands.immediate(), 16)
    if "vcc" in operands.opcode:
        operands.use("vcc", 2, vector=False)

    return lambda wave: wave.jump(each(lambda yes: wave.pc + distance if yes else wave.pc, taken(wave)))


def move_pc(operands: Operands, *, saves: bool, jumps: bool) -> Action:
    write = operands.scalar_writer(operands.take(), 2) if saves else None
    read = operands.scalar(operands.take(), U64) if jumps else None

    def run(wave: Wave) -> None:
        following = wave.pc
        if read:
            wave.jump(read(wave))
        if write:
            write(wave, following)

    return run


def wait(operands: Operands) -> Action:
    bits = operands.immediate()
    fields = {"vmcnt": (bits & 15 | bits >> 14 << 4, 63), "lgkmcnt": (bits >> 8 & 15, 15)}
    limits = {name: most for name, (most, no_wait) in fields.items() if most != no_wait}
    return lambda wave: wave.waits.wait(limits)


def pause(operands: Operands, *, ends: bool) -> Action:
    def run(wave: Wave) -> None:
        wave.paused, wave.ended = True, ends

    return run


def trap(operands: Operands) -> Action:
    number = operands.immediate()

    def run(wave: Wave) -> None:
        raise Trap(f"trap {number}")

    return run


def nothing(operands: Operands) -> Action:
    operands.immediate()
    return lambda wave: None


BUILDERS: dict[str, Callable[[Operands], Action]] = {
    **dict.fromkeys(CONDITIONS, branch),
    **dict.fromkeys(NO_EFFECT, nothing),
    "s_getpc_b64": partial(move_pc, saves=True, jumps=False),
    "s_setpc_b64": partial(move_pc, saves=False, jumps=True),
    "s_swappc_b64": partial(move_pc, saves=True, jumps=True),
    "s_waitcnt": wait,
    "s_barrier": partial(pause, ends=False),
    "s_endpgm": partial(pause, ends=True),
    "s_trap": trap,
}
