"""Pinning AITER, from a mock repository with a submodule, and what the flake then builds."""

import json
import runpy
import shutil
import stat
import subprocess
import tomllib
from pathlib import Path

import pytest

from dev.setup import source
from dev.setup.workspace import ROOT, Failure, run
from dev.upgrade import aiter, release, update

FOLDERS = "shutil.copytree(include, include_dir, dirs_exist_ok=True)"
FILES = "shutil.copy(include, include_dir)"
SUBMODULE = "3rdparty/composable_kernel"
FLYDSL = aiter.FLYDSL.search((ROOT / aiter.GROUPS).read_text())[1]
GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "protocol.file.allow=always"]


def commit(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    for words in (["init", "-q"], ["add", "."], ["commit", "--no-gpg-sign", "-qm", "Mock"]):
        run(*GIT, *words, cwd=folder)
    return run(*GIT, "rev-parse", "HEAD", cwd=folder).strip()


@pytest.fixture(scope="module")
def version():
    return release.expected(source.sdist())["AITER"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory, version):
    """Its folder and the tag's commit, which is not the newest."""
    inner, folder = tmp_path_factory.mktemp("ck"), tmp_path_factory.mktemp("aiter")
    commit(inner, {"ck.hpp": "mock"})
    copies = "".join(f"for include in includes.pop(0): {call}\n" for call in (FOLDERS, FILES))
    commit(folder, {"setup.py": f'FLYDSL = "flydsl=={FLYDSL}"', "csrc/cpp_itfs/utils.py": copies})
    run(*GIT, "submodule", "add", inner.as_uri(), SUBMODULE, cwd=folder)
    tagged = commit(folder, {})
    run(*GIT, "tag", "--no-sign", "-am", "A release", f"v{version}", cwd=folder)
    commit(folder, {"setup.py": 'FLYDSL = "flydsl==9.9"'})
    return folder, tagged


def pin(checkout, *words):
    return run(ROOT / "scripts/update", *words, cwd=checkout)


def built_with(evaluate, stack):
    return evaluate(f"""let made = {stack}; in {{
        inherit (made.manifest.content) versions;
        inherit (made.aiter) pname;
        submodule = builtins.readFile "${{made.aiter.src}}/{SUBMODULE}/ck.hpp";
        inEngine = lib.hasInfix (builtins.unsafeDiscardStringContext made.aiter.outPath) made.package.buildCommand;
    }}""")


def test_the_pinned_tag_becomes_the_source_of_nixpkgs_package(evaluate, checkout, repository, version):
    (folder, tagged), pins = repository, checkout / update.PINS
    before = pins.read_text()
    assert "Would change: pkgs/pins.toml" in pin(checkout, "--aiter-from", folder, "--dry-run")
    assert pins.read_text() == before
    assert json.loads(pin(checkout, "--aiter-from", folder, "--json"))["aiter"]["rev"] == tagged
    assert pins.read_text().startswith(before) and tomllib.loads(pins.read_text())["aiter"]["rev"] == tagged
    assert "Changed: nothing" in pin(checkout, "--aiter-from", folder)

    stack = f'(flakeAt {json.dumps(str(checkout))}).lib.mkStack {{ inherit pkgs; targets = "gfx950"; }}'
    found = built_with(evaluate, stack)
    assert (found["pname"], found["submodule"], found["inEngine"]) == ("amd-aiter", "mock", True)
    assert (found["versions"]["aiter"], found["versions"]["flydsl"]) == (version, FLYDSL)

    recorded = tomllib.loads(pins.read_text())["aiter"]["narHash"]
    pins.write_text(pins.read_text().replace(recorded, f"sha256-{'A' * 43}="))
    with pytest.raises(Failure, match="hash mismatch"):
        built_with(evaluate, stack)


def test_a_flake_input_does_too_and_another_flydsl_is_warned_of(evaluate, repository):
    folder, tagged = repository
    given = f'builtins.fetchGit {{{{ url = "{folder.as_uri()}"; submodules = true; {{}} }}}}'
    stack = f'stack {{{{ targets = "gfx942"; aiterSrc = {given}; }}}}'
    found = built_with(evaluate, stack.format(f'rev = "{tagged}";'))
    assert (found["versions"]["aiter"], found["submodule"], found["inEngine"]) == (
        f"0+g{tagged[:7]}",
        "mock",
        True,
    )
    with pytest.raises(Failure, match=r"asks for FlyDSL 9\.9"):
        evaluate(f"({stack.format('')}).aiter.version", "--option", "abort-on-warn", "true")


def test_the_lock_follows_the_flydsl_that_aiter_asks_for(monkeypatch):
    old = {path: (ROOT / path).read_text() for path in (aiter.GROUPS, update.LOCK)}
    monkeypatch.setattr(
        update, "relocked", lambda checkout, _: {"seen": (checkout / aiter.GROUPS).read_text()}
    )
    new = aiter.with_flydsl(old, ROOT, Path(), "9.9")
    assert '"flydsl==9.9"' in new[aiter.GROUPS] and new["seen"] == new[aiter.GROUPS]


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("https://me:secret@git.example/aiter", "credential"),
        ("nowhere", "must be a folder"),
        (None, "could not be fetched"),
    ],
)
def test_a_wrong_repository_changes_nothing(checkout, tmp_path, typed, message):
    commit(tmp_path / "untagged", {"setup.py": ""})
    with pytest.raises(Failure, match=message):
        aiter.prepare(checkout, typed or str(tmp_path / "untagged"))
    assert (checkout / update.PINS).read_text() == (ROOT / update.PINS).read_text()


@pytest.fixture
def edited(nix, nixpkgs, repository, tmp_path):
    """Makes our edit of the source, with nixpkgs' own shell functions."""
    recipe = json.dumps(str(ROOT / "pkgs/aiter"))
    script = nix.evaluate(
        f"(import {recipe} {{ aiter.overrideAttrs = change: change {{ }}; src = null; }}).postPatch"
    )
    functions = run(
        "sed", "-En", r"/^(consumeEntire|substitute\w*)\(\)/,/^}/p", nixpkgs / "pkgs/stdenv/generic/setup.sh"
    )
    shutil.copytree(repository[0], tmp_path / "source")
    return lambda: run("bash", "-ec", f"exec >&2\n{functions}{script}", cwd=tmp_path / "source")


def test_headers_from_the_store_are_copied_writable(edited, tmp_path):
    store, merged = tmp_path / "store", tmp_path / "merged"
    (store / "headers/deep").mkdir(parents=True)
    merged.mkdir()
    for name in ("headers/deep/a.h", "b.h"):
        (store / name).touch()
    run("chmod", "-R", "a-w", store)
    edited()
    names = {"includes": [[f"{store}/headers"], [f"{store}/b.h"]], "include_dir": str(merged)}
    runpy.run_path(
        str(tmp_path / "source/csrc/cpp_itfs/utils.py"), names | {"shutil": shutil, "subprocess": subprocess}
    )
    writable = {path.name: bool(path.stat().st_mode & stat.S_IWUSR) for path in merged.rglob("*")}
    assert writable == {"deep": True, "a.h": True, "b.h": True}


def test_a_source_without_its_submodule_is_refused(edited, tmp_path):
    shutil.rmtree(tmp_path / "source" / SUBMODULE)
    with pytest.raises(Failure, match=r"submodules=1"):
        edited()
