"""The 4-bit kernels, as their host code launches them on gfx906, against float64. Inputs are made up."""

import itertools
import json
import re
import shlex
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dev.emulator.int4_host import SOURCE, build, host
from dev.setup import hip, hip_build, source
from dev.setup.workspace import run
from vllm_gfx import codeobject
from vllm_gfx_card.int4_weights import matrix
from vllm_gfx_card.reference import normal

FP16_MAX = 65504
BUDGET = 75
each_kind = pytest.mark.parametrize(("group", "zeros"), [*itertools.product((32, 128), (False, True))])


def assert_rounded_once(result, exact, magnitudes):
    """Half a unit in fp16's last place, and a few of fp32's on the sum of the products' magnitudes."""
    allowed = exact.abs() * 2**-11 + magnitudes * 2**-21 + 2**-25
    assert result.shape == exact.shape
    assert ((result.double() - exact).abs() <= allowed).all()


def check_dense(weights, x, bias=None):
    call = host().call("gfx_int4_gemm", x, *weights.operands(), bias)
    exact = x.double() @ weights.exact().T + (0 if bias is None else bias.double())
    assert_rounded_once(call.result, exact, x.double().abs() @ weights.exact().abs().T)
    assert call.counts.memory.written == call.result.nbytes
    return call


def check_moe(weights, x, choices, factors=None, expert_map=None):
    call = host().call("gfx_int4_moe_gemm", x, *weights.operands(), choices, factors, expert_map)
    held = dict(enumerate(weights.exact()))
    if expert_map is not None:
        held = {number: held[local] for number, local in enumerate(expert_map.tolist()) if local >= 0}
    absent = torch.zeros(weights.values.shape[1:]).double()
    chosen = torch.stack([held.get(number, absent) for number in choices.flatten().tolist()])
    if factors is not None:
        chosen = chosen * factors.view(-1, 1, 1)
    inputs = x.double().repeat_interleave(choices.numel() // len(x), dim=0)[..., None]
    assert_rounded_once(
        call.result.flatten(0, 1), (chosen @ inputs)[..., 0], (chosen.abs() @ inputs.abs())[..., 0]
    )
    return call


def integers(values):
    return torch.tensor(values, dtype=torch.int32)


@each_kind
@pytest.mark.parametrize("tokens", [1, 2, 3, 4, 7])
@pytest.mark.parametrize("inputs", [384, 1408 + 128], ids=["whole-rows", "split-rows"])
def test_dense(inputs, tokens, group, zeros):
    weights = matrix(40, inputs, group=group, zeros=zeros)
    check_dense(weights, normal(tokens, inputs, seed=1).half(), normal(40, seed=2).half())


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 10), st.integers(1, 19), st.sampled_from([32, 64, 128, 256, 512]), st.data())
def test_dense_at_any_size(quads, groups, group, data):
    tokens, zeros, by_channel = data.draw(st.tuples(st.integers(1, 9), st.booleans(), st.booleans()))
    weights = matrix(4 * quads, groups * group, group=-1 if by_channel else group, zeros=zeros)
    check_dense(weights, normal(tokens, groups * group, seed=1).half())


@each_kind
@pytest.mark.parametrize("kernel", ["dense", "moe"])
def test_sums_that_pass_fp16s_range_on_the_way(kernel, group, zeros):
    """Each row's halves are equal, and the activations' nearly opposite."""
    half = matrix(1, 16, 1024, group=group, zeros=zeros)
    values, scales = half.values.repeat(1, 1, 2), half.scales.repeat(1, 1, 2) * 8
    weights = replace(
        half,
        values=values,
        scales=scales,
        zeros=half.zeros.repeat(1, 1, 2) if zeros else None,
        group_of_input=torch.arange(2048) // group,
    )
    first = normal(1, 1024, seed=1).sign() * FP16_MAX
    x = torch.cat([first, -first * 0.99], dim=1).half()
    assert (first.double() @ weights.exact()[0, :, :1024].T).abs().max() > 4 * FP16_MAX
    if kernel == "moe":
        check_moe(weights, x, integers([[0]]))
    else:
        zero_points = weights.zeros[0] if zeros else None
        check_dense(replace(weights, values=values[0], scales=scales[0], zeros=zero_points), x)


@pytest.mark.parametrize("group", [32, 128])
def test_a_weight_at_its_zero_point_ignores_a_huge_activation(group):
    weights, x = matrix(16, 256, group=group, zeros=True), normal(1, 256, seed=1).half() / 100
    weights.values[:, 5], x[0, 5] = weights.zeros[:, 0], FP16_MAX
    check_dense(weights, x)


def test_a_token_of_nans_leaves_the_others_alone():
    """vLLM pads a captured batch with whatever its buffers hold."""
    operands, x = matrix(16, 256, group=128, zeros=True).operands(), normal(3, 256, seed=1).half()
    clean = host().call("gfx_int4_gemm", x, *operands, None).result
    x[1] = torch.nan
    assert torch.equal(host().call("gfx_int4_gemm", x, *operands, None).result[::2], clean[::2])


@each_kind
@pytest.mark.parametrize("inputs", [384, 1024], ids=["whole-rows", "split-rows"])
def test_moe(inputs, group, zeros):
    weights, choices = matrix(5, 24, inputs, group=group, zeros=zeros), integers([[4, 0, 2], [2, 1, 3]])
    check_moe(weights, normal(2, inputs, seed=1).half(), choices)
    check_moe(weights, normal(6, inputs, seed=1).half(), choices, normal(2, 3, seed=2))


@pytest.mark.parametrize("inputs", [96, 1024], ids=["whole-rows", "split-rows"])
@pytest.mark.parametrize("expert_map", [None, [-1, 1, -1, 0]], ids=["all-experts", "some-experts"])
def test_moe_gives_zeros_for_an_expert_that_it_does_not_hold(expert_map, inputs):
    choices = integers([[1, -1, 0], [3, 4, 2**31 - 1]])
    weights = matrix(2, 40, inputs, group=32, zeros=True)
    x = normal(2, inputs, seed=1).half()
    check_moe(weights, x, choices, normal(2, 3, seed=2), expert_map and integers(expert_map))


def test_the_moe_launch_does_not_depend_on_the_routing():
    """A graph replays the launch that it captured, on buffers that hold other values."""
    x, choices, factors = normal(2, 256, seed=1).half(), integers([[0, 1], [2, 3]]), normal(2, 2, seed=2)
    arguments = x, *matrix(4, 16, 256, group=128, zeros=True).operands(), choices, factors, None
    _, captured = host().plan("gfx_int4_moe_gemm", *arguments)
    choices.copy_(integers([[3, -1], [3, 0]]))
    factors.zero_()
    _, later = host().plan("gfx_int4_moe_gemm", *arguments)
    assert replace(later, arguments=later.arguments[1:]) == replace(
        captured, arguments=captured.arguments[1:]
    )


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize(
    ("inputs", "group"), [(8, 8), (48, 16), (1056, 32), (288, 96), (2176, 128), (1032, -1)]
)
def test_dequantize(inputs, group, zeros):
    weights = matrix(8, inputs, group=group, zeros=zeros)
    result = host().call("gfx_int4_dequantize", *weights.operands()).result
    assert torch.equal(result, weights.exact().half())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.ones(1, 192).bfloat16()}, "x must be contiguous Half"),
        ({"x": torch.ones(1, 128).half()}, r"x must be contiguous Half \[1, 192\]"),
        ({"x": torch.ones(2, 200).half()[:, :192]}, "x must be contiguous"),
        ({"weights": torch.ones(6, 96).byte()}, "6 rows of 192 weights"),
        ({"scales": torch.ones(8, 2).half(), "zeros": None}, "group size of 96"),
        ({"scales": torch.ones(8, 12).half(), "zeros": None}, "group size of 16"),
        ({"zeros": torch.ones(8, 6).byte()}, "zeros must be"),
        ({"bias": torch.ones(7).half()}, "bias must be"),
    ],
)
def test_operands_that_the_kernel_would_misread_are_refused(change, message):
    weights, scales, zeros = matrix(8, 192, group=32, zeros=True).operands()
    good = {
        "x": torch.ones(1, 192).half(),
        "weights": weights,
        "scales": scales,
        "zeros": zeros,
        "bias": None,
    }
    with pytest.raises(RuntimeError, match=message):
        host().plan("gfx_int4_gemm", *(good | change).values())


@each_kind
@pytest.mark.parametrize(
    ("kernel", "inputs"),
    [*(("dense", size) for size in (2048, 2560, 4096, 9728)), ("moe", 2048), ("moe", 768)],
)
def test_the_budget_at_qwen3s_shapes(kernel, inputs, group, zeros):
    """Qwen3-4B's and Qwen3-30B-A3B's. Every 32 rows cost the same, so 32 stand for all."""
    x = normal(1, inputs, seed=1).half()
    if kernel == "dense":
        weights = matrix(32, inputs, group=group, zeros=zeros)
        counts = check_dense(weights, x).counts
    else:
        weights = matrix(1, 32, inputs, group=group, zeros=zeros)
        counts = check_moe(weights, x, integers([[0]]), torch.ones(1, 1)).counts
    stored = [each.nbytes for each in weights.operands() if each is not None]
    assert counts.vector_instructions / stored[0] * 1024 <= BUDGET
    assert sum(counts.buffers[f"argument {2 + index}"].read for index in range(len(stored))) <= 1.1 * sum(
        stored
    )
    assert counts.opcodes["v_dot2_f32_f16"] == weights.values.numel() // 2 // 64


@pytest.mark.parametrize("target", ["gfx906", "gfx1030"])
def test_no_kernel_spills(target):
    kernels = codeobject.read(build().code_object(SOURCE, target))[0].kernels
    assert len(kernels) == 21
    assert [each.name for each in kernels if each.stub or each.vgpr_spills or each.scratch_bytes] == []


@pytest.mark.slow
def test_the_whole_file_compiles_with_torchs_own_headers(tmp_path):
    """The other tests compile the host code with stand-ins for two of them."""
    unit, command = build().sources[SOURCE], hip.toolchain().command("gfx906", "gfx1030")
    run(*command, *unit.flags, "-c", unit.file, "-o", tmp_path / "int4.o", cwd=build().folder)
    found = {code.target: len(code.kernels) for code in codeobject.read(tmp_path / "int4.o")}
    assert found == {"gfx906": 21, "gfx1030": 21}


def compile_commands(configured):
    entries = json.loads((configured.folder / "compile_commands.json").read_text())
    commands = (shlex.split(entry["command"].replace(str(configured.folder), "")) for entry in entries)
    return {command[-1]: command for command in commands}


@pytest.fixture(scope="module")
def unpatched():
    return hip_build.configure(source.patched(["gfx906"], without=["gfx-int4-kernels"]))


def test_a_build_for_every_target_gains_one_object_with_code_for_two(unpatched):
    before, after = compile_commands(unpatched), compile_commands(build())
    added = after.pop("/csrc/rocm/gfx_int4.hip")
    assert sorted(re.findall(r"--offload-arch=(\S+)", " ".join(added))) == ["gfx1030", "gfx906"]
    assert after == before


@pytest.mark.slow
@pytest.mark.parametrize("target", ["gfx908", "gfx942", "gfx1100"])
def test_other_targets_code_objects_stay_as_they_are(unpatched, target):
    """`content_key` covers all that reaches the compiler, and names the cached code object."""
    for name in (name for name in unpatched.sources if name.startswith("csrc/rocm/")):
        assert build().content_key(name, target) == unpatched.content_key(name, target), name
    assert codeobject.read(build().code_object(SOURCE, target))[0].kernels == ()
