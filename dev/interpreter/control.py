"""Branches, calls, waits and barriers."""

from collections.abc import Callable
from functools import partial
from operator import not_

from dev.interpreter.faults import Trap, Unsupported
from dev.interpreter.lockstep import Scalar, each
from dev.interpreter.operands import U64, Operands, signed
from dev.interpreter.registers import EXEC, VCC
from dev.interpreter.wave import Action, Wave

CONDITIONS: dict[str, Callable[[Wave], Scalar]] = {
    "s_branch": lambda wave: True,
    "s_cbranch_scc0": lambda wave: each(not_, wave.scc),
    "s_cbranch_scc1": lambda wave: wave.scc,
    "s_cbranch_vccz": lambda wave: each(not_, wave.mask(VCC)),
    "s_cbranch_vccnz": lambda wave: wave.mask(VCC),
    "s_cbranch_execz": lambda wave: each(not_, wave.mask(EXEC)),
    "s_cbranch_execnz": lambda wave: wave.mask(EXEC),
}
# These concern time, caches or graphics, none of which is modelled.
NO_EFFECT = (
    *("s_nop", "v_nop", "s_setprio", "s_sleep", "s_clause", "s_delay_alu", "s_waitcnt_depctr", "s_wait_alu"),
    *("s_inst_prefetch", "s_set_inst_prefetch_distance", "s_barrier_signal"),
    *("s_dcache_inv", "buffer_wbinvl1", "buffer_wbinvl1_vol", "buffer_gl0_inv", "buffer_gl1_inv"),
    *("global_inv", "global_wb", "s_wait_bvhcnt", "s_wait_expcnt", "s_wait_samplecnt"),
)
# These have no effect with this operand, and are not modelled with any other.
HARMLESS = {"s_sendmsg": "sendmsg(MSG_DEALLOC_VGPRS)", "s_setreg_b32": "hwreg(HW_REG_FLAT_SCR_"}


def branch(operands: Operands) -> Action:
    taken, distance = CONDITIONS[operands.opcode], 4 * signed(operands.immediate(), 16)
    if "vcc" in operands.opcode:
        operands.use("vcc" if operands.chip.lanes == 64 else "vcc_lo", operands.mask.registers, vector=False)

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
    fields = {  # Each counter's limit, and the limit that means no wait.
        9: {"vmcnt": (bits & 15 | bits >> 14 << 4, 63), "lgkmcnt": (bits >> 8 & 15, 15)},
        10: {"vmcnt": (bits & 15 | bits >> 14 << 4, 63), "lgkmcnt": (bits >> 8 & 63, 63)},
        11: {"vmcnt": (bits >> 10, 63), "lgkmcnt": (bits >> 4 & 63, 63)},
        12: dict.fromkeys(operands.chip.counters.values(), (0, 63)),  # It waits for everything.
    }[operands.chip.generation]
    limits = {name: most for name, (most, no_wait) in fields.items() if most != no_wait}
    return lambda wave: wave.waits.wait(limits)


def wait_by_name(operands: Operands) -> Action:
    """The opcode names one counter or two, and each has a byte for its limit."""
    bits, names = operands.immediate(), operands.opcode.split("_")[2:]
    limits = {name: bits >> 8 * place & 63 for place, name in enumerate(reversed(names))}
    return lambda wave: wave.waits.wait(limits)


def pause(operands: Operands, *, ends: bool) -> Action:
    def run(wave: Wave) -> None:
        wave.paused, wave.ended = True, ends

    return run


def barrier_of_workgroup(operands: Operands) -> Action:
    if operands.immediate() != 0xFFFF:
        raise Unsupported("a named barrier")
    return pause(operands, ends=False)


def trap(operands: Operands) -> Action:
    number = operands.immediate()

    def run(wave: Wave) -> None:
        raise Trap(f"trap {number}")

    return run


def nothing(operands: Operands) -> Action:
    operands.immediate()
    return lambda wave: None


def harmless(operands: Operands) -> Action:
    if HARMLESS[operands.opcode] not in operands.instruction.text:
        raise Unsupported(f"unknown operand of {operands.opcode}")
    return nothing(operands)


BUILDERS: dict[str, Callable[[Operands], Action]] = {
    **dict.fromkeys(CONDITIONS, branch),
    **dict.fromkeys(NO_EFFECT, nothing),
    "s_getpc_b64": partial(move_pc, saves=True, jumps=False),
    "s_setpc_b64": partial(move_pc, saves=False, jumps=True),
    "s_swappc_b64": partial(move_pc, saves=True, jumps=True),
    **dict.fromkeys(HARMLESS, harmless),
    "s_waitcnt": wait,
    "s_waitcnt_vscnt": wait_by_name,
    **{
        f"s_wait_{name}cnt": wait_by_name
        for name in ("load", "store", "ds", "km", "loadcnt_ds", "storecnt_ds")
    },
    "s_barrier_wait": barrier_of_workgroup,
    "s_barrier": partial(pause, ends=False),
    "s_endpgm": partial(pause, ends=True),
    "s_trap": trap,
}
