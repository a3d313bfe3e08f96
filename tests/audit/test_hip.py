"""The audit of a target's HIP kernels, as the series builds them. dev/audit/README.md describes it."""

import warnings

import pytest

from dev.audit import hip_audit, hip_budgets, hip_dispatch
from dev.setup import series, source
from vllm_gfx.codeobject.report import over_lds
from vllm_gfx_hardware import choice, targets


@pytest.fixture
def tree(target):
    return source.patched([target])


@pytest.fixture
def reached(tree, target):
    return hip_dispatch.reached(tree, target)


@pytest.fixture
def sources(tree, target, reached):
    return hip_audit.sources(tree, target, series.select([target]), reached)


@pytest.fixture
def kernels(tree, target, sources):
    return [kernel for name in sources for kernel in hip_audit.kernels(tree, target, name)]


def test_dispatch_reaches_no_stub(tree, target, reached):
    assert list(hip_audit.reachable_stubs(tree, target, reached)) == []


def test_every_stub_is_behind_a_gate_that_is_probed(tree, target, sources):
    assert [text for name in sources for text in hip_audit.ungated_stubs(tree, target, name)] == []


def test_every_kernel_fits_in_lds(target, kernels):
    assert kernels
    assert [kernel.name for kernel in kernels if over_lds(kernel, target)] == []


def test_spills_keep_to_their_budget(target, kernels, record_property):
    found = hip_budgets.measure(kernels)
    record_property("compiler", found.compiler)
    budget = hip_budgets.allowed_for(target)
    if found.compiler != budget.compiler:
        warnings.warn(f"loose spill limits: the budget is for {budget.compiler}", stacklevel=1)
    assert list(hip_budgets.breaches(found, budget)) == []


def test_our_own_kernels_are_whole_and_fit(target):
    if not choice.needs_extension(targets.table()[target]):
        pytest.skip(f"{target} gets none of our HIP kernels")
    for name, found in hip_audit.our_kernels(target).items():
        assert found, f"{name} has no kernel"
        assert hip_audit.stubs_among(found) == []
        assert hip_budgets.spilling(found) == []
        assert [each.name for each in found if over_lds(each, target)] == []
