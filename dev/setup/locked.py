"""The versions of the locked nixpkgs, from where they can be had with no Nix cache. CI never uses them.

GCC, clang and ROCm are from Debian's experimental suite, Python is conda-forge's, and torch is PyPI's.
"""

import re
import shutil
from pathlib import Path

from dev.setup import debian, linters, wheels
from dev.setup.workspace import PINS, Failure, digest, run, step

PYTHON, GCC, LLVM, ROCM = "3.14", 16, 22, "7.2.4"
ARCHIVE = debian.Archive(("sid", "experimental"), ROCM)

# A nixpkgs attribute, and the Debian package that has the same programs.
TOOLS = {
    **{name: name for name in ("bash", "bzip2", "ccache", "cmake", "coreutils", "diffutils", "file")},
    **{name: name for name in ("findutils", "gawk", "gzip", "patchelf", "procps", "unzip", "util-linux")},
    **{f"gnu{name}": name for name in ("grep", "make", "patch", "sed", "tar")},
    **{"gitMinimal": "git", "ninja": "ninja-build", "pkg-config": "pkgconf-bin", "xz": "xz-utils"},
    "which": "gnu-which",
}
ALSO_CALLED = {"bash": "sh", "gawk": "awk", "pkgconf": "pkg-config", "which.gnu": "which"}
# With no headers but those of the C and C++ libraries.
SYSTEM = (f"g++-{GCC}", f"clang-{LLVM}", f"lld-{LLVM}", "dash", "libamdhip64-7", "libnuma1", "rocminfo")
PROGRAMS = ("usr/bin/*", "usr/lib/git-core/*", "usr/libexec/gcc/*/*/*", "usr/lib/llvm-*/bin/*")
# A package of rocmPackages, and the Debian package that has its headers and its CMake files.
ROCM_PACKAGES = {
    **{name: f"lib{name}-dev" for name in ("hipblas", "hipblas-common", "hipblaslt", "hipcub", "hipfft")},
    **{name: f"lib{name}-dev" for name in ("hiprand", "hipsolver", "hipsparse", "miopen", "rocblas")},
    **{name: f"lib{name}-dev" for name in ("rocm-core", "rocm-smi", "rocprim", "rocrand", "rocsolver")},
    **{name: f"lib{name}-dev" for name in ("rocsparse", "rocthrust")},
    **{"clr": "libamdhip64-dev", "hipcc": "hipcc", "rocm-comgr": "libamd-comgr-dev"},
    **{"rocm-device-libs": f"rocm-device-libs-{LLVM}", "rocm-runtime": "libhsa-runtime-dev"},
}


def system() -> Path:
    """A root folder whose programs run with no file of this machine's."""
    llvm = (f"llvm-{LLVM}", f"clang-tools-{LLVM}", f"libclang-rt-{LLVM}-dev")
    return debian.unpack("locked/system", (*TOOLS.values(), *SYSTEM, *llvm), PROGRAMS, archive=ARCHIVE)


def tools() -> Path:
    """A folder for each of TOOLS, with its programs in bin/, and `libc` with the C library and nothing else."""
    root, apart = system(), debian.apart("locked/apart", [*TOOLS.values(), "libc6"], ARCHIVE)

    def link(out: Path) -> None:
        for attribute, package in TOOLS.items():
            (out / attribute / "bin").mkdir(parents=True)
            for name in (program.name for program in (apart / package).glob("usr/bin/*")):
                for called in {name, ALSO_CALLED.get(name, name)}:
                    (out / attribute / "bin" / called).symlink_to(root / "usr/bin" / name)
        (out / "libc").mkdir()
        for library in (apart / "libc6" / debian.LIBRARIES).glob("*.so*"):
            (out / "libc" / library.name).symlink_to(root / debian.LIBRARIES / library.name)

    return step("locked/tools", digest(str(root), str(apart), TOOLS, ALSO_CALLED), link)


def rocm() -> Path:
    """A folder with the files of each Debian package of ROCM_PACKAGES, and of libdrm's."""
    folder = debian.apart("locked/rocm", [*ROCM_PACKAGES.values(), "libdrm-dev"], ARCHIVE)
    header = next(folder.glob("librocm-core-dev/**/rocm_version.h")).read_text()
    found = ".".join(re.findall(r"#define ROCM_VERSION_(?:MAJOR|MINOR|PATCH) +(\d+)", header))
    if found != ROCM:
        raise Failure(f"Debian now has ROCm {found}, not {ROCM}; change ROCM in {__file__}")
    return folder


def conda() -> Path:
    """A prefix with Python and the linters, which use the C library of `system`."""
    wanted = [f"python={PYTHON}", *(f"{name}={version}" for name, version in linters.VERSIONS.items())]
    libc = tools() / "libc"

    def install(out: Path) -> None:
        linters.from_conda(out / "env", *wanted, "--always-copy")
        python = out / f"env/bin/python{PYTHON}"
        debian.relink(python, libc, [libc])
        # Outside the sandbox, a library with a search path of its own would find this machine's.
        for name in sorted(wheels.C_LIBRARY - {"ld-linux-x86-64.so.2", "libc.so.6"}):
            run(wheels.bootstrap() / "bin/patchelf", "--add-needed", name, python)
        for name in linters.VERSIONS:
            debian.relink(out / "env/bin" / name, libc, [libc, out / "env/lib"])
        for folder in out.glob(f"env/lib/python{PYTHON}/site-packages/*/"):
            shutil.rmtree(folder)

    return step("locked/conda", digest(wanted, str(libc)), install) / "env"


def torch() -> Path:
    """A site-packages folder with torch and torchvision. PyPI builds them only for CUDA."""
    wanted = [f"{name}=={PINS[name]['version']}" for name in ("torch", "torchvision")]
    python = conda() / "bin/python"

    def install(out: Path) -> None:
        more = ["packaging", "pybind11", "pyelftools", "setuptools"]
        wheels.uv("pip", "install", "--python", python, "--target", out, *wanted, *more)
        run(python, "-m", "compileall", "-qq", "-x", "/testing/_internal/", out / "torch", out / "torchgen")

    return step("locked/torch", digest(wanted, PYTHON), install)
