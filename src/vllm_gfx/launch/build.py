"""Which engine there is to launch, learnt without importing it."""

import json
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import click
from packaging.version import InvalidVersion, Version

from vllm_gfx.findings import Finding
from vllm_gfx_hardware import targets

MANIFEST = "VLLM_GFX_MANIFEST"
PLANNED = "_VLLM_GFX_PLANNED"
"""Tells the `vllm` command of our builds that the launcher is its caller."""
TRIAL = "_VLLM_GFX_TRIAL"
"""A command that runs the trial for targets that the engine lacks. The scripts of a checkout set it."""
DISTRIBUTIONS = {name: name for name in ("vllm", "torch", "triton", "ray", "vllm-gguf-plugin")} | {
    "aiter": "amd-aiter"
}


@dataclass(frozen=True)
class Build:
    targets: tuple[str, ...]
    source: str = "--targets"
    """Where the list of targets came from."""
    versions: Mapping[str, str] = field(default_factory=dict)
    manifest: Mapping[str, Any] | None = None
    patches: Mapping[str, str] = field(default_factory=dict)
    """Each one's hash, by name."""

    @property
    def gpu_targets(self) -> tuple[str, ...]:
        return tuple(name for name in self.targets if name != "cpu")

    @property
    def is_foreign(self) -> bool:
        """An installed vLLM that this flake did not build."""
        return self.manifest is None and "vllm" in self.versions

    @property
    def lacks_aiter(self) -> bool:
        return "vllm" in self.versions and "aiter" not in self.versions


def release(version: str) -> tuple[int, ...]:
    """The numbers of a package's or a kernel's version, or none where it is no version."""
    try:
        return Version(re.split("[-_~]", version)[0].removesuffix("+")).release
    except InvalidVersion:
        return ()


def program(name: str) -> str | None:
    """From PATH, or else from beside our interpreter, as in a virtual environment that is not activated."""
    return shutil.which(name) or shutil.which(name, path=Path(sys.executable).parent)


def manifest_path(environ: Mapping[str, str]) -> Path | None:
    if environ.get(MANIFEST):
        return Path(environ[MANIFEST])
    if engine := program("vllm"):
        beside = Path(engine).parent.parent / "share/vllm-gfx/manifest.json"
        return beside if beside.is_file() else None
    return None


def from_manifest(path: Path) -> Build:
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format"] != 1:
            raise ValueError(f"it has format {manifest['format']!r}, and this vllm-gfx reads format 1")
        versions = {name: str(version) for name, version in manifest.get("versions", {}).items() if version}
        patches = {patch["name"]: str(patch.get("sha256")) for patch in manifest.get("patches", ())}
        names = targets.parse_list(",".join(manifest["targets"]))
        return Build(names, "the manifest", versions, manifest, patches)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else error
        raise click.UsageError(
            f"cannot use the build's manifest {path} (see {MANIFEST}): {problem}"
        ) from error


def installed_versions() -> dict[str, str]:
    from importlib import metadata  # Slow to import, and our own builds have a manifest.

    found = {
        name: installed.version
        for name, key in DISTRIBUTIONS.items()
        for installed in list(metadata.distributions(name=key, path=sys.path))[:1]
    }
    return found if "vllm" in found else {}


def from_installation(environ: Mapping[str, str]) -> Build:
    versions = installed_versions()
    if re.search(r"[+.]cpu", versions.get("vllm", "")):
        return Build(("cpu",), "the installed vLLM", versions)
    if names := re.findall(r"gfx[0-9a-f]{3,4}\b", environ.get("PYTORCH_ROCM_ARCH", "").lower()):
        return Build(tuple(sorted(set(names))), "PYTORCH_ROCM_ARCH", versions)
    return Build(targets.gpu_targets(), "assumption", versions)


def read(typed: tuple[str, ...] | None, environ: Mapping[str, str]) -> Build:
    path = manifest_path(environ)
    build = from_manifest(path) if path else from_installation(environ)
    return replace(build, targets=typed, source="--targets") if typed else build


def findings(build: Build) -> Iterator[Finding]:
    if build.source == "assumption":
        message = "There is no build manifest, so the engine is assumed to have code for every target."
        yield Finding("targets-assumed", "info", message, "# name what it was built for with --targets LIST")
