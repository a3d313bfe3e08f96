"""Our HIP sources, compiled in halves: the host's against a stand-in runtime, and the device's for any GPU."""

import os
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from dev.setup import amd_llvm, hip
from dev.setup.workspace import ROOT, digest, run, step
from vllm_gfx_kernels import build

STAND_INS = Path(__file__).with_name("host")
NVIDIA_HEADERS = Path(__file__).with_name("nvidia") / "include"


def made(kind: str, kernel: str, command: Sequence[str], name: str, *inputs: Path) -> Path:
    """What `command` makes of a kernel's source. The checkout's place is not in the key."""
    source = build.sources()[kernel]
    files = [source, *sorted(source.parent.glob("*.h")), *sorted(build.FOLDER.glob("*.h")), *inputs]
    words = [word for word in command if not any(str(file.parent) in word for file in inputs)]
    key = digest(words, build.flags(), hip.compiler_version(), *files)
    folder = step(
        f"our-hip/{kind}/{kernel}", key, lambda out: run(*command, *build.flags(), source, "-o", out / name)
    )
    return folder / name


def from_clang(kernel: str, target: str) -> Path:
    return made(target, kernel, [*hip.toolchain().device_command(target), "-c"], "device.co")


def from_amd_llvm(kernel: str, target: str) -> Path:
    front_end = [
        *hip.toolchain().device_command(target),
        "-Xclang",
        "-disable-llvm-passes",
        "-emit-llvm",
        "-c",
    ]
    bitcode = made(f"{target}-bitcode", kernel, front_end, "device.bc")

    def finish(out: Path) -> None:
        run(sys.executable, "-m", amd_llvm.__name__, target, bitcode, out / "device.o", cwd=ROOT)
        run(hip.toolchain().lld, "-shared", out / "device.o", "-o", out / "device.co")

    key = digest(bitcode, str(amd_llvm.library()), Path(amd_llvm.__file__))
    return step(f"our-hip/{target}-amd/{kernel}", key, finish) / "device.co"


@cache
def code_object(kernel: str, target: str) -> Path:
    return (from_amd_llvm if os.environ.get(amd_llvm.SWITCH) else from_clang)(kernel, target)


def ptx(kernel: str) -> Path:
    toolchain, header = hip.toolchain(), NVIDIA_HEADERS / "hip/hip_runtime.h"
    command = [
        *(
            str(toolchain.clang),
            "-xcuda",
            "--cuda-device-only",
            "-nocudainc",
            "-nocudalib",
            "--cuda-path=none",
        ),
        *(
            "--offload-arch=sm_80",
            "--cuda-feature=+ptx80",
            f"-I{header.parent}/..",
            f"-include{header}",
            *toolchain.extra_flags,
            "-S",
        ),
    ]
    return made("nvidia", kernel, command, "device.ptx", header)


def link(objects: Path, library: Path) -> None:
    """No C or C++ library is named: those of the process that loads it serve."""
    flags = ["-shared", "-Bsymbolic", "--gc-sections", "--eh-frame-hdr", "--defsym=__hip_fatbin=__dso_handle"]
    libraries = [f"-L{build.torch_folder()}/lib", "-ltorch_cpu", "-lc10"]
    run(hip.toolchain().lld, *flags, objects, *libraries, "-o", library)


@cache
def host_library(kernel: str) -> Path:
    runtime = STAND_INS / "runtime.h"
    command = [
        *(*hip.toolchain().command("gfx906"), "--cuda-host-only", "-fuse-cuid=none", f"-include{runtime}"),
        *("-U_FORTIFY_SOURCE", "-fvisibility=hidden", "-c"),
    ]
    objects = made("host", kernel, command, "host.o", runtime)
    return (
        step(f"our-hip/library/{kernel}", digest(objects), lambda out: link(objects, out / "host.so"))
        / "host.so"
    )
