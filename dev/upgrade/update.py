"""Moves a checkout to another vLLM release. Nothing is written until all the work is done."""

import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path

from dev.setup import pypi, series
from dev.setup.workspace import Failure, run, say, step
from dev.upgrade import edit, imports, lock, mentions, release, versions
from dev.upgrade.porting import Tree
from dev.upgrade.report import Companion, Component, Report
from vllm_gfx_hardware import targets

PINS = "pkgs/pins.toml"
SERIES = "pkgs/vllm/patches/series.toml"
LOCK = "pkgs/wheels/wheels.json"
REQUIREMENTS = "pkgs/wheels/requirements.txt"
# Each pin that follows vLLM's version: its project, and who needs it.
FOLLOWERS = {
    "vllm-wheel": ("vllm", "the flake takes triton_kernels from it"),
}
# What nixpkgs had when the recipes were last evaluated. A build's manifest, if given, overrides it.
SEEN_IN_NIXPKGS = {"rocm": "7.2.3"}
README = "README.md"
# The other projects that we patch, and the folder of each one's patches.
COMPANIONS = {"flash-attn": "pkgs/flash-attn", "vllm-gguf-plugin": "pkgs/gguf"}
OUR_CODE = ("src", "kernels", "dev", "tests")


def find_pin(project: str, version: str, ending: str) -> dict[str, str] | None:
    start = f"{project.replace('-', '_')}-{version}"
    for file, entry in sorted(pypi.listing(project).items()):
        if file == start + ending or (file.startswith(f"{start}-") and file.endswith(ending)):
            if not re.fullmatch("[0-9a-f]{64}", entry.sha256):
                raise Failure(f"the package index gives no SHA-256 for {file}")
            path = {"path": pypi.permanent_path(project, file)} if file.endswith(".whl") else {}
            return {"version": version, "file": file, "sha256": entry.sha256, **path}
    return None


def unpack(sdist: Mapping[str, str], project: str = "vllm") -> Path:
    """Into the folder where source.sdist will look once it is pinned."""
    archive = pypi.download(project, sdist["file"], sdist["sha256"])
    tar = ("tar", "-xf", archive, "--no-same-owner", "--strip-components=1", "-C")
    return step(f"sdists/{project}", sdist["sha256"][:12], lambda out: run(*tar, out))


def with_pin(text: str, name: str, pin: Mapping[str, str]) -> str:
    """pins.toml with one table's values replaced, and its comments kept."""
    before, header, rest = text.partition(f"[{name}]\n")
    for key, value in pin.items():
        rest = re.sub(rf"(?m)^{key}\s*=.*", f'{key} = "{value}"', rest, count=1)
    return before + header + rest


def locked_versions(lock: str) -> dict[str, str]:
    found: dict[str, set[str]] = {}
    for wheel in json.loads(lock):
        found.setdefault(wheel["name"], set()).add(wheel["version"])
    return {name: " and ".join(sorted(versions)) for name, versions in found.items()}


def platform(tree: Path, files: Mapping[str, str]) -> list[Component]:
    ours = {
        **SEEN_IN_NIXPKGS,
        "torch": tomllib.loads(files[PINS])["torch"]["version"],
        "aiter": tomllib.loads(files[PINS]).get("aiter", {}).get("version", "not pinned"),
        "triton": locked_versions(files[LOCK]).get("triton", "none"),
    }
    if manifest := os.environ.get("VLLM_GFX_MANIFEST"):
        ours |= json.loads(Path(manifest).read_text())["versions"]
    return [Component(name, version, ours[name.lower()]) for name, version in release.expected(tree).items()]


def relocked(checkout: Path, tree: Path) -> dict[str, str]:
    say("locking the wheels")
    try:
        return lock.contents(lock.Inputs(checkout, tree), upgrade=False)
    except (Failure, ValueError) as error:
        cause = str(error).rpartition(" failed:\n")[2].strip()
        hint = "A requirement that cannot be met can be listed as omitted in pkgs/wheels/groups.toml."
        raise Failure(f"the wheels could not be locked:\n{cause}\n{hint}") from error


def repinned(text: str, sdist: dict[str, str]) -> str:
    text = with_pin(text, "vllm", sdist)
    for name, (project, _) in FOLLOWERS.items():
        if pin := find_pin(project, sdist["version"], "x86_64.whl"):
            text = with_pin(text, name, pin)
    return text


def left_behind(pins: str, version: str) -> Iterator[str]:
    for name, (_, use) in FOLLOWERS.items():
        if (kept := tomllib.loads(pins)[name]["version"]) != version:
            yield f"{name} has no {version} and stays at {kept}, which may not fit: {use}."


def aiter_warnings(pins: str, tree: Path) -> Iterator[str]:
    if (pin := tomllib.loads(pins).get("aiter")) and pin["version"] != release.expected(tree)["AITER"]:
        yield f"AITER stays at {pin['version']}, which this release was not made for: run again with --aiter."


def build_warnings(tree: Path) -> Iterator[str]:
    if (torch := release.cmake_torch(tree)) and not torch.startswith(release.expected(tree)["torch"] or "?"):
        yield f"The release's CMake asks for torch {torch}, which is not what its ROCm image has."
    built = release.built_targets(tree)
    if built and (
        lost := [name for name, each in targets.table().items() if each.is_gpu and name not in built]
    ):
        yield f"The release's CMake no longer builds for {', '.join(lost)}."


def sdist_of(project: str, version: str) -> dict[str, str]:
    if sdist := find_pin(project, version, ".tar.gz"):
        return sdist
    newest = ", ".join(versions.released(project)[-5:])
    raise Failure(f"the package index has no sdist of {project} {version}; the newest are {newest}")


def python_files(tree: Tree, *folders: str) -> dict[str, str]:
    paths = (
        str(file.relative_to(tree.folder)) for each in folders for file in (tree.folder / each).rglob("*.py")
    )
    return {path: tree.read(path) or "" for path in sorted(paths)}


def prepare(checkout: Path, version: str, *, write: bool, move_all: bool) -> tuple[Report, edit.Edit]:
    ours = series.load(checkout / SERIES)
    others = {name: sorted((checkout / folder).rglob("*.patch")) for name, folder in COMPANIONS.items()}
    diffs = [*(patch.diff for patch in ours), *(diff for each in others.values() for diff in each)]
    old = edit.read(
        checkout, [PINS, LOCK, REQUIREMENTS, README, *(str(d.relative_to(checkout)) for d in diffs)]
    )
    was = tomllib.loads(old[PINS])
    sdist = sdist_of("vllm", version)
    vllm = Tree(tree := unpack(sdist))
    verdicts = [vllm.take(patch.diff) for patch in ours]
    pins, rewritten = repinned(old[PINS], sdist), dict(vllm.rewritten)
    code = python_files(Tree(checkout), *OUR_CODE)
    companions = []
    for name, patches in others.items():
        if not patches:
            continue
        newest = sdist_of(name, versions.released(name)[-1])
        pin = newest if move_all else was[name]
        judged = pinned = Tree(unpack(newest, name))
        companions.append(Companion(name, pin["version"], newest["version"], [*map(judged.take, patches)]))
        if pin != newest:
            pinned = Tree(unpack(pin, name))
            for patch in patches:
                pinned.take(patch)
        pins, rewritten = with_pin(pins, name, pin), rewritten | pinned.rewritten
    new = {
        PINS: pins,
        README: old[README].replace(f"vLLM {was['vllm']['version']}", f"vLLM {version}"),
        **relocked(checkout, tree),
        **{str(diff.relative_to(checkout)): text for diff, text in rewritten.items()},
    }
    change = edit.Edit(checkout, old, new)
    before, after = locked_versions(old[LOCK]), locked_versions(new[LOCK])
    pairs = {name: (before.get(name), after.get(name)) for name in sorted(before | after)}
    earlier = unpack(was["vllm"])
    dropped = sorted(release.variables(earlier) - release.variables(tree))
    report = Report(
        old=was["vllm"]["version"],
        new=version,
        patches=verdicts,
        companions=companions,
        missing_imports=imports.missing(code, vllm),
        dropped_variables=dropped,
        stale_names=mentions.stale(checkout, earlier, tree, dropped),
        platform=platform(tree, new),
        wheels={name: pair for name, pair in pairs.items() if pair[0] != pair[1]},
        warnings=[*left_behind(pins, version), *aiter_warnings(pins, tree), *build_warnings(tree)],
        changed=change.changed,
        written=write,
    )
    return report, change
