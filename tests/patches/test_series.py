"""The series applies in every combination, and each entry says what it should."""

import ast
import re
import shutil

import pytest

from dev.setup import series, source
from dev.setup.workspace import PINS, ROOT
from vllm_gfx_hardware import targets

PATCHES = series.load()
TARGETS = list(targets.table())
MIXES = [TARGETS, ["gfx906", "gfx1151"], ["gfx908", "gfx1030"], ["cpu", "gfx942", "gfx1201"]]
each_patch = pytest.mark.parametrize("patch", PATCHES, ids=lambda patch: patch.name)


def touched(patch):
    return re.findall(r"(?m)^\+\+\+ b/(\S+)", patch.diff.read_text())


def apply_to_a_copy(patches, tree):
    paths = {path for patch in patches for path in touched(patch)}
    for path in paths:
        if (source.sdist() / path).exists():
            (tree / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source.sdist() / path, tree / path)
    series.apply(patches, tree)
    return paths


@pytest.mark.parametrize("chosen", [[name] for name in TARGETS] + MIXES, ids=",".join)
def test_the_series_applies_with_no_fuzz(chosen, tmp_path):
    for path in apply_to_a_copy(series.select(chosen), tmp_path):
        stock = source.sdist() / path
        assert not stock.exists() or (tmp_path / path).read_bytes() != stock.read_bytes()
    for file in tmp_path.rglob("*.py"):
        ast.parse(file.read_text(), file)


@each_patch
def test_the_entry_is_complete(patch):
    assert patch.targets
    assert set(patch.targets) <= {*TARGETS, "gpu"}
    assert PINS["vllm"]["version"] in patch.vllm
    assert patch.reason.strip()
    assert patch.upstream.strip()


@each_patch
def test_the_named_test_exists(patch):
    file, _, name = patch.test.partition("::")
    functions = [getattr(node, "name", "") for node in ast.parse((ROOT / file).read_text()).body]
    assert name.partition("[")[0] in functions


@each_patch
def test_python_and_compiled_sources_are_patched_apart(patch):
    """Or a change to the Python would compile the kernels again."""
    assert len({path.startswith("vllm/") for path in [*touched(patch), *patch.files]}) == 1


def test_the_series_names_each_file_beside_it_once():
    assert sorted(patch.diff for patch in PATCHES) == sorted(series.SERIES.parent.glob("*.patch"))
    kept = {
        path for path in (ROOT / "pkgs/vllm/files").rglob("*.*") if path.is_file() and path.suffix != ".pyc"
    }
    assert kept == {file for patch in PATCHES for file in patch.new_files.values()}
