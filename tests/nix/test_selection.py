"""The logic in nix/lib, which needs no nixpkgs."""

import json

import pytest

from dev.setup import series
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
