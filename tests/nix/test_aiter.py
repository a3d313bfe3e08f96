"""Our edit of AITER, made by nixpkgs' own shell functions on a made-up file."""

import json
import runpy
import shutil
import stat
import subprocess

import pytest

from dev.setup.workspace import ROOT, Failure, run

FOLDERS = "shutil.copytree(include, include_dir, dirs_exist_ok=True)"
FILES = "shutil.copy(include, include_dir)"


@pytest.fixture
def edit(nix, nixpkgs, tmp_path):
    recipe = json.dumps(str(ROOT / "pkgs/aiter"))
    script = nix.evaluate(f"(import {recipe} {{ overrideAttrs = change: change {{ }}; }}).postPatch")
    setup = nixpkgs / "pkgs/stdenv/generic/setup.sh"
    functions = run("sed", "-En", r"/^(consumeEntire|substitute\w*)\(\)/,/^}/p", setup)

    def edited(*calls):
        file = tmp_path / "csrc/cpp_itfs/utils.py"
        file.parent.mkdir(parents=True)
        file.write_text("".join(f"for include in includes.pop(0): {call}\n" for call in calls))
        run("bash", "-ec", functions + script, cwd=tmp_path)
        return str(file)

    return edited


def test_headers_from_the_store_are_copied_writable(edit, tmp_path):
    store, merged = tmp_path / "store", tmp_path / "merged"
    (store / "headers/deep").mkdir(parents=True)
    merged.mkdir()
    for name in ("headers/deep/a.h", "b.h"):
        (store / name).touch()
    run("chmod", "-R", "a-w", store)
    names = {"includes": [[f"{store}/headers"], [f"{store}/b.h"]], "include_dir": str(merged)}
    runpy.run_path(edit(FOLDERS, FILES), names | {"shutil": shutil, "subprocess": subprocess})
    writable = {path.name: bool(path.stat().st_mode & stat.S_IWUSR) for path in merged.rglob("*")}
    assert writable == {"deep": True, "a.h": True, "b.h": True}


@pytest.mark.parametrize("left", [FOLDERS, FILES])
def test_the_edit_fails_when_a_pattern_is_missing(edit, left):
    with pytest.raises(Failure, match=r"pattern shutil\.copy.* doesn't match anything"):
        edit(left)
