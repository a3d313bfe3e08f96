"""flash-attn's Triton backend, with the patches in pkgs/flash-attn. gfx906's machine code is really run."""

import contextlib
import os
import random
import sys

import pytest
import torch

from dev.emulator import rocm_platform, triton_launch, triton_offline
from dev.setup import flash_attn as package
from vllm_gfx.codeobject import elf
from vllm_gfx_hardware import targets

GPUS = [name for name, target in targets.table().items() if target.is_gpu]
WITHOUT_MATRIX_UNIT = ["gfx906", "gfx1030"]


def on(target, function, *arguments, without=(), env=None):
    """What `function` returns in a process whose flash_attn takes CPU tensors and compiles for `target`."""
    import torch._dynamo  # noqa: F401  (Slow to import, so the children inherit it.)

    def child():
        os.environ.pop("FLASH_ATTENTION_TRITON_AMD_ENABLE", None)
        os.environ.update(env or {})
        sys.path.insert(0, str(package.patched(without)))
        triton_offline.install(target)
        from flash_attn.flash_attn_interface import _flash_attn_varlen_forward as operator

        operator.register_kernel("cpu")(operator._init_fn)
        return function(*arguments)

    return rocm_platform.forked(child)


def attend(q_lengths, k_lengths=None, head=72, dtype=torch.float16, kv_heads=2, **options):
    from flash_attn import flash_attn_varlen_func

    lengths = (q_lengths, k_lengths or q_lengths)
    torch.manual_seed(0)
    q = torch.randn(sum(lengths[0]), 2, head).to(dtype)
    k, v = torch.randn(sum(lengths[1]), 2, kv_heads, head).to(dtype).unbind(1)  # Strided, as in a tower.
    starts = [torch.tensor([0, *each]).cumsum(0).int() for each in lengths]
    out, lse, _ = flash_attn_varlen_func(
        q, k, v, *starts, *map(max, lengths), return_attn_probs=True, **options
    )
    return (q, k, v), out, lse


def reference(q, k, v, causal):
    q, k, v = (x.double().transpose(0, 1) for x in (q, k, v))
    scores = q @ k.mT / q.shape[-1] ** 0.5
    if causal:
        rows, columns = scores.shape[1:]
        scores += torch.full((rows, columns), -torch.inf).triu(columns - rows + 1)
    return (scores.softmax(-1) @ v).transpose(0, 1), scores.logsumexp(-1)


def errors(case):
    with triton_offline.capture(triton_launch.execute):
        (q, k, v), out, lse = attend(**case)
    k_lengths = case.get("k_lengths", case["q_lengths"])
    pieces = zip(q.split(case["q_lengths"]), k.split(k_lengths), v.split(k_lengths), strict=True)
    outs, lses = zip(*(reference(*piece, case.get("causal")) for piece in pieces), strict=True)
    return (out - torch.cat(outs)).abs().max().item(), (lse - torch.cat(lses, 1)).abs().max().item()


def compiled(*cases):
    with triton_offline.capture() as launches:
        for case in cases:
            attend(**case)
    return [
        {"code": each.metadata.hash, "spills": kernel.vgpr_spills, "stub": kernel.stub}
        for each in launches
        for kernel in elf.parse(each.code_object).kernels
    ]


@pytest.mark.parametrize(
    ("case", "tolerance"),
    [
        pytest.param({"q_lengths": [37, 16, 1], "head": 64}, 2e-3, id="tower with head 64"),
        pytest.param({"q_lengths": [21, 32]}, 2e-3, id="tower with head 72"),
        pytest.param({"q_lengths": [21, 5], "dtype": torch.bfloat16}, 2e-2, id="bf16"),
        pytest.param(
            {"q_lengths": [35, 3], "k_lengths": [40, 19], "head": 64, "kv_heads": 1, "causal": True},
            2e-3,
            id="causal, grouped, with context",
        ),
    ],
)
def test_gfx906_matches_float64(case, tolerance):
    out_error, lse_error = on("gfx906", errors, case)
    assert out_error < tolerance
    assert lse_error < 1e-4


def test_without_its_patch_the_log_sum_exp_is_transposed():
    shape = on("gfx906", lambda: attend([21, 32])[2].shape, without=["3-varlen-lse-layout"])
    assert shape == [53, 2]


def test_the_rotary_kernel_that_towers_use_is_right_on_gfx906():
    def error():
        from flash_attn.ops.triton.rotary import apply_rotary

        torch.cuda.device = contextlib.nullcontext
        torch.library.wrap_triton = lambda kernel: kernel
        torch.manual_seed(0)
        x, angles = torch.randn(2, 11, 3, 72).half(), torch.randn(11, 36)
        cos, sin = angles.cos().half(), angles.sin().half()
        with triton_offline.capture(triton_launch.execute):
            out = apply_rotary(x, cos, sin)
        turned = torch.complex(*x.double().chunk(2, -1)) * torch.complex(cos.double(), sin.double())[:, None]
        return (out - torch.cat([turned.real, turned.imag], -1)).abs().max().item()

    assert on("gfx906", error) < 2e-3


@pytest.mark.parametrize(
    "target",
    [
        name if name in (*WITHOUT_MATRIX_UNIT, "gfx908") else pytest.param(name, marks=pytest.mark.slow)
        for name in GPUS
    ],
)
def test_towers_compile(target):
    cases = [{"q_lengths": [21, 32], "head": head} for head in (64, 72)]
    kernels = on(target, compiled, *cases, {"q_lengths": [21, 5], "dtype": torch.bfloat16})
    assert [kernel["stub"] for kernel in kernels] == [False] * 3
    if target in WITHOUT_MATRIX_UNIT:
        assert [kernel["spills"] for kernel in kernels[:2]] == [0, 0]


def test_without_its_patch_the_tile_spills():
    case = {"q_lengths": [21, 32], "head": 64}
    [kernel] = on("gfx906", compiled, case, without=["5-tiles-without-matrix-unit"])
    assert kernel["spills"] > 100


@pytest.mark.parametrize(("without", "kernels"), [([], 1), (["4-compile-once"], 2)])
def test_a_new_image_size_needs_no_new_kernel(without, kernels):
    cases = [{"q_lengths": [length], "head": 64} for length in (20, 28)]
    assert len({kernel["code"] for kernel in on("gfx906", compiled, *cases, without=without)}) == kernels


@pytest.mark.parametrize(
    "option", [{"block_table": torch.zeros(1, 1).int()}, {"window_size": (4, 0)}, {"softcap": 30.0}], ids=min
)
def test_what_the_backend_would_ignore_is_refused(option):
    case = {"q_lengths": [21], **option}
    with pytest.raises(rocm_platform.ChildFailed, match=f"does not support {min(option)}"):
        on("gfx906", compiled, case)
    assert on("gfx906", compiled, case, without=["2-refuse-ignored-arguments"])


def test_triton_is_the_default_backend():
    def backend():
        return sys.modules["flash_attn.flash_attn_interface"].flash_attn_gpu.__name__

    assert "triton" in on("gfx906", backend)
    with pytest.raises(rocm_platform.ChildFailed, match="flash_attn_2_cuda"):
        on("gfx906", backend, without=["1-triton-by-default"])


@pytest.mark.parametrize("target", WITHOUT_MATRIX_UNIT)
def test_the_variables_that_guides_recommend_do_no_harm(target):
    def first_random_number():
        return random.random()

    env = {"FLASH_ATTENTION_TRITON_AMD_ENABLE": "TRUE", "FLASH_ATTENTION_TRITON_AMD_AUTOTUNE": "1"}
    assert on(target, first_random_number, env=env) != random.Random(42).random()
