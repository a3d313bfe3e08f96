"""ROCm 7.2.4 with GCC 16, as in the locked nixpkgs, from Debian's experimental suite. CI never uses it."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from dev.setup import debian
from dev.setup.workspace import Failure, digest, step

VERSION = "7.2.4"
GCC = 16
ARCHIVE = debian.Archive(("sid", "experimental"), VERSION)
PACKAGES = ("hipcc", f"g++-{GCC}", "binutils", "cmake", "librocm-core-dev", "libdrm-dev")
# torch's CMake looks for all of these, and vLLM calls none, so their gigabytes of libraries are left out.
HEADERS = (
    *("hipblas", "hipblas-common", "hipblaslt", "hipcub", "hipfft", "hiprand", "hipsolver", "hipsparse"),
    *("miopen", "rocblas", "rocm-smi", "rocprim", "rocrand", "rocsolver", "rocsparse", "rocthrust"),
)
PROGRAMS = (
    *("usr/bin/cmake", f"usr/bin/x86_64-linux-gnu-g++-{GCC}", "usr/bin/x86_64-linux-gnu-as"),
    *("usr/bin/x86_64-linux-gnu-ld.bfd", "usr/libexec/gcc/*/*/cc1plus", "usr/libexec/gcc/*/*/collect2"),
    *(f"usr/lib/llvm-*/bin/{name}" for name in ("clang", "lld", "llvm-objcopy", "clang-offload-bundler")),
)
# Debian keeps ROCm's headers with the C library's. Named first, those would hide from libstdc++'s #include_next.
WRAPPER = """#!/bin/sh
for word; do
  shift
  if [ "$word" = {headers} ]; then set -- "$@" /nonexistent; else set -- "$@" "$word"; fi
done
exec {command} "$@"
"""


@dataclass(frozen=True)
class Rocm:
    root: Path
    compilers: Path
    """Holds g++ and clang++, which know their system's folders as nixpkgs' wrappers do."""

    @property
    def prefix(self) -> Path:
        return self.root / "usr"

    @property
    def libraries(self) -> Path:
        return self.root / debian.LIBRARIES

    @property
    def variables(self) -> dict[str, str]:
        """What nixpkgs' set-up hooks would export."""
        return {
            "CXX": str(self.compilers / "g++"),
            "HIP_CLANG_PATH": str(self.compilers),
            "HIP_DEVICE_LIB_PATH": str(device_libraries(self.root)),
            "HIP_PLATFORM": "amd",
            "ROCM_PATH": str(self.prefix),
        }

    def loader(self) -> list[str | Path]:
        """The start of a command that runs a program of this machine's with these libraries."""
        return [self.libraries / "ld-linux-x86-64.so.2", "--library-path", self.libraries]


def device_libraries(root: Path) -> Path:
    return next(root.rglob("ocml.bc")).parent


def version(root: Path) -> str:
    header = next(root.glob("usr/include/**/rocm_version.h")).read_text()
    return ".".join(re.findall(r"#define ROCM_VERSION_(?:MAJOR|MINOR|PATCH) +(\d+)", header))


def complete(root: Path) -> None:
    """Add the links that Debian's installer makes, and an empty file for each library that was left out."""
    # Ninja looks for libstdc++ under include, and would compile everything again on not finding it.
    for name in ("include", "lib", "lib64"):
        if not (root / name).exists():
            (root / name).symlink_to(f"usr/{name}")
    for file in (root / debian.LIBRARIES).glob("cmake/*/*.cmake"):
        for path in re.findall(r'IMPORTED_LOCATION\w* "\$\{_IMPORT_PREFIX\}/([^"]+)"', file.read_text()):
            (root / "usr" / path).parent.mkdir(parents=True, exist_ok=True)
            if not (root / "usr" / path).exists():
                (root / "usr" / path).touch()


def install() -> Rocm:
    root = debian.unpack("rocm", PACKAGES, PROGRAMS, [f"lib{name}-dev" for name in HEADERS], ARCHIVE)
    if version(root) != VERSION:
        raise Failure(f"Debian now has ROCm {version(root)}, not {VERSION}; change VERSION in {__file__}")
    system = [f"--sysroot={root}", f"-B{root}/usr/bin/x86_64-linux-gnu-"]
    commands = {
        "g++": [f"{root}/usr/bin/x86_64-linux-gnu-g++-{GCC}", *system, "-fno-use-linker-plugin"],
        "clang++": [
            str(next(root.glob("usr/lib/llvm-*/bin/clang++"))),
            *("--start-no-unused-arguments", *system, f"--rocm-path={root}/usr"),
            *(f"--rocm-device-lib-path={device_libraries(root)}", "--end-no-unused-arguments"),
        ],
    }

    def wrap(out: Path) -> None:
        complete(root)
        for name, words in commands.items():
            (out / name).write_text(
                WRAPPER.format(headers=shlex.quote(f"{root}/usr/include"), command=shlex.join(words))
            )
            (out / name).chmod(0o755)

    return Rocm(root, step("rocm-compilers", digest(commands, WRAPPER), wrap))
