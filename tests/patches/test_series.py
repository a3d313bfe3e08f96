"""The series applies in every combination, and each entry says what it should."""

import ast
import re
import shutil

import pytest

from dev.setup import series, source
from dev.setup.workspace import ROOT, Failure
from dev.upgrade import saving

PATCHES = series.load()
each_patch = pytest.mark.parametrize("patch", PATCHES, ids=lambda patch: patch.name)


def apply_to_a_copy(patches, tree):
    paths = {path for patch in patches for path in patch.touched}
    for path in paths:
        if (source.sdist() / path).exists():
            (tree / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source.sdist() / path, tree / path)
    series.apply(patches, tree)
    return paths


@pytest.mark.parametrize("chosen", [["cpu"], ["gfx906"], ["cpu", "gfx906"]], ids=",".join)
def test_the_series_applies_with_no_fuzz(chosen, tmp_path):
    for path in apply_to_a_copy(series.select(chosen), tmp_path):
        stock = source.sdist() / path
        assert not stock.exists() or (tmp_path / path).read_bytes() != stock.read_bytes()
    for file in tmp_path.rglob("*.py"):
        ast.parse(file.read_text(), file)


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
        (ENTRY.replace('["gpu"]', '"gpu"'), "the patch a needs `targets`"),
        (ENTRY.replace("gpu", "gfx906"), "the patch a needs `targets`"),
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
    with pytest.raises(Failure, match="lacks a"):  # The patch would have undone the one before it.
        saving.save(patches, "b", stock, stock)
    series.apply(patches, stock)
    assert (stock / "vllm/a.py").read_text() == "".join(lines)
