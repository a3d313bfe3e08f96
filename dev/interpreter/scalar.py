"""The scalar ALU."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from dev.interpreter.lockstep import Scalar, each
from dev.interpreter.operands import Operands, Type, signed, split_signature
from dev.interpreter.registers import EXEC
from dev.interpreter.wave import Action, Wave


@dataclass(frozen=True)
class Op:
    """In a signature, the source "scc" is that flag and "old" is the destination's value.

    `scc` gives the new flag from the result, before it is cut to size, and the sources.
    """

    signature: str
    compute: Callable[..., int]
    scc: Callable[..., bool] | None = None


def nonzero(bits: int) -> Callable[..., bool]:
    return lambda result, *_: result % (1 << bits) != 0


def carry(result: int, *_: int) -> bool:
    return result >> 32 != 0


def overflow(result: int, *_: int) -> bool:
    return result != signed(result, 32)


def extract(type: Type, value: int, field: int) -> int:
    offset, width = field % type.bits, field >> 16 & 0x7F
    part = value >> offset & (1 << width) - 1
    return signed(part, width) if width and type.kind == "i" else part


LOGIC: dict[str, Callable[[int, int], int]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "andn2": lambda a, b: a & ~b,
    "orn2": lambda a, b: a | ~b,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
}
RELATIONS = {name: getattr(operator, name) for name in ("eq", "gt", "ge", "lt", "le")} | {"lg": operator.ne}


def bitwise(n: int) -> Iterator[tuple[str, Op]]:
    """The instructions that come in 32 and 64 bits."""
    b, i, flag = f"b{n}", f"i{n}", nonzero(n)
    for name, function in LOGIC.items():
        yield f"s_{name}_{b}", Op(f"{b} = {b} {b}", function, flag)
    yield f"s_mov_{b}", Op(f"{b} = {b}", lambda a: a)
    yield f"s_cmov_{b}", Op(f"{b} = {b} old scc", lambda a, old, scc: a if scc else old)
    yield f"s_cselect_{b}", Op(f"{b} = {b} {b} scc", lambda x, y, scc: x if scc else y)
    yield f"s_not_{b}", Op(f"{b} = {b}", operator.invert, flag)
    yield f"s_brev_{b}", Op(f"{b} = {b}", lambda a: int(f"{a:0{n}b}"[::-1], 2))
    yield f"s_lshl_{b}", Op(f"{b} = {b} u32", lambda a, by: a << by % n, flag)
    yield f"s_lshr_{b}", Op(f"{b} = {b} u32", lambda a, by: a >> by % n, flag)
    yield f"s_ashr_{i}", Op(f"{i} = {i} u32", lambda a, by: a >> by % n, flag)
    yield f"s_bfm_{b}", Op(f"{b} = u32 u32", lambda width, offset: (1 << width % n) - 1 << offset % n)
    for t in (f"u{n}", i):
        yield f"s_bfe_{t}", Op(f"{t} = {t} u32", partial(extract, Type.named(t)), flag)
    yield f"s_bcnt0_i32_{b}", Op(f"i32 = {b}", lambda a: n - a.bit_count(), flag)
    yield f"s_bcnt1_i32_{b}", Op(f"i32 = {b}", int.bit_count, flag)
    yield f"s_ff1_i32_{b}", Op(f"i32 = {b}", lambda a: (a & -a).bit_length() - 1)
    yield f"s_flbit_i32_{b}", Op(f"i32 = {b}", lambda a: n - a.bit_length() if a else -1)
    yield f"s_bitset0_{b}", Op(f"{b} = u32 old", lambda bit, old: old & ~(1 << bit % n))
    yield f"s_bitset1_{b}", Op(f"{b} = u32 old", lambda bit, old: old | 1 << bit % n)
    yield f"s_bitcmp0_{b}", Op(f"= {b} u32", lambda a, bit: ~a >> bit % n & 1, flag)
    yield f"s_bitcmp1_{b}", Op(f"= {b} u32", lambda a, bit: a >> bit % n & 1, flag)


def ordered(kind: str) -> Iterator[tuple[str, Op]]:
    """The instructions that come signed and unsigned."""
    t = f"{kind}32"
    for name, relation in RELATIONS.items():
        yield f"s_cmp_{name}_{t}", Op(f"= {t} {t}", relation, nonzero(1))
        yield f"s_cmpk_{name}_{t}", Op(f"= {t} {kind}16", relation, nonzero(1))
    yield f"s_min_{t}", Op(f"{t} = {t} {t}", min, lambda _, a, b: a < b)
    yield f"s_max_{t}", Op(f"{t} = {t} {t}", max, lambda _, a, b: a > b)
    yield f"s_mul_hi_{t}", Op(f"{t} = {t} {t}", lambda a, b: a * b >> 32)


def shift_add(by: int, a: int, b: int) -> int:
    return (a << by) + b


OPS = {
    **dict([*bitwise(32), *bitwise(64), *ordered("u"), *ordered("i")]),
    **{f"s_lshl{n}_add_u32": Op("u32 = u32 u32", partial(shift_add, n), carry) for n in (1, 2, 3, 4)},
    **{f"s_cmp_{name}_u64": Op("= u64 u64", RELATIONS[name], nonzero(1)) for name in ("eq", "lg")},
    "s_add_u32": Op("u32 = u32 u32", operator.add, carry),
    "s_sub_u32": Op("u32 = u32 u32", operator.sub, carry),
    "s_addc_u32": Op("u32 = u32 u32 scc", lambda a, b, scc: a + b + scc, carry),
    "s_subb_u32": Op("u32 = u32 u32 scc", lambda a, b, scc: a - b - scc, carry),
    "s_add_i32": Op("i32 = i32 i32", operator.add, overflow),
    "s_sub_i32": Op("i32 = i32 i32", operator.sub, overflow),
    **{f"s_{name}_u64": Op("u64 = u64 u64", getattr(operator, name)) for name in ("add", "sub", "mul")},
    "s_mul_i32": Op("i32 = i32 i32", operator.mul),
    "s_abs_i32": Op("i32 = i32", abs, nonzero(32)),
    "s_absdiff_i32": Op("i32 = i32 i32", lambda a, b: abs(signed(a - b, 32)), nonzero(32)),
    "s_flbit_i32": Op("i32 = i32", lambda a: 32 - max(a, ~a).bit_length() if a not in (0, -1) else -1),
    "s_movk_i32": Op("i32 = i16", lambda k: k),
    "s_cmovk_i32": Op("i32 = i16 old scc", lambda k, old, scc: k if scc else old),
    "s_addk_i32": Op("i32 = i16 old", operator.add, overflow),
    "s_mulk_i32": Op("i32 = i16 old", operator.mul),
    "s_sext_i32_i8": Op("i32 = u32", lambda a: signed(a, 8)),
    "s_sext_i32_i16": Op("i32 = u32", lambda a: signed(a, 16)),
    "s_pack_ll_b32_b16": Op("u32 = u32 u32", lambda a, b: a & 0xFFFF | b << 16),
    "s_pack_lh_b32_b16": Op("u32 = u32 u32", lambda a, b: a & 0xFFFF | b & 0xFFFF0000),
    "s_pack_hl_b32_b16": Op("u32 = u32 u32", lambda a, b: a >> 16 | b << 16),
    "s_pack_hh_b32_b16": Op("u32 = u32 u32", lambda a, b: a >> 16 | b & 0xFFFF0000),
}


def source(operands: Operands, text: str, type_name: str) -> Callable[[Wave], Scalar]:
    type = Type.named(type_name)
    read = operands.scalar(text, type)
    return (lambda wave: each(signed, read(wave), type.bits)) if type.kind == "i" else read


def arithmetic(operands: Operands) -> Action:
    op = OPS[operands.opcode]
    results, sources = split_signature(op.signature)
    target = operands.take() if results else ""
    write = operands.scalar_writer(target, Type.named(results[0]).registers) if results else None

    def reader(name: str) -> Callable[[Wave], Scalar]:
        if name == "scc":
            return lambda wave: wave.scc
        return (
            source(operands, target, results[0]) if name == "old" else source(operands, operands.take(), name)
        )

    readers = [reader(name) for name in sources]

    def run(wave: Wave) -> None:
        values = [read(wave) for read in readers]
        result = each(op.compute, *values)
        if write:
            write(wave, result)
        if op.scc:
            wave.scc = each(op.scc, result, *values)

    return run


def save_exec(combine: Callable[[int, int], int], operands: Operands) -> Action:
    write = operands.scalar_writer(operands.take(), operands.mask.registers)
    read = operands.scalar(operands.take(), operands.mask)

    def run(wave: Wave) -> None:
        old, other = wave.mask(EXEC), read(wave)
        write(wave, old)
        wave.set_exec(each(combine, other, old))
        wave.scc = each(bool, wave.mask(EXEC))

    return run


BUILDERS: dict[str, Callable[[Operands], Action]] = {
    **dict.fromkeys(OPS, arithmetic),
    **{f"s_{name}_saveexec_b{n}": partial(save_exec, f) for name, f in LOGIC.items() for n in (32, 64)},
}
