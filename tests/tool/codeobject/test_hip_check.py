"""The HIP audit of tests/audit fails where it should."""

import json
from dataclasses import replace

import pytest

from dev.audit import hip_audit, hip_budgets, hip_dispatch, triton_budgets
from dev.audit.hip_budgets import Budget, Spills
from dev.setup import hip_build, series, source
from vllm_gfx import codeobject
from vllm_gfx_hardware import targets


def stubs_reached(tree, target):
    return list(hip_audit.reachable_stubs(tree, target, hip_dispatch.reached(tree, target)))


@pytest.mark.parametrize("target", ["gfx906", "gfx908"])
def test_stock_vllm_reaches_the_paged_attention_stubs(target):
    assert [
        text for text in stubs_reached(source.sdist(), target) if text.startswith("paged_attention ")
    ] == [
        "paged_attention reaches a stub: paged_attention_ll4mi_QKV_mfma16_kernel (32 of 32 variants)",
        "paged_attention reaches a stub: paged_attention_ll4mi_reduce_kernel (128 of 128 variants)",
        "paged_attention reaches a stub: paged_attention_ll4mi_QKV_mfma4_kernel (32 of 32 variants)",
    ]


def test_a_python_gate_that_is_wider_than_the_cxx_guard_is_caught():
    gate = [patch for patch in series.load() if patch.name == "skinny-gemm-dispatch"]
    found = stubs_reached(source.with_patches(gate), "gfx906")
    for family in ("wvSplitK_hf_sml_", "wvSplitK_hf_", "wvSplitK_hf_big_"):
        assert any(text.startswith(f"wvSplitK reaches a stub: {family} (") for text in found)
    assert not any(text.startswith("LLMM1") for text in found)


def test_the_table_of_launches_has_each_operator_of_the_build():
    tree = source.with_patches(series.load())
    listed = {launch.operator.partition("/")[0] for launch in hip_audit.launches(tree)}
    assert listed == hip_dispatch.schemas(tree).keys()


def test_an_operator_that_the_table_lacks_is_not_a_pass():
    (text,) = hip_audit.reachable_stubs(source.sdist(), "gfx906", ["new_gemm"])
    assert "new_gemm is reached" in text


def test_a_stub_outside_the_probed_operators_is_caught(compiled, monkeypatch):
    (code,) = codeobject.read(compiled("gfx906"))
    monkeypatch.setattr(hip_audit, "kernels", lambda *_: code.kernels)
    assert "traps (1 of 1 variants)" in hip_audit.ungated_stubs(None, "gfx906", "csrc/cache_kernels.cu")


def test_a_patch_to_a_header_brings_in_the_sources_that_include_it(tmp_path):
    (tmp_path / "header.patch").write_text("+++ b/csrc/quantization/gptq/qdq_4.cuh\n")
    patch = replace(series.load()[0], name="header", folder=tmp_path, files=[])
    found = hip_audit.sources(source.sdist(), [patch], ["LLMM1"])
    extra = {"csrc/quantization/gptq/q_gemm.cu", hip_audit.SKINNY_GEMMS}
    assert set(found) == {*hip_audit.ATTENTION_SOURCES, *extra}


def test_only_a_change_to_its_own_inputs_recompiles_a_source():
    stock, patched = hip_build.configure(source.sdist()), hip_build.configure(source.patched(["gfx906"]))
    same = [
        stock.content_key(name, "gfx906") == patched.content_key(name, "gfx906")
        for name in (hip_audit.PAGED_ATTENTION, hip_audit.SKINNY_GEMMS)
    ]
    assert same == [True, False]


@pytest.mark.parametrize(
    ("compiler", "name", "spills", "breach"),
    [
        ("recorded", "gemm", Spills(10, 30), None),
        ("recorded", "gemm", Spills(11, 11), "11 VGPRs in its worst variant; 10 are allowed"),
        ("recorded", "gemm", Spills(10, 31), "31 VGPRs over all variants; 30 are allowed"),
        ("recorded", "new", Spills(1, 1), "0 are allowed"),
        ("another", "gemm", Spills(84, 900), None),
        ("another", "gemm", Spills(85, 85), "84 are allowed"),
        ("another", "new", Spills(65, 65), "64 are allowed"),
    ],
)
def test_budgets(compiler, name, spills, breach):
    budget = Budget("recorded", {"gemm": Spills(10, 30)})
    found = list(hip_budgets.breaches(Budget(compiler, {name: spills}), budget))
    assert [text.endswith(breach) for text in found] == ([True] if breach else [])


def test_a_kernel_that_spills_fails_until_it_is_recorded(compiled, tmp_path, monkeypatch):
    monkeypatch.setattr(hip_budgets, "BUDGETS", tmp_path / "budgets.json")
    hip_budgets.BUDGETS.write_text("{}")
    (code,) = codeobject.read(compiled("gfx906"))
    found = hip_budgets.measure(code.kernels)
    (text,) = hip_budgets.breaches(found, replace(found, spills={}))
    assert text.startswith("spills spills")
    hip_budgets.record("gfx906", found)
    hip_budgets.record("gfx908", replace(found, spills={}))
    assert hip_budgets.load()["gfx906"] == found


def test_each_target_has_a_budget():
    triton = json.loads(triton_budgets.BUDGETS.read_text())
    assert set(hip_budgets.load()) == set(triton) == set(targets.gpu_targets())
