"""A new target with gfx1030's facts gets all that gfx1030 does. tests/nix has the flake's half."""

from dataclasses import replace

import pytest

from dev.fake_gpu import rocm_platform
from dev.setup import series, source
from patches.test_gates import facts, observe
from vllm_gfx.models import cells
from vllm_gfx_hardware import choice, targets

TWIN, NEW = "gfx1030", "gfx1039"


@pytest.fixture(autouse=True)
def new_entry(monkeypatch):
    for table in (targets.table(), targets.chips()):
        monkeypatch.setitem(table, NEW, replace(table[TWIN], name=NEW))


def test_it_gets_the_same_patches():
    new, twin, other = ([patch.name for patch in series.select([gpu])] for gpu in (NEW, TWIN, "gfx1100"))
    assert new == twin != other


def test_it_gets_the_same_kernels():
    kernels = [each for each in vars(choice).values() if isinstance(each, choice.Tuned)]
    assert [each.is_for(targets.facts(NEW)) for each in kernels] == [True] * len(kernels) != []
    assert all(each.is_for(targets.facts(TWIN)) for each in kernels)


def test_the_table_of_models_says_the_same_of_it():
    found = [cells.cell(gpu, "Qwen3-30B-A3B", "awq").support for gpu in (NEW, TWIN, "gfx1038")]
    assert found == ["tuned", "tuned", "unknown"]


def test_the_engine_gives_it_the_same_defaults():
    assert rocm_platform.run(source.patched([NEW]), NEW, observe) == facts(TWIN)
