"""The time model, on kernels whose limit is plain from their source."""

import struct

import numpy as np
import pytest

from dev import interpreter
from dev.interpreter.timing import cards, clock
from interpreter import small_kernels

TEXT = """
using four = many<f32, 4>;
KERNEL stream(const four* in, f32* out) {
  four sum = 0;
  for (u32 i = 0; i < 8; i++) sum += in[(GROUP * 8 + i) * 256 + THREAD];
  out[GROUP] = sum.x + sum.y + sum.z + sum.w;
}
KERNEL arithmetic(f32* out, f32 factor) {
  f32 value = THREAD;
  _Pragma("unroll") for (u32 i = 0; i < 1000; i++) asm volatile("v_mul_f32 %0, %1, %0" : "+v"(value) : "v"(factor));
  out[THREAD] = value;
}
struct Chain { const u32* next; u32* out; };
KERNEL chase(Chain chain) {
  u32 at = THREAD;
  for (u32 i = 0; i < 20; i++) at = chain.next[at];
  chain.out[THREAD] = at;
}
KERNEL banks(f32* out, u32 stride) {
  SHARED f32 kept[2048];
  kept[THREAD * stride] = THREAD;
  BARRIER();
  out[THREAD] = kept[(THREAD ^ 1) * stride];
}
KERNEL scalars(const f32* __restrict shared, f32* __restrict out) {
  f32 value = THREAD;
  _Pragma("nounroll") for (u32 i = 0; i < 64; i++) value *= shared[64 * i];
  out[THREAD] = value;
}
KERNEL sparse(const four* in, four* out) {
  if (GROUP % 1000 < 8) for (u32 i = 0; i < 200; i++)
    out[THREAD] += in[(GROUP / 1000 * 1600 + GROUP % 1000 * 200 + i) * 64 + THREAD];
}
KERNEL triangle(const f32* weights, f32* out, const i32* first) {
  for (u32 i = *first; i <= GROUP; i++) out[THREAD] = out[THREAD] * 2 + weights[64 * i + THREAD];
}
"""


@pytest.fixture(scope="module", params=["gfx906", "gfx1030"])
def program(request):
    return small_kernels.build(TEXT, target=request.param)


def estimate(program, name, grid, block, *arguments, reachable=(), **options):
    with interpreter.estimating(**options) as found:
        interpreter.launch(program, name, grid=grid, block=block, arguments=arguments, reachable=reachable)
    (one,) = found
    return one


def test_a_stream_runs_at_the_speed_of_memory(program):
    data = np.zeros((4096, 8, 256, 4), np.float32)
    found = estimate(program, "stream", len(data), 256, data, np.zeros(len(data), np.float32))
    assert (found.bound, found.bytes) == ("memory", pytest.approx(data.nbytes, rel=0.02))
    assert data.nbytes / found.running_us / 1e3 == pytest.approx(
        cards.of(program.chip.name).memory_gbps, rel=0.05
    )


def test_arithmetic_runs_at_64_lanes_a_cycle_and_in_whole_rounds(program):
    card, arguments = cards.of(program.chip.name), (np.zeros(256, np.float32), np.float32(1))
    found = estimate(program, "arithmetic", 50 * card.compute_units, 256, *arguments)
    assert (found.bound, found.running_us) == ("vector", pytest.approx(50 * 4 / card.ghz, rel=0.03))
    places = card.compute_units * program.chip.lanes // 64
    full, over = (
        estimate(program, "arithmetic", n, 256, *arguments).parts["vector"] for n in (places, places + 1)
    )
    assert over == pytest.approx(2 * full)


def test_loads_that_wait_for_each_other_through_a_structs_pointers(program):
    chain, out = np.arange(64, 64 * 22, dtype=np.uint32), np.zeros(64, np.uint32)
    pointers = struct.pack("2Q", chain.ctypes.data, out.ctypes.data)
    found = estimate(program, "chase", 1, 64, pointers, reachable=[chain, out])
    assert (found.bound, found.trips) == ("latency", 21)  # One fetches the arguments.
    assert found.running_us == pytest.approx(20 * cards.of(program.chip.name).memory_ns / 1e3, rel=0.1)
    assert not out.any()
    estimate(program, "chase", 1, 64, pointers, reachable=[chain, out], computes=lambda name: name == "chase")
    assert out[0] == 64 * 20


@pytest.mark.parametrize(("stride", "conflicts"), [(1, 1), (2, 2), (31, 1), (32, 32)])
def test_bank_conflicts(program, stride, conflicts):
    assert (
        estimate(program, "banks", 1, 64, np.zeros(64, np.float32), np.uint32(stride)).conflicts == conflicts
    )


def test_scalar_loads_are_waited_for_and_what_workgroups_share_is_fetched_once(program):
    shared = np.ones((64, 64), np.float32)
    found = estimate(program, "scalars", 640, 64, shared, np.zeros(64, np.float32))
    assert found.trips == 65
    assert found.bytes < 1.1 * shared.nbytes
    fetches = found.cache_bytes / found.read  # Once for each compute unit, and each workgroup's stores.
    assert 20 < fetches < 100


def test_a_sample_is_close_to_the_whole_launch(program):
    """The work grows along x, as in causal attention."""
    arguments = np.ones((32, 64), np.float32), np.zeros(64, np.float32), np.zeros(1, np.int32)
    found = estimate(program, "triangle", (32, 32), 64, *arguments)
    counts = interpreter.launch(program, "triangle", grid=(32, 32), block=64, arguments=arguments)
    assert found.vector_instructions == pytest.approx(counts.vector_instructions, rel=0.05)


def test_the_few_workgroups_that_have_work_are_found(program):
    data = np.zeros((2 * 8 * 200, 64, 4), np.float32)
    found = estimate(program, "sparse", 2000, 64, data, np.zeros((64, 4), np.float32))
    assert found.read == pytest.approx(data.nbytes, rel=0.02)


def test_a_kept_sample_serves_until_what_steers_the_launch_changes(program, tmp_path, monkeypatch):
    def triangle(first):
        arguments = np.ones((32, 64), np.float32), np.zeros(64, np.float32), np.array([first], np.int32)
        return estimate(program, "triangle", 32, 64, *arguments, cache=tmp_path)

    whole = triangle(0)
    assert triangle(16).vector_instructions < whole.vector_instructions / 2
    monkeypatch.setattr(clock.TimedDispatch, "run", None, raising=False)
    assert triangle(0) == whole


def test_a_chip_with_no_card_is_refused():
    program = small_kernels.build("KERNEL idle() {}", target="gfx908")
    with pytest.raises(interpreter.Unsupported, match="no card for gfx908"):
        estimate(program, "idle", 1, 64)
