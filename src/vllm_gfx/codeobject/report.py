"""What `vllm-gfx audit` finds in some files."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from vllm_gfx import codeobject
from vllm_gfx.codeobject import CodeObject, Kernel, Unreadable, instructions
from vllm_gfx.findings import Finding
from vllm_gfx_hardware import targets


@dataclass(frozen=True)
class Entry:
    """A kernel, where it was found, and its instructions, which are None if it was not disassembled."""

    file: str
    target: str
    kernel: Kernel
    instructions: dict[str, int] | None


@dataclass(frozen=True)
class Selection:
    """The targets, and the text in a kernel's name, to report on. Empty means all."""

    targets: Collection[str] = ()
    text: str = ""

    def kernels(self, code: CodeObject) -> list[Kernel]:
        if self.targets and code.target not in self.targets:
            return []
        text = self.text.lower()
        return [each for each in code.kernels if text in each.name.lower() or text in each.function.lower()]


@dataclass(frozen=True)
class Report:
    entries: list[Entry]
    findings: list[Finding]

    @property
    def ok(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)


def over_lds(kernel: Kernel, target: str) -> bool:
    """False for a target that is not in the table, whose limit is unknown."""
    return target in targets.table() and kernel.lds_bytes > targets.table()[target].lds_bytes


def scan(file: Path, selection: Selection, objdump: Path | None) -> Iterator[Entry | Finding]:
    empty = True
    for code in codeobject.each(file):
        empty = False
        kernels, counts = selection.kernels(code), {}
        if objdump and kernels:
            try:
                counts = instructions.count(objdump, code.image, [kernel.name for kernel in kernels])
            except instructions.NoDisassembly as error:
                yield Finding("no-disassembly", "info", f"{code.target}'s instructions were skipped: {error}")
        yield from (Entry(str(file), code.target, kernel, counts.get(kernel.name)) for kernel in kernels)
    if empty:
        yield Finding("no-gpu-code", "info", f"{file} holds no AMD GPU code")


def judge(entries: Sequence[Entry], selection: Selection) -> Iterator[Finding]:
    kernel = f"kernel with {selection.text!r} in its name" if selection.text else "kernel"
    present = {entry.target for entry in entries}
    if not entries and not selection.targets:
        yield Finding("no-kernels", "error", f"found no {kernel}")
    for target in sorted(set(selection.targets) - present):
        yield Finding("no-kernels", "error", f"found no {kernel} for {target}")
    for target in sorted(present - set(targets.table())):
        yield Finding(
            "unknown-target", "info", f"LDS was not checked for {target}, which is not a known target"
        )
    for entry in entries:
        if over_lds(entry.kernel, entry.target):
            limit = targets.table()[entry.target].lds_bytes
            message = (
                f"{entry.kernel.name} needs {entry.kernel.lds_bytes} bytes of LDS; {entry.target} has {limit}"
            )
            yield Finding("over-lds", "error", message)
        if entry.kernel.stub and selection.text:
            yield Finding("stub", "error", f"{entry.kernel.function} is a stub on {entry.target}")


def audit(files: Sequence[Path], selection: Selection, objdump: Path | None) -> Report:
    found: list[Entry | Finding] = []
    for file in files:
        try:
            found += list(scan(file, selection, objdump))
        except (Unreadable, OSError) as error:
            found.append(Finding("unreadable", "error", f"cannot read {file}: {error}"))
    entries = [item for item in found if isinstance(item, Entry)]
    findings = [item for item in found if isinstance(item, Finding)]
    if entries and not objdump:
        advice = "instructions were skipped: there is no llvm-objdump; install LLVM, or give --objdump"
        findings.append(Finding("no-disassembly", "info", advice))
    if entries or all(finding.id != "unreadable" for finding in findings):
        findings += judge(entries, selection)
    return Report(entries, list(dict.fromkeys(findings)))
