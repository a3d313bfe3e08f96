"""flash-attn's Triton backend, with the patches in pkgs/flash-attn. gfx906's machine code is really run."""

import contextlib
import os
import random
import sys
from dataclasses import dataclass

import pytest
import torch

from dev import interpreter
from dev.fake_gpu import rocm_platform, triton_launch, triton_offline
from dev.setup import flash_attn as package
from vllm_gfx.codeobject import elf
from vllm_gfx.engine import flash
from vllm_gfx_card.reference import error, limit, starts
from vllm_gfx_hardware import targets

GPUS = [name for name, target in targets.table().items() if target.is_gpu]
WITHOUT_MATRIX_UNIT = ["gfx906", "gfx1030"]
SCALE = 0.2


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
    firsts = [torch.tensor([0, *each]).cumsum(0).int() for each in lengths]
    out, lse, _ = flash_attn_varlen_func(
        q, k, v, *firsts, *map(max, lengths), return_attn_probs=True, **options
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
    def worst():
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

    assert on("gfx906", worst) < 2e-3


@pytest.mark.parametrize(
    "target",
    [
        name if name in (*WITHOUT_MATRIX_UNIT, "gfx908") else pytest.param(name, marks=pytest.mark.slow)
        for name in GPUS
    ],
)
def test_towers_and_mlas_prefill_compile(target):
    cases = [{"q_lengths": [21, 32], "head": head} for head in (64, 72)]
    mla = {"q_lengths": [21, 5], "dtype": torch.bfloat16, "head": 256, "causal": True}
    kernels = on(target, compiled, *cases, {"q_lengths": [21, 5], "dtype": torch.bfloat16}, mla)
    assert [kernel["stub"] for kernel in kernels] == [False] * 4
    if targets.table()[target].matrix != "mfma":
        assert [kernel["spills"] for kernel in kernels] == [0] * 4


def test_without_its_patch_the_tile_spills():
    case = {"q_lengths": [21, 32], "head": 64}
    [kernel] = on("gfx906", compiled, case, without=["6-smaller-tiles"])
    assert kernel["spills"] > 100


@pytest.mark.parametrize(("without", "kernels"), [([], 1), (["4-compile-once"], 2)])
def test_a_new_image_size_needs_no_new_kernel(without, kernels):
    cases = [{"q_lengths": [length], "head": 64} for length in (20, 28)]
    assert len({kernel["code"] for kernel in on("gfx906", compiled, *cases, without=without)}) == kernels


@pytest.mark.parametrize("option", [{"window_size": (4, 0)}, {"softcap": 30.0}], ids=min)
def test_what_the_backend_would_ignore_is_refused(option):
    def padded_batch():
        from flash_attn.flash_attn_interface import _flash_attn_forward as operator
        from flash_attn.flash_attn_interface import flash_attn_func

        operator.register_kernel("cpu")(operator._init_fn)
        with triton_offline.capture() as launches:
            flash_attn_func(*torch.zeros(3, 1, 16, 1, 16).half(), **option)
        return len(launches)

    with pytest.raises(rocm_platform.ChildFailed, match=f"does not support {min(option)}"):
        on("gfx906", padded_batch)
    assert on("gfx906", padded_batch, without=["2-refuse-ignored-arguments"]) == 1


@dataclass(frozen=True)
class Paged:
    """A step of vLLM's: a prompt's chunk, a decode, a request that only pads a graph, and a new prompt."""

    lengths: tuple = ((19, 53), (1, 70), (0, 0), (3, 3))
    head: int = 64
    page: int = 16
    dtype: torch.dtype = torch.float16
    causal: bool = True
    window: tuple = (-1, -1)
    cap: float = 0
    slopes: tuple | None = None

    def exact(self, q, k, v):
        scores = torch.einsum("qhd,khd->hqk", q.double(), k.double().repeat_interleave(2, 1)) * SCALE
        behind = torch.arange(len(k) - len(q), len(k))[:, None] - torch.arange(len(k))
        if self.cap:
            scores = self.cap * (scores / self.cap).tanh()
        if self.slopes:
            scores -= torch.tensor(self.slopes)[:, None, None] * behind.abs()
        left, right = (len(k) if edge < 0 else edge for edge in self.window)
        scores.masked_fill_((behind > left) | (-behind > (0 if self.causal else right)), -torch.inf)
        return torch.einsum("hqk,khd->qhd", scores.softmax(-1), v.double().repeat_interleave(2, 1))

    def error(self):
        """The cache is laid out as vLLM's is. Whatever no query may see is NaN, freed pages included."""
        torch.manual_seed(0)
        torch.Tensor.is_cuda = True
        queries, keys = map(list, zip(*self.lengths, strict=True))
        q = torch.randn(sum(queries), 4, self.head).to(self.dtype)
        k, v = (each.split(keys) for each in torch.randn(2, sum(keys), 2, self.head).to(self.dtype))
        table = torch.randperm(5 * len(keys)).int().view(-1, 5)
        cache = torch.full((table.numel(), 2, self.page, 2 * self.head), torch.nan, dtype=self.dtype)
        for row, (new, total) in enumerate(self.lengths):
            kept = torch.arange(max(0, total - new - self.window[0]) if self.window[0] >= 0 else 0, total)
            cache[table[row, kept // self.page], :, kept % self.page] = torch.cat([k[row], v[row]], -1)[kept]
        key_cache, value_cache = cache.transpose(1, 2).split(self.head, dim=-1)
        out = flash.flash_attn_varlen_func(
            q=q,
            k=key_cache,
            v=value_cache,
            out=torch.full_like(q, torch.nan),
            cu_seqlens_q=starts(queries, "cpu"),
            max_seqlen_q=max(queries),
            seqused_k=torch.tensor(keys).int(),
            max_seqlen_k=max(keys),
            softmax_scale=SCALE,
            causal=self.causal,
            block_table=table,
            window_size=self.window,
            softcap=self.cap,
            alibi_slopes=self.slopes and torch.tensor(self.slopes),
        )
        expected = torch.cat([self.exact(*each) for each in zip(q.split(queries), k, v, strict=True)])
        return error(out, expected) / limit(self.dtype)


def paged_error(case):
    with triton_offline.capture(triton_launch.execute):
        return case.error()


PAGED = {
    "plain": Paged(),
    "a window, a cap and ALiBi": Paged(window=(20, 0), cap=1.5, slopes=(0.5, 0.25, 0.1, 0.01), page=48),
}
SLOW_PAGED = {
    "head 128": Paged(head=128),
    "head 256": Paged(head=256),
    "head 80, in bf16": Paged(head=80, dtype=torch.bfloat16),
    "not causal": Paged(causal=False),
    "not causal, in a window": Paged(causal=False, window=(4, 4)),
    "not causal, with a cap": Paged(causal=False, cap=1.5),
    "a window of one key": Paged(window=(0, 0)),
}


@pytest.mark.parametrize(
    "case", [*PAGED, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_PAGED)]
)
def test_a_paged_cache_matches_float64(target, case):
    if not interpreter.models(target):
        pytest.skip(f"the interpreter does not model {target}")
    assert on(target, paged_error, (PAGED | SLOW_PAGED)[case]) < 1


def test_without_its_patch_a_paged_cache_cannot_be_read():
    with pytest.raises(rocm_platform.ChildFailed, match="too many values to unpack"):
        on("gfx906", paged_error, Paged(), without=["5-paged-cache", "6-smaller-tiles"])


@pytest.mark.slow
@pytest.mark.parametrize("target", GPUS)
def test_a_paged_cache_compiles_once_for_every_step(target):
    def kernels(head):
        with triton_offline.capture() as launches:
            for lengths in (Paged.lengths, ((1, 16),), ((1, 1), (1, 33)), ((64, 64),)):
                Paged(lengths, head).error()
        codes = {each.code_object for each in launches}
        return [kernel.vgpr_spills for code in codes for kernel in elf.parse(code).kernels]

    spills = [on(target, kernels, head) for head in (128, 256)]
    assert [len(each) for each in spills] == [1, 1]
    assert max(map(max, spills)) == 0 or not interpreter.models(target)


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"causal": torch.ones(1)}, "causal in some sequences"),
        ({"k": torch.zeros(1, 1, 8, dtype=torch.uint8)}, "an fp8 cache"),
        ({"v": torch.zeros(1, 1, 16).half()}, "different sizes"),
    ],
)
def test_what_vllm_may_pass_and_the_kernel_lacks_is_refused_by_name(given, named):
    tensors = dict.fromkeys(("q", "k", "v", "out"), torch.zeros(1, 1, 8).half())
    sizes = {"cu_seqlens_q": starts([1], "cpu"), "max_seqlen_q": 1, "max_seqlen_k": 1}
    with pytest.raises(NotImplementedError, match=named):
        flash.flash_attn_varlen_func(**tensors | sizes | {"causal": True} | given, softmax_scale=1)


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
