"""A wrong kernel does not pass: it raises a fault, or gives another result."""

import numpy as np
import pytest

from dev import interpreter
from dev.setup import hip
from interpreter import small_kernels

LOADS = {
    "global": ('"global_load_dword %0, %2, off\\n global_load_dword %1, %2, off\\n"', "v", '"v"(x)'),
    "lds": ('"ds_read_b32 %0, %2\\n ds_read_b32 %1, %2\\n"', "v", '"v"(0)'),
    "scalar": ('"s_load_dword %0, %2, 0\\n s_load_dword %1, %2, 0\\n"', "s", '"s"(x)'),
    "flat": ('"flat_load_dword %0, %2\\n flat_load_dword %1, %2\\n"', "v", '"v"(x)'),
}
# Two loads, a wait, the load whose register is then read, and whether that is safe.
WAITS = [
    ("global", "s_nop 0", 0, False),
    ("global", "s_waitcnt lgkmcnt(0)", 0, False),
    ("global", "s_waitcnt vmcnt(1)", 0, True),
    ("global", "s_waitcnt vmcnt(1)", 1, False),
    ("global", "s_waitcnt vmcnt(0)", 1, True),
    ("lds", "s_waitcnt vmcnt(0)", 0, False),
    ("lds", "s_waitcnt lgkmcnt(1)", 0, True),
    ("lds", "s_waitcnt lgkmcnt(1)", 1, False),
    ("scalar", "s_waitcnt lgkmcnt(1)", 0, False),
    ("scalar", "s_waitcnt lgkmcnt(0)", 1, True),
    ("flat", "s_waitcnt vmcnt(0)", 0, False),
    ("flat", "s_waitcnt vmcnt(0) lgkmcnt(0)", 1, True),
]
KERNELS = """
KERNEL unknown_opcode(u32* x, i32 i) { *x = __builtin_amdgcn_s_memtime(); }
KERNEL unknown_modifier(f32* x, i32 i) { asm("v_add_f32_e64 %0, %0, %0 mul:2" : "+v"(x[THREAD])); }
KERNEL reads(u32* x, i32 i) { x[THREAD] = x[i + i32(THREAD)]; }
KERNEL reads_one(u32* x, i32 i) { x[THREAD] = x[i]; }
KERNEL writes(u32* x, i32 i) { x[i + i32(THREAD)] = 1; }
KERNEL uses_lds(u32* x, i32 i) { SHARED volatile u32 kept[64]; x[THREAD] = kept[i + THREAD]; }
KERNEL uses_scratch(u32* x, i32 i) { volatile u32 kept[64]; x[THREAD] = kept[i + THREAD]; }
KERNEL by_group(u32* x, i32 i) { if (GROUP % 2) x[GROUP == i ? THREAD : 0] = 1; }
KERNEL lacks_a_barrier(u32* x, i32 i) {
  SHARED volatile u32 kept[128];
  kept[THREAD] = 1, x[THREAD] = kept[127 - THREAD];
}
KERNEL one_group_waits(u32* x, i32 i) {
  asm volatile("global_load_dword v9, %0, off\\n s_cmp_lg_u32 %1, 0\\n s_cbranch_scc1 1\\n s_waitcnt 0\\n"
               "v_mov_b32 v9, v9" :: "v"(x), "s"(GROUP) : "v9", "scc");
}
KERNEL traps(u32* x, i32 i) { __builtin_trap(); }
KERNEL spins(volatile u32* x, i32 i) { while (!*x); }
KERNEL polynomial(const f32* x, f32* y) { f32 v = x[THREAD]; y[THREAD] = (v * 3.25f + 7.5f) * v - v; }
"""


def waiting_kernel(number, kind, wait, used):
    loads, file, address = LOADS[kind]
    return f"""KERNEL waits_{number}(u32* x, i32 i) {{
      u32 first, second;
      asm volatile({loads} "{wait}\\n v_mov_b32 v9, %{used}\\n s_waitcnt 0"
                   : "=&{file}"(first), "=&{file}"(second) : {address} : "v9", "memory");
    }}"""


@pytest.fixture(scope="module")
def program():
    return small_kernels.build(
        KERNELS + "".join(waiting_kernel(n, *case[:3]) for n, case in enumerate(WAITS))
    )


def run(program, kernel, index=0, **options):
    x = np.zeros(64, np.uint32)
    interpreter.launch(program, kernel, grid=1, block=64, arguments=[x, np.int32(index)], **options)
    return x


@pytest.mark.parametrize(
    ("kernel", "message"),
    [("unknown_opcode", "unknown opcode s_memtime"), ("unknown_modifier", "unknown modifier mul")],
)
def test_what_is_not_modelled_is_refused(program, kernel, message):
    with pytest.raises(interpreter.Unsupported, match=message):
        run(program, kernel)


@pytest.mark.parametrize(
    ("kernel", "inside", "outside", "place"),
    [
        ("reads", 0, 1, "offset 256 of argument 0"),
        ("reads", 0, -1, "offset -4 of argument 0"),
        ("reads_one", 63, 64, "offset 256 of argument 0"),
        ("writes", 0, 1, "offset 256 of argument 0"),
        ("uses_lds", 0, 1, "offset 256 of LDS"),
        ("uses_scratch", 0, 9, "of scratch"),
    ],
)
def test_an_access_out_of_bounds(program, kernel, inside, outside, place):
    run(program, kernel, inside)
    with pytest.raises(interpreter.OutOfBounds, match=place) as raised:
        run(program, kernel, outside)
    assert raised.value.__notes__[-1] == f"in wave 0 of workgroup (0, 0, 0) of {kernel}"


def test_a_fault_names_its_own_workgroup_and_wave(program):
    with pytest.raises(interpreter.OutOfBounds, match="lane 6 accesses 4 bytes at offset 280") as raised:
        interpreter.launch(
            program, "by_group", grid=9, block=128, arguments=[np.zeros(70, np.uint32), np.int32(5)]
        )
    assert raised.value.__notes__[-1] == "in wave 1 of workgroup (5, 0, 0) of by_group"


def test_one_workgroups_wait_does_not_serve_another(program):
    with pytest.raises(interpreter.NotWaitedFor) as raised:
        interpreter.launch(program, "one_group_waits", grid=2, block=1, arguments=[np.zeros(1), np.int32(0)])
    assert "workgroup (1, 0, 0)" in raised.value.__notes__[-1]


def test_a_missing_barrier_shows(program):
    x = np.zeros(128, np.float32)
    interpreter.launch(program, "lacks_a_barrier", grid=2, block=128, arguments=[x, np.int32(0)])
    assert np.isnan(x).any()


def test_a_null_pointer(program):
    with pytest.raises(interpreter.OutOfBounds, match="in no buffer"):
        interpreter.launch(program, "writes", grid=1, block=64, arguments=[None, np.int32(0)])


def test_too_much_lds(program):
    with pytest.raises(interpreter.OutOfBounds, match="needs 65792 bytes of LDS"):
        run(program, "uses_lds", dynamic_lds=65536)


def test_what_was_never_written_reads_as_nan(program):
    assert np.isnan(run(program, "uses_lds").view(np.float16)).all()


@pytest.mark.parametrize("number", range(len(WAITS)), ids=[f"{a}-{b}-{c}" for a, b, c, _ in WAITS])
def test_a_load_must_be_waited_for(program, number):
    if WAITS[number][-1]:
        run(program, f"waits_{number}", dynamic_lds=4)
        return
    with pytest.raises(interpreter.NotWaitedFor, match="is used before a wait"):
        run(program, f"waits_{number}", dynamic_lds=4)


def test_a_trap(program):
    with pytest.raises(interpreter.Trap):
        run(program, "traps")


def test_an_endless_loop(program):
    with pytest.raises(interpreter.Runaway):
        run(program, "spins", limit=1000)


def test_the_limit_is_for_each_wave(program):
    arguments = [np.zeros(256, np.uint32), np.int32(0)]
    assert (
        interpreter.launch(program, "writes", grid=50, block=256, arguments=arguments, limit=30).instructions
        > 1000
    )


def test_another_chips_code_is_refused():
    image = hip.compile_text("__attribute__((global)) void k() {}", "gfx942", ["-nogpuinc"]).read_bytes()
    with pytest.raises(interpreter.Unsupported, match="for gfx942, and not for gfx906"):
        interpreter.Program(image, hip.toolchain().objdump)


def test_a_flipped_bit_in_any_instruction_is_caught(program):
    """The bit is in a register number, a constant or a wait's count, so most of the results still decode."""
    x = np.linspace(1, 2, 64, dtype=np.float32)

    def is_right(image):
        y = np.zeros_like(x)
        try:
            changed = interpreter.Program(image, program.objdump)
            interpreter.launch(changed, "polynomial", grid=1, block=64, arguments=[x, y])
        except interpreter.Fault:
            return False
        return np.array_equal(y, (x * np.float32(3.25) + np.float32(7.5)) * x - x)

    assert is_right(program.code_object)
    function = program.functions["polynomial"]
    start = program.code_object.index(function.code)
    address, flipped = function.address, []
    while (instruction := program.instruction_at(address)).opcode != "s_endpgm":
        image = bytearray(program.code_object)
        image[start + address - function.address + ("lgkmcnt" in instruction.text)] ^= 1
        flipped.append((instruction.text, is_right(bytes(image))))
        address += 4 * len(instruction.words)
    assert len(flipped) >= 8
    assert [text for text, passed in flipped if passed] == []
