"""Counts the instructions that decide a kernel's speed, with LLVM's disassembler."""

import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Collection
from pathlib import Path

KINDS = {
    "matrix": re.compile(r"v_(mfma|smfmac|wmma|swmmac)"),
    "dot": re.compile(r"v_(dual_)?dot"),
    "fp8": re.compile(r"v_cvt.*_[fb][pf]8"),
    "atomic": re.compile(r"(global|flat|buffer)_atomic"),
}


class NoDisassembly(Exception):
    """The disassembler did not run, or does not know the target."""


def find_objdump() -> Path | None:
    """ROCm's own llvm-objdump, which knows the newest chips, or else the one on PATH."""
    rocm = Path(os.environ.get("ROCM_PATH") or "/opt/rocm", "llvm/bin")
    found = shutil.which("llvm-objdump", path=rocm) or shutil.which("llvm-objdump")
    return Path(found) if found else None


def kind(mnemonic: str) -> str | None:
    return next((name for name, pattern in KINDS.items() if pattern.match(mnemonic)), None)


def count(objdump: Path, image: bytes, kernels: Collection[str]) -> dict[str, dict[str, int]]:
    """For each named kernel, how often each instruction of the KINDS appears in its code."""
    found: dict[str, Counter[str]] = {name: Counter() for name in kernels}
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "image").write_bytes(image)
        Path(scratch, "options").write_text(f"--disassemble-symbols={','.join(kernels)}")
        with Path(scratch, "listing").open("w+", errors="replace") as listing:
            command = [str(objdump.absolute()), "@options", "image"]
            try:
                subprocess.run(command, cwd=scratch, stdout=listing, stderr=subprocess.PIPE, check=True)
            except (OSError, subprocess.CalledProcessError) as error:
                raise NoDisassembly(f"{objdump} failed on it") from error
            listing.seek(0)
            current: Counter[str] = Counter()
            for line in listing:
                if line.startswith("\t"):
                    current[line.split(maxsplit=1)[0]] += 1
                elif label := re.fullmatch(r"[0-9a-f]+ <(.+)>:\n", line):
                    current = found.get(label[1], current)
    if not all(found.values()):
        raise NoDisassembly(f"{objdump} did not list every kernel")
    return {name: {op: n for op, n in sorted(counts.items()) if kind(op)} for name, counts in found.items()}
