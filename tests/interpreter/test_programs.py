"""Small compiled kernels whose results are known, and what the interpreter counts in them."""

from collections import Counter
from dataclasses import astuple

import numpy as np
import pytest

from dev import interpreter
from interpreter import small_kernels

KERNELS = """
KERNEL axpy(const f32* x, f32* y, f32 a, u32 n) {
  u32 i = GROUP * 96 + THREAD;
  if (i < n) y[i] += a * x[i];
}
KERNEL gather(u32* const* rows, u32* out) { out[THREAD] = rows[THREAD % 2][THREAD]; }
KERNEL collatz(u32* x) {
  u32 steps = 0;
  for (u32 v = x[THREAD]; v != 1; steps++) v = v % 2 ? 3 * v + 1 : v / 2;
  x[THREAD] = steps;
}
KERNEL tree_sum(const i32* x, i32* sums) {
  SHARED i32 part[256];
  part[THREAD] = x[GROUP * 256 + THREAD];
  for (u32 half = 128; half; half /= 2) {
    BARRIER();
    if (THREAD < half) part[THREAD] += part[THREAD + half];
  }
  if (!THREAD) sums[GROUP] = part[0];
}
KERNEL histogram(const u8* x, u32* totals) {
  extern SHARED u32 bins[];
  if (THREAD < 16) bins[THREAD] = 0;
  BARRIER();
  __atomic_fetch_add(&bins[x[GROUP * 128 + THREAD]], 1, __ATOMIC_RELAXED);
  BARRIER();
  if (THREAD < 16) __atomic_fetch_add(&totals[THREAD], bins[THREAD], __ATOMIC_RELAXED);
}
KERNEL places(u32* out) {
  u32 group = (__builtin_amdgcn_workgroup_id_z() * 3 + __builtin_amdgcn_workgroup_id_y()) * 2 + GROUP;
  u32 row = __builtin_amdgcn_workitem_id_z() * __builtin_amdgcn_workgroup_size_y();
  u32 thread = (row + __builtin_amdgcn_workitem_id_y()) * __builtin_amdgcn_workgroup_size_x() + THREAD;
  out[group * 105 + thread] += group * 105 + thread;
}
DEVICE __attribute__((noinline)) void sort(i32* items, u32 n) {
  for (u32 i = 1; i < n; i++)
    for (u32 j = i; j && items[j] < items[j - 1]; j--) {
      i32 kept = items[j];
      items[j] = items[j - 1], items[j - 1] = kept;
    }
}
KERNEL sort_privately(i32* x, u32 n) {
  i32 own[80];
  for (u32 i = 0; i < n; i++) own[i] = x[THREAD * n + i];
  sort(own, n);
  for (u32 i = 0; i < n; i++) x[THREAD * n + i] = own[i];
}
KERNEL own_ways(const u32* turns, u32* out) {
  SHARED u32 ring[96];
  volatile u32 own[4] = {};
  u32 v = GROUP + THREAD;
  for (u32 turn = 0; turn < turns[GROUP]; turn++) {
    ring[THREAD] = v;
    BARRIER();
    v = ring[(THREAD + 1) % 96];
    BARRIER();
    if (THREAD > GROUP) own[turn % 4] = own[turn % 4] + v;
  }
  out[GROUP * 96 + THREAD] = own[0] + own[1] + own[2] + own[3] + __builtin_amdgcn_readlane(v, GROUP % 32);
}
KERNEL dots(const u32* a, const u32* b, f32* halves, i32* integers) {
  auto x = a[THREAD], y = b[THREAD];
  halves[THREAD] = __builtin_amdgcn_fdot2(__builtin_bit_cast(many<f16, 2>, x),
                                          __builtin_bit_cast(many<f16, 2>, y), 0.5f, false);
#if defined(__GFX11__) || defined(__GFX12__)
  integers[THREAD] = __builtin_amdgcn_sudot4(true, x, true, y, 3, false);
#else
  integers[THREAD] = __builtin_amdgcn_sdot4(x, y, 3, false);
  integers[64 + THREAD] = __builtin_amdgcn_sdot4(x, y, 0x7fffffff, true);
#endif
}
KERNEL functions(f32* x) {
  f32 v = x[THREAD];
  x[THREAD] = __builtin_exp2f(v), x[64 + THREAD] = __builtin_logf(v);
  x[128 + THREAD] = __builtin_amdgcn_rsqf(v);
}
KERNEL masked_copy(i32* from, i32* to) {
  const u32 flags = __builtin_amdgcn_wavefrontsize() == 64 ? 0x27000 : 0x31027000;
  auto source = __builtin_amdgcn_make_buffer_rsrc(from, 0, 40, flags);
  auto sink = __builtin_amdgcn_make_buffer_rsrc(to, 0, 80, flags);
  u32 value = __builtin_amdgcn_raw_buffer_load_b32(source, 4 * THREAD, 0, 0);
  __builtin_amdgcn_raw_buffer_store_b32(value, sink, 4 * THREAD, 0, 0);
}
"""


@pytest.fixture(scope="module")
def program(chip):
    return small_kernels.build(KERNELS, target=chip)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_a_partial_wave_and_its_counts(program, random):
    x, y = random.normal(size=(2, 250)).astype(np.float32)
    expected = y + np.float32(3) * x
    counts = interpreter.launch(
        program, "axpy", grid=3, block=96, arguments=[x, y, np.float32(3), np.uint32(250)]
    )
    assert y.tolist() == expected.tolist()
    assert (counts.memory.read, counts.memory.written) == (2000, 1000)
    waves = {64: 6, 32: 9}[program.chip.lanes]  # The last has no element.
    found = [counts.opcodes[name] for name in ("s_endpgm", "v_mul_f32", "global_load_dword")]
    assert found == [waves, waves - 1, 2 * (waves - 1)]
    assert 0 < counts.vector_instructions < counts.instructions


def test_a_sample_of_the_workgroups(program):
    x, y = np.ones(288, np.float32), np.zeros(288, np.float32)
    arguments = [x, y, np.float32(1), np.uint32(288)]
    interpreter.launch(program, "axpy", grid=3, block=96, arguments=arguments, groups=slice(1, 2))
    assert y.tolist() == [0] * 96 + [1] * 96 + [0] * 96


def test_workgroups_that_go_their_own_ways_count_as_they_do_alone(program, random):
    """There are more than run at once."""
    turns, out = random.integers(0, 6, 600, np.uint32), np.zeros((600, 96), np.uint32)
    launch = {"grid": 600, "block": 96, "arguments": [turns, out]}
    interpreter.launch(program, "own_ways", **launch)
    thread = np.arange(96)
    for group, count in enumerate(turns.tolist()):
        seen = group + (thread + np.arange(count + 1)[:, None]) % 96
        read = seen[-1, thread - thread % program.chip.lanes + group % 32]
        assert out[group].tolist() == (seen[1:].sum(axis=0) * (thread > group) + read).tolist()

    together = interpreter.launch(program, "own_ways", **launch, groups=slice(56, 72))
    alone = [interpreter.launch(program, "own_ways", **launch, groups=slice(n, n + 1)) for n in range(56, 72)]
    assert together.opcodes == sum((each.opcodes for each in alone), Counter())
    for place in ("memory", "lds", "scratch"):
        moved = [astuple(getattr(each, place)) for each in alone]
        assert list(astuple(getattr(together, place))) == np.sum(moved, axis=0).tolist()


def test_a_loop_that_lanes_leave_at_different_times(program):
    x = np.array([1, 2, 3, 6, 7, 9, 27, 97], np.uint32)
    interpreter.launch(program, "collatz", grid=1, block=8, arguments=[x])
    assert x.tolist() == [0, 1, 7, 8, 16, 19, 111, 118]


def test_barriers_and_lds(program, random):
    x, sums = random.integers(-99, 99, (2, 256), np.int32), np.zeros(2, np.int32)
    interpreter.launch(program, "tree_sum", grid=2, block=256, arguments=[x, sums])
    assert sums.tolist() == x.sum(axis=1).tolist()


def test_atomics_and_dynamic_lds(program, random):
    x, totals = random.integers(0, 16, 384, np.uint8), np.zeros(16, np.uint32)
    interpreter.launch(program, "histogram", grid=3, block=128, arguments=[x, totals], dynamic_lds=64)
    assert totals.tolist() == np.bincount(x).tolist()


def test_three_dimensions(program):
    out = np.zeros(12 * 105, np.uint32)
    interpreter.launch(program, "places", grid=(2, 3, 2), block=(7, 5, 3), arguments=[out])
    assert out.tolist() == list(range(len(out)))


def test_a_call_with_a_pointer_to_scratch(program, random):
    x = random.integers(-99, 99, (70, 9), np.int32)
    expected = np.sort(x)
    counts = interpreter.launch(program, "sort_privately", grid=1, block=70, arguments=[x, np.uint32(9)])
    assert x.tolist() == expected.tolist()
    assert (
        counts.opcodes["s_swappc_b64"] == -(-70 // program.chip.lanes) and counts.scratch.written >= x.nbytes
    )


def test_dot_products(program, chip, random):
    """Products of up to 250 by 250 sum to more than fp16 holds, and are exact in fp32."""
    a, b = random.integers(-250, 250, (2, 64, 2)).astype(np.float16)
    halves, integers = np.zeros(64, np.float32), np.zeros((2, 64), np.int32)
    interpreter.launch(program, "dots", grid=1, block=64, arguments=[a, b, halves, integers])
    assert halves.tolist() == ((a.astype(float) * b).sum(axis=1) + 0.5).tolist()
    sums = (a.view(np.int8).astype(int) * b.view(np.int8)).sum(axis=1)
    assert integers[0].tolist() == (sums + 3).tolist()
    if not chip.startswith(("gfx11", "gfx12")):
        assert integers[1].tolist() == (sums.clip(max=0) + 2**31 - 1).tolist()


def test_transcendental_functions(program, random):
    x = random.uniform(0.01, 20, (3, 64)).astype(np.float32)
    exact = x[0].astype(float)
    interpreter.launch(program, "functions", grid=1, block=64, arguments=[x])
    np.testing.assert_allclose(x, [np.exp2(exact), np.log(exact), exact**-0.5], rtol=3e-7)


def test_past_a_buffer_resource_loads_give_zero_and_stores_are_dropped(program):
    source, sink = np.arange(1, 11, dtype=np.int32), np.full(30, -1, np.int32)
    interpreter.launch(program, "masked_copy", grid=1, block=64, arguments=[source, sink])
    assert sink.tolist() == [*range(1, 11), *[0] * 10, *[-1] * 10]


def test_pointers_in_memory_reach_only_the_arrays_that_are_named(program):
    rows, out = [np.arange(64, dtype=np.uint32), np.full(64, 7, np.uint32)], np.zeros(64, np.uint32)
    launch = {"grid": 1, "block": 64, "arguments": [np.array([row.ctypes.data for row in rows]), out]}
    interpreter.launch(program, "gather", **launch, reachable=rows)
    assert out.tolist() == [7 if lane % 2 else lane for lane in range(64)]
    with pytest.raises(interpreter.OutOfBounds, match="in no buffer"):
        interpreter.launch(program, "gather", **launch, reachable=rows[:1])
