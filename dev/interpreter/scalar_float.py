"""Floating point on scalar registers, from gfx115x on. The vector ALU's table serves, read in one lane."""

from collections.abc import Callable
from functools import partial

from dev.interpreter.float_ops import OPS
from dev.interpreter.lockstep import scalar_of
from dev.interpreter.operands import Operands, Type, split_signature
from dev.interpreter.vector_io import HALVES, WHOLE, Part, source
from dev.interpreter.vector_op import Op
from dev.interpreter.wave import Action, Wave


def arithmetic(op: Op, part: Part, operands: Operands) -> Action:
    (result,), sources = split_signature(op.signature)
    target = "" if result == "mask" else operands.take()
    write = operands.scalar_writer(target, 1) if target else None
    readers = [
        source(operands, target, Type.named(result))
        if name == "old"
        else source(operands, operands.take(), Type.named(name), part)
        for name in sources
    ]

    def run(wave: Wave) -> None:
        values = op.compute(*[read(wave) for read in readers])[:, 0]
        if write:
            type = Type.named(result)
            write(wave, scalar_of(values.astype(type.dtype).view(type.unsigned).tolist()))
        else:
            wave.scc = scalar_of(values.tolist())

    return run


BUILDERS: dict[str, Callable[[Operands], Action]] = {
    **{
        prefix + name.removeprefix("v_"): partial(arithmetic, op, WHOLE)
        for name, op in OPS.items()
        for prefix in ("s_", "v_s_")
    },
    "s_cvt_hi_f32_f16": partial(arithmetic, OPS["v_cvt_f32_f16"], HALVES[1]),
}
