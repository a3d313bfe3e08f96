"""The HIP audit fails where it should."""

import re
from dataclasses import replace

import pytest

from dev.audit import hip_audit, hip_budgets, hip_dispatch, triton_budgets
from dev.audit.hip_budgets import Budget, Spills
from dev.audit.hip_launches import ALWAYS_USED, LAUNCHES
from dev.setup import hip, series, source
from dev.setup.hip_build import Cut
from dev.setup.workspace import Failure
from vllm_gfx import codeobject
from vllm_gfx_hardware import targets

KERNELS = """
#include <hip/hip_runtime.h>

extern "C" __global__ void traps(float*) { __builtin_trap(); }

extern "C" __global__ __attribute__((amdgpu_num_vgpr(24))) void spills(volatile float* data) {
  float held[100];
  _Pragma("unroll") for (float& value : held) value = data[threadIdx.x];
  _Pragma("unroll") for (float& value : held) data[threadIdx.x] = value;
}
"""
# These only return tables to Python.
WITHOUT_KERNELS = {
    f"rdna_{step}_{table}" for step in ("decode", "prefill") for table in ("configs", "batch_configs")
}


@pytest.fixture
def bad_kernels():
    (code,) = codeobject.read(hip.compile_text(KERNELS, "gfx906"))
    return code.kernels


def stubs_reached(tree, target):
    """Each operator with a function of its that has stubs."""
    found = hip_audit.reachable_stubs(tree, target, hip_dispatch.reached(tree, target))
    return {tuple(re.fullmatch(r"(\S+) reaches a stub: (\S+) .*", text).groups()) for text in found}


@pytest.mark.slow
def test_stock_vllm_reaches_the_paged_attention_stubs():
    found = stubs_reached(source.sdist(), "gfx906")
    for kernel in ("QKV_mfma16", "QKV_mfma4", "reduce"):
        assert ("paged_attention", f"paged_attention_ll4mi_{kernel}_kernel") in found


@pytest.mark.slow
def test_a_python_gate_that_is_wider_than_the_cxx_guard_is_caught(monkeypatch):
    monkeypatch.setitem(targets.chips(), "gfx1101", replace(targets.chip("gfx1101"), octave_cache=True))
    found = stubs_reached(source.patched(["gfx1101"]), "gfx1101")
    hip_dispatch.reached.cache_clear()
    assert {operator for operator, _ in found} == {"octave"}


def test_an_operator_that_is_a_stub_fails_once_it_is_reached():
    found = list(hip_audit.reachable_stubs(source.sdist(), "gfx906", ["wvSplitK_int8"]))
    assert [text.partition(" (")[0] for text in found] == [
        "wvSplitK_int8 reaches a stub: wvSplitK_int8_hf_sml_"
    ]


def test_the_table_of_launches_has_each_operator_of_the_build():
    listed = {launch.operator.partition("/")[0] for launch in LAUNCHES} - {
        "octave"
    }  # Its operators are in _C.
    assert listed | WITHOUT_KERNELS == hip_dispatch.schemas(source.sdist()).keys()


def test_the_table_of_launches_names_sources_of_the_build():
    assert {*ALWAYS_USED, *(launch.source for launch in LAUNCHES)} <= set(
        hip_audit.build(source.sdist()).sources
    )


@pytest.mark.slow
def test_each_operator_is_reached_on_some_target():
    """So no gate goes unprobed. Only gptq_gemm_rdna3's host code calls gptq_gemm_rdna3_wmma."""
    chips = ("gfx950", "gfx1100", "gfx1151", "gfx1201")
    found = {name for chip in chips for name in hip_dispatch.reached(source.patched([chip]), chip)}
    assert found | {"gptq_gemm_rdna3_wmma"} == {launch.operator for launch in LAUNCHES}


def test_an_operator_that_the_table_lacks_is_not_a_pass():
    (text,) = hip_audit.reachable_stubs(source.sdist(), "gfx906", ["new_gemm"])
    assert "new_gemm is reached" in text


def test_a_stub_outside_the_probed_operators_is_caught(bad_kernels, monkeypatch):
    monkeypatch.setattr(hip_audit, "kernels", lambda *_: bad_kernels)
    assert hip_audit.ungated_stubs(None, "gfx906", "csrc/cache_kernels.cu") == ["traps (1 of 1 variants)"]


def test_a_patch_to_a_header_brings_in_the_sources_that_include_it(tmp_path):
    (tmp_path / "header.patch").write_text("+++ b/csrc/rocm/qdq_4_rdna3.cuh\n")
    patch = replace(series.load()[0], name="header", folder=tmp_path)
    found = set(hip_audit.sources(source.sdist(), "gfx906", [patch], ["LLMM1"]))
    assert {*ALWAYS_USED, "csrc/rocm/q_gemm_rdna3.cu", "csrc/rocm/skinny_gemms_llmm1.cu"} <= found
    assert "csrc/rocm/skinny_gemms_wvsplitk.cu" not in found


@pytest.mark.slow
def test_a_patch_to_python_recompiles_nothing():
    patches = series.select(["gfx906"])
    compiled = [patch for patch in patches if not all(path.startswith("vllm/") for path in patch.touched)]
    with_all, without_python = (hip_audit.build(source.with_patches(each)) for each in (patches, compiled))
    assert len(compiled) < len(patches) and with_all.folder == without_python.folder


def test_a_cut_that_no_longer_matches_is_an_error(tmp_path):
    (tmp_path / "gemm.cu").write_text("LAUNCH(1)")
    with pytest.raises(Failure, match="has nothing like TILE"):
        Cut("gemm.cu", "TILE").apply(tmp_path)


@pytest.mark.parametrize(
    ("compiler", "name", "spills", "breach"),
    [
        ("recorded", "gemm", Spills(10, 30), None),
        ("recorded", "gemm", Spills(11, 11), "11 VGPRs in its worst variant; 10 are allowed"),
        ("recorded", "gemm", Spills(10, 31), "31 VGPRs over all variants; 30 are allowed"),
        ("recorded", "new", Spills(1, 1), "0 are allowed"),
        ("another", "gemm", Spills(84, 316), None),
        ("another", "gemm", Spills(84, 317), "317 VGPRs over all variants; 316 are allowed"),
        ("another", "new", Spills(10, 257), "257 VGPRs over all variants; 256 are allowed"),
        ("another", "gemm", Spills(85, 85), "84 are allowed"),
        ("another", "new", Spills(65, 65), "64 are allowed"),
    ],
)
def test_budgets(compiler, name, spills, breach):
    budget = Budget("recorded", {"gemm": Spills(10, 30)})
    found = list(hip_budgets.breaches(Budget(compiler, {name: spills}), budget))
    assert [text.endswith(breach) for text in found] == ([True] if breach else [])


def test_a_kernel_that_spills_with_no_budget_fails(bad_kernels):
    found = hip_budgets.measure(bad_kernels)
    (text,) = hip_budgets.breaches(found, replace(hip_budgets.allowed_for("gfx906"), compiler=found.compiler))
    assert text.startswith("spills spills")
    variants = [triton_budgets.Usage(kernel.function, kernel.vgpr_spills, 0) for kernel in bad_kernels]
    (text,) = triton_budgets.breaches("gfx906", "Gemma-3-1B", variants)
    assert text.startswith("spills spills")
