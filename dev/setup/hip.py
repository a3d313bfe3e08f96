"""A HIP toolchain with no GPU and no /opt/rocm: Debian's, or the one that the environment names.

HIPCXX     the path of clang++, beside which are ld.lld and llvm-objdump; cmake is then taken from PATH
HIPFLAGS   --rocm-path=…, --rocm-device-lib-path=…, and -isystem for the maths libraries' headers
"""

import argparse
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from dev.setup import debian
from dev.setup.workspace import Failure, digest, run, step

# {} is the version of LLVM that Debian's own HIP compiler uses.
LLVM = "usr/lib/llvm-{}"
TOOLS = ("clang", "lld", "llvm-objdump", "llvm-objcopy", "llvm-mc", "clang-offload-bundler")
PROGRAMS = ("usr/bin/cmake", *(f"{LLVM}/bin/{name}" for name in TOOLS))
PACKAGES = ("lld-{}", "llvm-{}", "libclang-cpp{}", "libclang-common-{}-dev", "libstdc++-15-dev", "cmake")
PACKAGES_ALONE = (
    *("clang-{}", "clang-tools-{}", "rocm-device-libs-{}", "libamdhip64-dev", "libhsa-runtime-dev"),
    *("libhipblas-dev", "libhipblas-common-dev", "libhipcub-dev", "librocprim-dev", "librocthrust-dev"),
)


@dataclass(frozen=True)
class Toolchain:
    bin: Path
    rocm: Path
    device_libraries: Path
    extra_flags: tuple[str, ...]
    cmake: Path

    @property
    def clang(self) -> Path:
        return self.bin / "clang++"

    @property
    def objdump(self) -> Path:
        return self.bin / "llvm-objdump"

    @property
    def lld(self) -> Path:
        return self.bin / "ld.lld"

    @property
    def flags(self) -> list[str]:
        return [
            f"--rocm-path={self.rocm}",
            f"--rocm-device-lib-path={self.device_libraries}",
            *self.extra_flags,
        ]

    def command(self, *targets: str) -> list[str]:
        """The start of a command line that compiles HIP for these targets."""
        return [
            str(self.clang),
            "-x",
            "hip",
            *(f"--offload-arch={target}" for target in targets),
            # Debian's rocPRIM does not know gfx950, but does know the generic code that it runs.
            *(["-D__gfx9_4_generic__"] if "gfx950" in targets else []),
            *self.flags,
        ]

    def device_command(self, target: str) -> list[str]:
        """Likewise, for one bare code object and no host code."""
        return [*self.command(target), "--cuda-device-only", "--no-gpu-bundle-output"]


@cache
def toolchain() -> Toolchain:
    if compiler := os.environ.get("HIPCXX"):
        parser = argparse.ArgumentParser(allow_abbrev=False)
        parser.add_argument("--rocm-path", type=Path)
        parser.add_argument("--rocm-device-lib-path", type=Path, dest="libraries")
        given, flags = parser.parse_known_args(shlex.split(os.environ.get("HIPFLAGS", "")))
        if not (given.rocm_path and given.libraries):
            raise Failure("HIPCXX is set, so HIPFLAGS must have --rocm-path and --rocm-device-lib-path")
        return Toolchain(Path(compiler).parent, given.rocm_path, given.libraries, tuple(flags), Path("cmake"))
    llvm = debian.dependency("hipcc", r"clang-(\d+)")
    packages, programs, alone = (
        tuple(name.format(llvm) for name in names) for names in (PACKAGES, PROGRAMS, PACKAGES_ALONE)
    )
    root = debian.unpack("hip", packages, programs, alone)
    libraries_found = next(root.rglob("ocml.bc")).parent
    return Toolchain(
        root / LLVM.format(llvm) / "bin",
        root / "usr",
        libraries_found,
        (f"--sysroot={root}",),
        root / "usr/bin/cmake",
    )


@cache
def compiler_version() -> str:
    """Such as "Debian clang version 21.1.8 (13)"."""
    return run(toolchain().clang, "--version").splitlines()[0]


def hip_version() -> tuple[int, int]:
    """The major and minor version of the HIP headers."""
    header = (toolchain().rocm / "include/hip/hip_version.h").read_text()
    major, minor = re.findall(r"#define HIP_VERSION_M(?:AJ|IN)OR (\d+)", header)
    return int(major), int(minor)


def compile_text(text: str, target: str, flags: Sequence[str] = ("-O3",)) -> Path:
    """The code object of a small HIP program that stands alone."""
    command = [*toolchain().device_command(target), *flags]

    def make(out: Path) -> None:
        (out / "kernel.hip").write_text(text)
        run(*command, "-c", "kernel.hip", "-o", "kernel.co", cwd=out)

    return step("hip-kernels", digest(text, command), make) / "kernel.co"
