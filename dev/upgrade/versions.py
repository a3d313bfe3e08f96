"""A project's releases, as the package index lists them."""

from packaging.utils import parse_sdist_filename
from packaging.version import InvalidVersion, Version

from dev.setup import pypi
from dev.setup.workspace import Failure


def normal(typed: str) -> str | None:
    try:
        return str(Version(typed))
    except InvalidVersion:
        return None


def released(project: str = "vllm") -> list[str]:
    """Those with an sdist, oldest first, without the withdrawn ones and the candidates."""
    files = [file for file, entry in pypi.listing(project).items() if not entry.is_yanked]
    versions = sorted({parse_sdist_filename(file)[1] for file in files if file.endswith(".tar.gz")})
    if not (final := [str(version) for version in versions if not version.is_prerelease]):
        raise Failure(f"the package index has no release of {project}")
    return final


def behind(pinned: str) -> int:
    """How many releases are newer. 0.37.1 only mends 0.37.0, so the two count as one."""
    lines = {Version(each).release[:2] for each in released()}
    return sum(line > Version(pinned).release[:2] for line in lines)
