"""Moves between lanes. The expected lanes are written out one at a time, as the ISA manual describes them."""

import numpy as np
import pytest

from dev import interpreter
from interpreter import small_kernels

LANES = range(64)
OLD = 1000


def within_row(lane, source):
    return source if source // 16 == lane // 16 else None


# The compiler's number for a DPP control, and the lane that a lane then reads.
CONTROLS = {
    "quad_perm": (0b00_11_01_10, lambda lane: lane - lane % 4 + (2, 1, 3, 0)[lane % 4]),
    "row_shl": (0x103, lambda lane: within_row(lane, lane + 3)),
    "row_shr": (0x115, lambda lane: within_row(lane, lane - 5)),
    "row_ror": (0x122, lambda lane: lane - 2 if lane % 16 >= 2 else lane + 14),
    "wave_shl": (0x130, lambda lane: lane + 1 if lane < 63 else None),
    "wave_rol": (0x134, lambda lane: (lane + 1) % 64),
    "wave_shr": (0x138, lambda lane: lane - 1 if lane else None),
    "wave_ror": (0x13C, lambda lane: (lane - 1) % 64),
    "row_mirror": (0x140, lambda lane: lane // 16 * 16 + 15 - lane % 16),
    "row_half_mirror": (0x141, lambda lane: lane // 8 * 8 + 7 - lane % 8),
    "row_bcast15": (0x142, lambda lane: (None, 15, 31, 47)[lane // 16]),
    "row_bcast31": (0x143, lambda lane: (None, None, 31, 31)[lane // 16]),
}
# The row mask, the bank mask, and whether a lane with no source gets 0.
MODES = [(15, 15, 0), (15, 15, 1), (0b1010, 0b0111, 0), (0b1100, 0b1101, 1)]
MOVES = "#define MOVE __builtin_amdgcn_update_dpp" + "".join(
    f"""
KERNEL {name}(int* out, u64 enabled) {{
  if (enabled >> THREAD & 1) {{
""" + "".join(
        f"out[{64 * n} + THREAD] = MOVE({OLD}, int(THREAD) + 1, {code}, {r}, {b}, {z});"
        for n, (r, b, z) in enumerate(MODES)
    ) + "}}"
    for name, (code, _) in CONTROLS.items()
)  # fmt: skip
OTHERS = r"""
#define ADD(control) "s_nop 1\n v_add_u32_dpp %0, %0, %0 " control "\n"
KERNEL scan_in_place(int* x) {
  int v = x[THREAD];
  asm volatile(ADD("row_shr:1 bound_ctrl:1") ADD("row_shr:2 bound_ctrl:1") ADD("row_shr:4 bound_ctrl:1")
               ADD("row_shr:8 bound_ctrl:1") ADD("row_bcast:15 row_mask:0xa") ADD("row_bcast:31 row_mask:0xc")
               : "+v"(v));
  x[THREAD] = v;
}
KERNEL rotate_in_place(int* x) {
  int v = x[THREAD];
  asm volatile("s_nop 1\n v_mov_b32_dpp %0, %0 wave_ror:1" : "+v"(v));
  x[THREAD] = v;
}
KERNEL compilers_scan(int* total, int* x) {
  if (THREAD % 5) x[THREAD] = __atomic_fetch_add(total, x[THREAD], __ATOMIC_RELAXED);
}
KERNEL shuffles(int* x, int* order) {
  int v = x[THREAD];
  x[THREAD] = __builtin_amdgcn_ds_bpermute(4 * order[THREAD], v);
  x[64 + THREAD] = __builtin_amdgcn_ds_permute(4 * order[THREAD], v);
  x[128 + THREAD] = __builtin_amdgcn_ds_swizzle(v, 5 << 10 | 31);
  x[192 + THREAD] = __builtin_amdgcn_readlane(v, 37);
  if (THREAD >= 9) x[256 + THREAD] = __builtin_amdgcn_readfirstlane(v);
  x[320 + THREAD] = __builtin_popcountl(__builtin_amdgcn_ballot_w64(v > 0));
}
"""


@pytest.fixture(scope="module")
def program():
    return small_kernels.build(MOVES + OTHERS, "-mllvm", "-amdgpu-atomic-optimizer-strategy=DPP")


@pytest.fixture
def values():
    return np.random.default_rng(0).integers(-1000, 1000, 64, np.int32)


@pytest.mark.parametrize("enabled", [2**64 - 1, 0xF7FF_3FFD_FFFF_6EFB], ids=["all-lanes", "some-lanes"])
@pytest.mark.parametrize("control", CONTROLS)
def test_dpp_controls(program, control, enabled):
    def expected(lane, rows, banks, zero_fills):
        source = CONTROLS[control][1](lane)
        if not enabled >> lane & 1:
            return -1
        if not rows >> lane // 16 & banks >> lane % 16 // 4 & 1:
            return OLD
        if source is None or not enabled >> source & 1:
            return 0 if zero_fills else OLD
        return source + 1

    out = np.full((len(MODES), 64), -1, np.int32)
    interpreter.launch(program, control, grid=1, block=64, arguments=[out, np.uint64(enabled)])
    assert out.tolist() == [[expected(lane, *mode) for lane in LANES] for mode in MODES]


@pytest.mark.parametrize(
    ("kernel", "reference"), [("scan_in_place", np.cumsum), ("rotate_in_place", lambda x: np.roll(x, 1))]
)
def test_dpp_whose_destination_is_its_source(program, values, kernel, reference):
    expected = reference(values)
    interpreter.launch(program, kernel, grid=1, block=64, arguments=[values])
    assert values.tolist() == expected.tolist()


def test_the_scan_that_llvm_makes_of_an_atomic_add(program, values):
    """LLVM's own DPP sequence holds the interpreter to the hardware, and not to our reading of the manual."""
    taking_part, total = np.arange(64) % 5 != 0, np.array([7], np.int32)
    sums = np.cumsum([7, *values[taking_part]])
    counts = interpreter.launch(program, "compilers_scan", grid=1, block=64, arguments=[total, values])
    assert [*values[taking_part], *total] == sums.tolist()
    assert counts.buffers["argument 0"].written == 4
    listing = " ".join(each.text for each in program.instructions.values() if "_dpp" in each.text)
    assert counts.opcodes["v_add_u32"] >= 6 and "row_bcast:31" in listing


def test_permutes_and_lane_reads(program, values):
    order = np.random.default_rng(1).permutation(64).astype(np.int32)
    out = np.zeros((6, 64), np.int32)
    out[0] = values
    interpreter.launch(program, "shuffles", grid=1, block=64, arguments=[out, order])
    assert out.tolist() == [
        values[order].tolist(),
        values[order.argsort()].tolist(),
        [values[lane ^ 5] for lane in LANES],
        [values[37]] * 64,
        [0] * 9 + [values[9]] * 55,
        [(values > 0).sum()] * 64,
    ]
