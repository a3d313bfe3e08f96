"""The series applies in every combination, and each entry says what it should."""

import ast
import re
import shutil
from dataclasses import replace
from itertools import combinations_with_replacement

import pytest

from dev.setup import series, source
from dev.setup.workspace import ROOT, Failure
from dev.upgrade import saving
from vllm_gfx_hardware import choice, targets

PATCHES = series.load()
each_patch = pytest.mark.parametrize("patch", PATCHES, ids=lambda patch: patch.name)


def test_the_set_of_each_target_of_each_pair_and_of_all_applies_with_no_fuzz(tmp_path):
    builds = [*combinations_with_replacement(targets.table(), 2), targets.table()]
    sets = {tuple(patch for patch in PATCHES if any(map(patch.is_for, build))) for build in builds}
    assert tuple(PATCHES) in sets
    results = set()
    for number, patches in enumerate(sets):
        tree, paths = tmp_path / str(number), {path for patch in patches for path in patch.touched}
        for path in paths:
            (tree / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source.sdist() / path, tree / path)
        together = replace(patches[0], name=f"set-{number}", folder=tmp_path)
        together.diff.write_text("".join(patch.diff.read_text() for patch in patches))
        series.apply([together], tree)
        results |= {(path, (tree / path).read_text()) for path in paths}
    for path, text in results:
        assert text != (source.sdist() / path).read_text()
        if path.endswith(".py"):
            ast.parse(text, path)


def test_a_build_gets_what_any_of_its_targets_needs_and_no_more():
    def names(*build):
        return {patch.name for patch in series.select(build)}

    assert names("gfx906", "gfx950") == names("gfx906") | names("gfx950")
    assert {"dot-gemm", "fp16-default"} <= names("gfx906") - names("gfx942")
    assert "gfx950-tiles" in names("gfx950") - names("gfx942")


@pytest.mark.parametrize(
    ("name", "kernels"),
    [
        ("dot-gemm", [choice.GEMM]),
        ("quantized-linear", [choice.INTEGERS, choice.FP8]),
        ("quantized-experts", [choice.INTEGERS, choice.FP8, choice.MXFP4]),
        ("gptq-act-order", [choice.INTEGERS]),
        ("round-at-load", [choice.INTEGERS]),
    ],
)
def test_a_patch_that_calls_our_kernels_goes_to_the_targets_that_get_them(name, kernels):
    (patch,) = [each for each in PATCHES if each.name == name]
    served = {name for name, gpu in targets.table().items() if any(each.is_for(gpu) for each in kernels)}
    assert served <= set(patch.targets)


@each_patch
def test_the_named_test_exists(patch):
    file, _, name = patch.test.partition("::")
    functions = [getattr(node, "name", "") for node in ast.parse((ROOT / file).read_text()).body]
    assert name.partition("[")[0] in functions


@each_patch
def test_python_and_compiled_sources_are_patched_apart(patch):
    """Or a change to the Python would compile the kernels again."""
    assert len({path.startswith("vllm/") for path in patch.touched}) == 1


def test_the_series_names_each_file_beside_it_once():
    assert sorted(patch.diff for patch in PATCHES) == sorted(series.SERIES.parent.glob("*.patch"))


ENTRY = '[[patch]]\nname = "a"\ntargets = ["gpu"]\nreason = "r"\nupstream = "u"\ntest = "t"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ENTRY.replace("targets", "Target"), "unknown field `Target`; is that `targets`?"),
        (ENTRY.replace('targets = ["gpu"]', ""), "the patch a needs `targets`"),
        (ENTRY.replace("gpu", "gfx9060"), "the patch a has the unknown target gfx9060"),
        (ENTRY.replace('name = "a"\n', ""), "the patch 1 needs `name`"),
        (ENTRY * 2, "the patch a is listed twice"),
        (ENTRY.replace("[[patch]]", "[patch]"), "each begin with [[patch]]"),
        (ENTRY.replace('"r"', "r"), "is not valid TOML"),
    ],
)
def test_a_mistake_in_the_series_gets_a_message(tmp_path, text, message):
    (tmp_path / "series.toml").write_text(text)
    with pytest.raises(Failure, match=re.escape(message)):
        series.load(tmp_path / "series.toml")


def test_an_edit_is_saved_into_its_own_patch_and_no_other(tmp_path):
    lines = [f"line {number}\n" for number in range(30)]
    stock, tree = tmp_path / "stock", tmp_path / "tree"
    for folder in (stock, tree):
        (folder / "vllm").mkdir(parents=True)
        (folder / "vllm/a.py").write_text("".join(lines))
    (tmp_path / "series.toml").write_text("\ufeff" + ENTRY + ENTRY.replace('"a"', '"b"'), newline="\r\n")
    patches = series.load(tmp_path / "series.toml")
    patches[0].diff.write_text("Why.\n\n")
    for name, count, place in (("a", 1, 3), ("b", 2, 20), ("a", 2, 10)):
        lines[place] = f"{name} changed {place}\n"
        (tree / "vllm/a.py").write_text("".join(lines))
        saving.save(patches[:count], name, stock, tree)
    added = [re.findall(r"(?m)^\+(\w.*)", patch.diff.read_text()) for patch in patches]
    assert added == [["a changed 3", "a changed 10"], ["b changed 20"]]
    assert patches[0].diff.read_text().startswith("Why.\n\n--- a/vllm/a.py")
    with pytest.raises(Failure, match="has no edit for b"):  # It must not undo the patch that the tree lacks.
        saving.save(patches, "b", stock, stock)
    (other := tmp_path / "other/vllm").mkdir(parents=True)
    (other / "a.py").write_text((stock / "vllm/a.py").read_text() + "an edit\n")
    with pytest.raises(Failure, match="lacks b, which would be lost"):
        saving.save(patches, "b", stock, other.parent)
    series.apply(patches, stock)
    assert (stock / "vllm/a.py").read_text() == "".join(lines)


@pytest.mark.parametrize("build", ["cpu", "gfx906", "gfx942", "gfx1100"])
def test_saving_knows_which_patches_a_targets_source_has(build):
    tree = source.patched([build])
    assert [patch for patch in PATCHES if saving.is_applied(patch, source.sdist(), tree)] == series.select(
        [build]
    )
