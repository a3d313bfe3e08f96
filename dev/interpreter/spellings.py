"""Later generations renamed many opcodes. The tables know each by its gfx9 name, where it has one."""

import re
from functools import cache

SIZES = {
    **{"u8": "ubyte", "i8": "sbyte", "b8": "byte", "u16": "ushort", "i16": "sshort", "b16": "short"},
    **{"b32": "dword", "b64": "dwordx2", "b96": "dwordx3", "b128": "dwordx4"},
    **{"b256": "dwordx8", "b512": "dwordx16"},
}
ACCESS = re.compile(rf"((?:s|global|flat|buffer|scratch)_(?:load|store))(_d16|_d16_hi)?_({'|'.join(SIZES)})")
# Each is applied in turn.
RENAMED = (
    (r"^v_(add|sub)(rev)?_co_ci_", lambda m: f"v_{m[1]}{'c' if m[1] == 'add' else 'b'}{m[2] or ''}_co_"),
    (r"^s_add_co_ci_", "s_addc_"),
    (r"^s_sub_co_ci_", "s_subb_"),
    (r"^(s_add|s_sub|s_addk|v_mad)_co_", r"\1_"),
    (r"_(nc|num)_", "_"),
    (r"^s_(and|or)_not1_", r"s_\1n2_"),
    (r"^s_ctz_", "s_ff1_"),
    (r"^s_clz_i32_u", "s_flbit_i32_b"),
    (r"^s_cls_i32$", "s_flbit_i32"),
    (r"^v_ctz_i32_b32$", "v_ffbl_b32"),
    (r"^v_clz_i32_u32$", "v_ffbh_u32"),
    (r"^v_cls_i32$", "v_ffbh_i32"),
    (r"_cvt_pk_rtz_", "_cvt_pkrtz_"),
    (r"^v_dot2acc_", "v_dot2c_"),
    (r"^v_accvgpr_(read|write|mov)_", "v_mov_"),
    (r"^ds_load", "ds_read"),
    (r"^ds_store", "ds_write"),
    (r"_2addr_stride64", "2st64"),
    (r"_2addr", "2"),
    (r"_atomic_(min|max)_i32$", r"_atomic_s\1"),
    (r"_atomic_(min|max)_u32$", r"_atomic_u\1"),
    (r"(_atomic_[a-z]+)_[ub]32$", r"\1"),
    (r"(_atomic_[a-z]+)_[ub]64$", r"\1_x2"),
)


@cache
def known_as(opcode: str) -> str:
    if access := ACCESS.fullmatch(opcode):
        return f"{access[1]}_{SIZES[access[3]]}{access[2] or ''}"
    for pattern, replacement in RENAMED:
        opcode = re.sub(pattern, replacement, opcode)
    return opcode
