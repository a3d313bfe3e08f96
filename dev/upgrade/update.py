"""Moves a checkout to another vLLM release. Nothing is written until all the work is done."""

import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from dev.setup import pypi, series
from dev.setup.workspace import Failure, run, say, step
from dev.upgrade import edit, lock, release, versions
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


@dataclass(frozen=True)
class Component:
    name: str
    expected: str | None
    ours: str


@dataclass(frozen=True)
class Report:
    """`wheels` maps each package whose locked versions changed to those before and after."""

    old: str
    new: str
    patches: list[release.Verdict]
    platform: list[Component]
    wheels: dict[str, tuple[str | None, str | None]]
    warnings: list[str]
    changed: list[str]
    written: bool


def find_pin(project: str, version: str, ending: str) -> dict[str, str] | None:
    start = f"{project.replace('-', '_')}-{version}"
    for file, entry in sorted(pypi.listing(project).items()):
        if file == start + ending or (file.startswith(f"{start}-") and file.endswith(ending)):
            if not re.fullmatch("[0-9a-f]{64}", entry.sha256):
                raise Failure(f"the package index gives no SHA-256 for {file}")
            return {"version": version, "file": file, "sha256": entry.sha256}
    return None


def unpack(sdist: Mapping[str, str]) -> Path:
    """Into the folder where source.sdist will look once it is pinned."""
    archive = pypi.download("vllm", sdist["file"], sdist["sha256"])
    tar = ("tar", "-xf", archive, "--no-same-owner", "--strip-components=1", "-C")
    return step("sdists/vllm", sdist["sha256"][:12], lambda out: run(*tar, out))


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


def prepare(checkout: Path, version: str, *, write: bool) -> tuple[Report, edit.Edit]:
    old = edit.read(checkout, [PINS, LOCK, REQUIREMENTS])
    sdist = find_pin("vllm", version, ".tar.gz")
    if sdist is None:
        newest = ", ".join(versions.released()[-5:])
        raise Failure(f"the package index has no sdist of vLLM {version}; the newest are {newest}")
    tree = unpack(sdist)
    verdicts = list(release.verdicts(series.load(checkout / SERIES), tree))
    new = {
        PINS: repinned(old[PINS], sdist),
        **relocked(checkout, tree),
    }
    change = edit.Edit(checkout, old, new)
    before, after = locked_versions(old[LOCK]), locked_versions(new[LOCK])
    pairs = {name: (before.get(name), after.get(name)) for name in sorted(before | after)}
    report = Report(
        old=tomllib.loads(old[PINS])["vllm"]["version"],
        new=version,
        patches=verdicts,
        platform=platform(tree, new),
        wheels={name: pair for name, pair in pairs.items() if pair[0] != pair[1]},
        warnings=[*left_behind(new[PINS], version), *aiter_warnings(new[PINS], tree), *build_warnings(tree)],
        changed=change.changed,
        written=write,
    )
    return report, change


def as_text(report: Report) -> Iterator[str]:
    yield f"vLLM {report.old} -> {report.new}\n\nPatches"
    width = max((len(verdict.name) for verdict in report.patches), default=0)
    for verdict in report.patches:
        yield f"  {verdict.name:{width}}  {verdict.status}"
        yield from (f"      {detail}" for detail in verdict.details)
    yield f"\n{'Platform':10}{'it expects':16}ours"
    yield from (f"  {each.name:8}{each.expected or 'not stated':16}{each.ours}" for each in report.platform)
    yield f"\nWheels: {len(report.wheels)} changed"
    yield from (
        f"  {name} {old or '(new)'} -> {new or '(gone)'}" for name, (old, new) in report.wheels.items()
    )
    yield from (f"\nWarning: {warning}" for warning in report.warnings)
    yield f"\n{'Changed' if report.written else 'Would change'}: {', '.join(report.changed) or 'nothing'}"
    statuses = {verdict.status for verdict in report.patches}
    if "already upstream" in statuses:
        yield "To do: delete each patch that is already upstream, with its entry in series.toml."
    if "conflicts" in statuses:
        yield "To do: port each patch that conflicts."
    if statuses - {"applies"}:
        yield "Until then, the patched source does not build."
    yield "A patch that applies can still be wrong: run scripts/test."
