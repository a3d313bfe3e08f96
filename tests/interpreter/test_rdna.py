"""What RDNA has and gfx9 lacks. The expected lanes are written out as the ISA manuals describe them."""

from functools import cache

import numpy as np
import pytest

from dev import interpreter
from interpreter import small_kernels

LANES, OLD, ORDER = range(32), 1000, (3, 3, 0, 15, 9, 8, 1, 2, 14, 4, 5, 7, 6, 13, 10, 11)
SELECTS = [sum(lane << 4 * n for n, lane in enumerate(ORDER[first : first + 8])) for first in (0, 8)]
EIGHT = sum(lane % 8 << 3 * n for n, lane in enumerate(ORDER[:8]))
MOVES = {
    "row_share": (f"update_dpp({OLD}, v, 0x155, 15, 15, 0)", lambda lane: lane // 16 * 16 + 5),
    "row_xmask": (f"update_dpp({OLD}, v, 0x166, 15, 15, 0)", lambda lane: lane ^ 6),
    "dpp8": (f"mov_dpp8(v, {EIGHT})", lambda lane: lane // 8 * 8 + ORDER[lane % 8] % 8),
    "own_row": (f"permlane16({OLD}, v, *SELECTS, 0, 0)", lambda lane: lane // 16 * 16 + ORDER[lane % 16]),
    "other_row": (f"permlanex16({OLD}, v, *SELECTS, 0, 0)", lambda lane: (lane < 16) * 16 + ORDER[lane % 16]),
    "bpermute": ("ds_bpermute(4 * (THREAD + 35), v)", lambda lane: (lane + 3) % 32),
}
KERNELS = "".join(
    f"KERNEL {name}(u32* x) {{ u32 v = x[THREAD]; x[THREAD] = __builtin_amdgcn_{call}; }}\n"
    for name, (call, _) in MOVES.items()
).replace("*SELECTS", "{}, {}".format(*SELECTS))
KERNELS += r"""
#ifdef __GFX12__
#define WAIT(n) "s_wait_loadcnt " #n
#else
#define WAIT(n) "s_waitcnt vmcnt(" #n ")"
#endif
#define AFTER_A_STORE(name, n) KERNEL name(u32* x) { \
  asm volatile("global_load_dword v9, %0, off\n global_store_dword %0, v0, off\n" WAIT(n) "\n v_mov_b32 v9, v9" \
               :: "v"(x) : "v9"); }
AFTER_A_STORE(waits_for_both, 0)
AFTER_A_STORE(waits_as_on_gfx9, 1)
#ifndef __GFX10__
KERNEL swaps(u32* x) {
  asm volatile("v_mov_b32 v8, %0\n v_mov_b32 v9, 7\n v_dual_mov_b32 v8, v9 :: v_dual_mov_b32 v9, v8\n"
               "v_lshl_add_u32 %0, v8, 8, v9" : "+v"(x[THREAD]) :: "v8", "v9");
}
#endif
"""
every_generation = pytest.mark.parametrize("target", ["gfx1030", "gfx1100", "gfx1201"])


@cache
def program(target, *flags):
    return small_kernels.build(KERNELS, *flags, target=target)


def run(target, kernel, *flags):
    x = np.arange(32, dtype=np.uint32)
    interpreter.launch(program(target, *flags), kernel, grid=1, block=32, arguments=[x])
    return x.tolist()


@every_generation
@pytest.mark.parametrize("move", MOVES)
def test_moves_between_lanes(target, move):
    assert run(target, move) == [MOVES[move][1](lane) for lane in LANES]


@every_generation
def test_a_store_does_not_push_a_load_through_its_counter(target):
    run(target, "waits_for_both")
    with pytest.raises(interpreter.NotWaitedFor, match="v9"):
        run(target, "waits_as_on_gfx9")


def test_both_halves_of_a_dual_instruction_read_before_either_writes():
    assert run("gfx1100", "swaps") == [(7 << 8) + lane for lane in LANES]


def test_waves_of_64_are_refused():
    with pytest.raises(interpreter.Unsupported, match="waves of 64 lanes on gfx1030"):
        run("gfx1030", "row_share", "-mwavefrontsize64")
