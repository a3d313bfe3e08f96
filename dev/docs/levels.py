"""The levels of evidence: the tests that reach each, and the files that their results rest on."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from dev.setup import series
from dev.setup.workspace import ROOT, digest
from vllm_gfx_hardware import targets


@dataclass(frozen=True)
class Level:
    name: str
    meaning: str
    """For docs/targets.md."""
    tests: str
    """How the names of its tests start, dotted as in JUnit XML."""
    rests_on: tuple[str, ...]
    """Glob patterns; a folder stands for all that is in it. The target's facts and patches are added."""
    only_for: str | None = None
    """The target that its tests are about. With none, each test names one among its parameters."""
    for_named: tuple[str, ...] = ()
    """The tests that are about the target that they name, all the same. These follow `tests`."""


VERSIONS = ("pkgs/pins.toml", "pkgs/wheels/wheels.json")
KERNEL_TOOLS = (
    "kernels/**/*.py",
    "kernels/**/*.h*",
    "src/vllm_gfx_card",
    "dev/fake_gpu",
    "dev/setup/hip*",
    "src/vllm_gfx/codeobject",
    *VERSIONS,
)
LEVELS = (
    Level(
        "evaluated",
        "Its flake outputs evaluate in both profiles, against a July 2026 nixpkgs.",
        "tests.nix.test_outputs.test_a_target_has_every_output",
        (
            *("flake.*", "nix", "overlays", "pkgs/**/*.nix", "checks/*.nix"),
            *("tests/nix/*outputs.*", *VERSIONS),
        ),
    ),
    Level(
        "compiled",
        "It passes the [audits](../dev/audit/README.md) of its HIP and Triton kernels.",
        "tests.audit.",
        ("tests/audit", "dev/audit", "pkgs/flash-attn", *KERNEL_TOOLS),
    ),
    Level(
        "executed",
        "Its machine code matches float64 in the [interpreter](../dev/interpreter/README.md).",
        "tests.gpu_kernels.",
        ("tests/gpu_kernels", "dev/counts", *KERNEL_TOOLS),
        only_for="gfx906",
        for_named=(
            "test_dot_gemm.",
            "test_quantized.",
            "test_mixture.",
            "test_byte_tiles.",
            "test_tuned_attention.test_matches",
        ),
    ),
    Level(
        "served",
        "The engine gave right answers from a real model.",
        "tests.engine.",
        ("tests/engine", "recipes", "scripts/serve", "dev/setup/engine.py", "src", *VERSIONS),
        only_for="cpu",
    ),
)


def reached_by(test: str) -> Iterator[tuple[Level, str]]:
    """Each level that a test reaches, by its dotted name, and for which target."""
    named = [word for word in re.split(r"\W+", test.partition("[")[2]) if word in targets.table()]
    for level in LEVELS:
        if test.startswith(level.tests) and (level.only_for or named):
            is_named = named and test.removeprefix(level.tests).startswith(level.for_named)
            yield level, named[0] if is_named else level.only_for or named[0]


def files(patterns: Iterable[str], root: Path = ROOT) -> list[Path]:
    """Less bytecode and hidden files, which differ from one checkout to the next."""
    found = {file for pattern in patterns for path in root.glob(pattern) for file in (path, *path.rglob("*"))}
    made = re.compile(r"(^|/)\.|__pycache__|\.egg-info")
    return sorted(file for file in found if file.is_file() and not made.search(str(file.relative_to(root))))


def current_hash(level: Level, target: str, root: Path = ROOT) -> str:
    patches = series.load(root / series.SERIES.relative_to(ROOT))
    return digest(
        targets.table()[target],
        [patch.sha256 for patch in patches if patch.is_for(target)],
        *(item for file in files(level.rests_on, root) for item in (str(file.relative_to(root)), file)),
    )
