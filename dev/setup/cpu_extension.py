"""Compiling vLLM's CPU extension with this machine's C++ compiler, by the recipe in pkgs/vllm/cpu."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from dev.setup.workspace import ROOT, STEP_SECONDS, Failure, call, digest, run, step

FOLDER = ROOT / "pkgs/vllm/cpu"
RECIPE = [FOLDER / "configure.py", *sorted(FOLDER.glob("include/*/*.h"))]
INPUTS = ("cmake", "csrc")
LIBRARY = "_C_AVX2.abi3.so"
BYTES_A_JOB = 3 * 2**30


def compiler() -> str:
    """The command that compiles C++, after a check that this machine can run what it makes."""
    if "avx2" not in Path("/proc/cpuinfo").read_text().split():
        raise Failure("the CPU engine needs an x86-64 processor with AVX2")
    command = os.environ.get("CXX", "").strip() or "c++"
    if not shutil.which(shlex.split(command)[0]):
        raise Failure(
            f"the CPU engine needs a C++ compiler, and {command} is not installed."
            " Install GCC 12 or later (the package g++ or gcc-c++), or name one in CXX"
        )
    return command


def jobs() -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(1, min(len(os.sched_getaffinity(0)), memory // BYTES_A_JOB))


def key(tree: Path) -> str:
    """Of what is compiled, so that a change to vLLM's Python compiles nothing."""
    files = sorted(file for name in INPUTS for file in (tree / name).rglob("*") if file.is_file())
    return digest([str(file.relative_to(tree)) for file in files], *files, *RECIPE)


def build(tree: Path, torch: Path, ninja: Path) -> Path:
    """The extension for a vLLM source tree. The objects outlive an interruption, so the next run goes on."""
    command = compiler()
    name = digest(key(tree), str(torch), command, run(*shlex.split(command), "--version"))

    def configure(out: Path) -> None:
        for folder in INPUTS:
            shutil.copytree(tree / folder, out / folder)
        run(sys.executable, RECIPE[0], command, torch, cwd=out)

    def compile_and_link(out: Path) -> None:
        work = step("cpu-sources", name, configure)
        progress = {**os.environ, "NINJA_STATUS": "vllm-gfx: compiling [%f/%t] "}
        if call([str(ninja), f"-j{jobs()}"], STEP_SECONDS, cwd=work, env=progress, stdout=sys.stderr):
            raise Failure(
                f"{command} did not compile vLLM's CPU extension; its message is above."
                " It takes GCC 12 or later, which CXX can name"
            )
        shutil.copy(work / LIBRARY, out)
        run(ninja, "-t", "clean", cwd=work)

    return step("cpu-extension", name, compile_and_link) / LIBRARY
