"""Compiles the extension: python -m vllm_gfx_kernels.build TARGETS FOLDER COMPILER [FLAG]...

FOLDER is the installed package. COMPILER is ROCm's clang++, and its flags say where HIP is. The objects are
left in the current folder.
"""

import importlib.metadata
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from vllm_gfx_hardware import choice, targets

FOLDER = Path(__file__).parent
LIBRARY = "operators.hip.so"  # With one dot, Python would take it for a module.
BUILT_FOR = "operators.targets"
OLDEST_TORCH = "0x020B000000000000"  # 2.11, whose stable ABI the host code keeps to.


def sources() -> dict[str, Path]:
    """Each kernel's HIP source, by the name of its folder."""
    return {file.parent.name: file for file in sorted(FOLDER.glob("*/*.hip"))}


def torch_folder() -> Path:
    return Path(str(importlib.metadata.distribution("torch").locate_file("torch")))


def flags() -> list[str]:
    return [
        *("-O3", "-std=c++20", "-DNDEBUG", "-fPIC", "-Wall", "-Werror=unused-variable"),
        *(f"-DTORCH_TARGET_VERSION={OLDEST_TORCH}", "-isystem", str(torch_folder() / "include")),
    ]


def build(names: Iterable[str], folder: Path, compiler: Sequence[str]) -> None:
    """Nothing is made where no target needs it."""
    if needed := [name for name in names if choice.needs_extension(targets.table()[name])]:
        command = [*compiler, "-Qunused-arguments", *(f"--offload-arch={name}" for name in needed)]
        libraries = torch_folder() / "lib"
        objects = {source: f"{name}.o" for name, source in sources().items()}
        for source, made in objects.items():
            subprocess.run([*command, *flags(), "-MD", "-x", "hip", "-c", source, "-o", made], check=True)
        links = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-ltorch_cpu", "-ltorch_hip"]
        subprocess.run(
            [*command, "-shared", "--hip-link", *objects.values(), *links, "-o", folder / LIBRARY], check=True
        )
        (folder / BUILT_FOR).write_text(" ".join(needed))


if __name__ == "__main__":
    build(targets.parse_list(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
