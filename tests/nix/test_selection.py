"""The logic in nix/lib, which needs no nixpkgs."""

import json

import pytest

from dev.setup import patch_targets, series
from dev.setup.workspace import ROOT, Failure
from vllm_gfx_hardware import targets

LIB = f"(import {json.dumps(str(ROOT / 'nix/lib'))})"


def test_unit_tests(nix):
    results = nix.evaluate(f"import {json.dumps(str(ROOT / 'nix/lib/runTests.nix'))}")
    assert results
    assert {name: case["expr"] for name, case in results.items()} == {
        name: case["expected"] for name, case in results.items()
    }


@pytest.mark.parametrize(
    ("typed", "problem"), [('[ "gfx803" ]', "unknown target gfx803"), ("[ ]", "is empty")]
)
def test_a_wrong_list_gets_the_valid_names(nix, typed, problem):
    with pytest.raises(Failure) as error:
        nix.evaluate(f"{LIB}.normalizeTargets {typed}")
    assert problem in str(error.value)
    assert ", ".join(sorted(targets.table())) in str(error.value)


def test_nix_and_python_select_the_same_patches(nix):
    select = f"{LIB}.selectPatches {{ targets = [ name ]; }}"
    chosen = nix.evaluate(f"builtins.mapAttrs (name: _: map (patch: patch.name) ({select})) {LIB}.targets")
    assert chosen == {name: [patch.name for patch in series.select([name])] for name in targets.table()}


def nix_resolves(nix, wanted):
    is_for = f'{LIB}.isFor "mine" (builtins.fromJSON {json.dumps(json.dumps(wanted))})'
    return nix.evaluate(f"builtins.filter ({is_for}) (builtins.attrNames {LIB}.targets)")


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        (["gfx906"], ["gfx906"]),
        ("GFX906, cpu", ["cpu", "gfx906"]),
        ([{"matrix": "none"}], ["gfx1030", "gfx906"]),
        (
            [{"wave": 64, "fp8": ["none", "e4m3fn"], "skinny_gemm": True}, "gfx906"],
            ["gfx906", "gfx90a", "gfx950"],
        ),
    ],
    ids=str,
)
def test_nix_and_python_read_a_patchs_targets_alike(nix, wanted, expected):
    assert nix_resolves(nix, wanted) == sorted(patch_targets.resolve(wanted)) == expected


@pytest.mark.parametrize(
    ("wanted", "problem"),
    [
        (["gpu", "gfx1031"], "unknown target gfx1031"),
        ([{"wave": 32, "matrx": "none"}], "unknown fact matrx"),
        ([{"products": "MI50"}], "unknown fact products"),
        ([{"matrix": ["none", "WMMA"]}], 'matrix = "WMMA", which no target has'),
        ([{"aiter": 1}], "valid values: false, true"),
        (["gpu", {"wave": 32, "matrix": "mfma"}], "fits no target"),
        ([], "no item"),
        ([{}], "a list of names"),
        ([906], "a list of names"),
    ],
    ids=str,
)
def test_nix_and_python_refuse_a_mistake_in_the_same_words(nix, wanted, problem):
    with pytest.raises(patch_targets.Mistake, match=problem) as in_python:
        patch_targets.resolve(wanted)
    with pytest.raises(Failure) as in_nix:
        nix_resolves(nix, wanted)
    assert f"the patch mine {in_python.value}\n" in f"{in_nix.value}\n"
