"""The report of an update, with the steps that are left to a person."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dev.upgrade.porting import GONE, Verdict

CHECKS = (
    "Run scripts/vllm-flags. It rewrites the launcher's list of flags, and prints those that vLLM dropped.",
    "In CHANGELOG.md, give the upgrade step for each flag, variable and route that vLLM dropped.",
    "Run scripts/docs, and then scripts/test. A patch that applies can still be wrong. A test fails where one of our "
    "lists has fallen behind, such as tests/arguments/arguments.toml, dev/audit/hip_launches.py, pkgs/vllm/cmake.toml, "
    "src/vllm_gfx/explain/signatures.toml or src/vllm_gfx_card/upstream.toml.",
    "Run scripts/test --all-targets --slow. Delete each patch that tests/patches/test_needed.py shows is not needed.",
    "Run scripts/models, or start the workflow everything.yml. Write the changes that you accept into "
    "src/vllm_gfx/models/verdicts.toml and dev/audit/budgets.toml.",
    "Run scripts/rehearse --slow, which builds what the tests do not.",
    "With an NVIDIA GPU, run the checks of dev/fake_gpu/nvidia/README.md.",
    "Run scripts/counts steps --write layer --write, for the figures in docs/performance.md.",
)


@dataclass(frozen=True)
class Component:
    name: str
    expected: str | None
    ours: str


@dataclass(frozen=True)
class Companion:
    """Another project that we patch. Its patches are judged on its newest release."""

    name: str
    pinned: str
    newest: str
    patches: list[Verdict]


@dataclass(frozen=True)
class Report:
    """`wheels` maps each package whose locked versions changed to those before and after."""

    old: str
    new: str
    patches: list[Verdict]
    companions: list[Companion]
    missing_imports: dict[str, list[str]]
    dropped_variables: list[str]
    stale_names: dict[str, list[str]]
    platform: list[Component]
    wheels: dict[str, tuple[str | None, str | None]]
    warnings: list[str]
    changed: list[str]
    written: bool

    def steps(self) -> Iterator[str]:
        taken = [
            *self.patches,
            *(v for each in self.companions if each.pinned == each.newest for v in each.patches),
        ]
        if names := [each.name for each in taken if any(line.endswith(GONE) for line in each.details)]:
            yield (
                f"In {', '.join(names)}, correct the path of each file that is gone, or delete that file's part. "
                "Keep this report, and run scripts/update again. Until then the series does not apply."
            )
        for status, step in {
            "already upstream": "Delete {}, with any entry in series.toml.",
            "merged": "Read what the merge made of {}, with git diff.",
            "conflicts": 'Port {}, as CONTRIBUTING.md says under "Move to another vLLM release".',
        }.items():
            if names := [each.name for each in taken if each.status == status]:
                yield step.format(", ".join(names))
        if self.missing_imports:
            yield "Mend the imports above. Run scripts/update again to see what is left."
        if self.stale_names:
            yield "Correct the files above that name a path or a variable of the old release."
        if names := [each.name for each in self.companions if each.pinned != each.newest]:
            yield f"To move to the newest {' and '.join(names)} too, run scripts/update again with --all."
        yield (
            "Compare the platforms above. ROCm and torch come from the nixpkgs in flake.nix, the tests' torch from "
            "pkgs/pins.toml, and Triton from pkgs/wheels/groups.toml."
        )
        yield from CHECKS


def verdicts(title: str, found: Sequence[Verdict]) -> Iterator[str]:
    yield f"\n{title}"
    width = max((len(verdict.name) for verdict in found), default=0)
    for verdict in found:
        yield f"  {verdict.name:{width}}  {verdict.status}"
        yield from (f"      {detail}" for detail in verdict.details)


def as_text(report: Report) -> Iterator[str]:
    yield f"vLLM {report.old} -> {report.new}"
    yield from verdicts("Patches", report.patches)
    for other in report.companions:
        note = "" if other.pinned == other.newest else f" ({other.pinned} stays pinned)"
        yield from verdicts(f"Patches of {other.name} {other.newest}{note}", other.patches)
    yield f"\nFiles that import what this vLLM lacks: {len(report.missing_imports)}"
    yield from (f"  {path}: {', '.join(names)}" for path, names in report.missing_imports.items())
    yield f"\nVariables that vLLM dropped: {', '.join(report.dropped_variables) or 'none'}"
    yield f"\nFiles that name what only vLLM {report.old} has: {len(report.stale_names)}"
    yield from (f"  {path}: {', '.join(names)}" for path, names in report.stale_names.items())
    yield f"\n{'Platform':10}{'it expects':16}ours"
    yield from (f"  {each.name:8}{each.expected or 'not stated':16}{each.ours}" for each in report.platform)
    yield f"\nWheels: {len(report.wheels)} changed"
    yield from (
        f"  {name} {old or '(new)'} -> {new or '(gone)'}" for name, (old, new) in report.wheels.items()
    )
    yield from (f"\nWarning: {warning}" for warning in report.warnings)
    yield f"\n{'Changed' if report.written else 'Would change'}: {', '.join(report.changed) or 'nothing'}"
    yield "\nTo do"
    yield from (f"{number:4}. {step}" for number, step in enumerate(report.steps(), 1))
