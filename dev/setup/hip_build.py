"""vLLM's ROCm build, device-only: its own CMake gives the sources and flags, and runs its own hipify.

Only what CMake looks for around it is stood in for (hip_stand_ins/). This needs any torch, and ninja.
"""

import importlib.metadata
import json
import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from dev.setup import hip
from dev.setup.workspace import Failure, digest, run, step
from vllm_gfx_hardware import targets

STAND_INS = Path(__file__).with_name("hip_stand_ins")
BUILD_INPUTS = ("CMakeLists.txt", "cmake", "csrc")
# torch's GPU headers: the folder in its wheel, and in its repository, by which hipify names its output.
TORCH_GPU_HEADERS = {
    "ATen/cuda": "aten/src/ATen/cuda",
    **{name: name for name in ("c10/cuda", "torch/csrc/stable", "torch/csrc/inductor/aoti_torch/c")},
}
HIPIFY_TORCH = """
from torch.utils.hipify.hipify_python import hipify
import os
hipify(os.getcwd(), output_directory=os.getcwd(), extensions=(".h", ".cuh"), hip_clang_launch=True)
"""


@dataclass(frozen=True)
class Cut:
    """An edit that leaves variants of a kernel out of one file, by `re.sub`."""

    file: str
    pattern: str
    replacement: str = ""

    def apply(self, tree: Path) -> None:
        text, count = re.subn(self.pattern, self.replacement, (tree / self.file).read_text())
        if not count:
            raise Failure(f"{self.file} has nothing like {self.pattern}")
        (tree / self.file).write_text(text)


@dataclass(frozen=True)
class Source:
    """A hipified file and CMake's flags for it, less the targets. Paths start at the build's folder."""

    file: str
    flags: tuple[str, ...]


@dataclass(frozen=True)
class Build:
    """A configured build. Its sources go by their names in vLLM's tree, such as csrc/cache_kernels.cu.

    One that CMake writes goes by its name in the build's folder, such as rdna_attn/decode_d64_bf16.hip.
    """

    folder: Path
    sources: dict[str, Source]

    def command(self, name: str, target: str) -> list[str]:
        source = self.sources[name]
        return [*hip.toolchain().device_command(target), *source.flags, source.file]

    def content_key(self, name: str, target: str) -> str:
        """A key for all that reaches the compiler, so that two builds share what they have in common."""
        command = self.command(name, target)

        def preprocess(out: Path) -> None:
            text = run(*command, "-E", "-P", "-o", "-", cwd=self.folder)
            options = [word for word in command if not word.startswith(("-D", "-U", "-I", "/"))]
            (out / "key").write_text(digest(text, options, hip.compiler_version()))

        folder = step(f"hip-keys/{target}/{Path(name).stem}", digest(str(self.folder), command), preprocess)
        return (folder / "key").read_text()

    def code_object(self, name: str, target: str) -> Path:
        """One source compiled for one target. A Failure holds the compiler's errors."""

        def make(out: Path) -> None:
            run(*self.command(name, target), "-c", "-o", out / "device.co", cwd=self.folder)

        return (
            step(f"hip-objects/{target}/{Path(name).stem}", self.content_key(name, target), make)
            / "device.co"
        )


def contents(root: Path, names: tuple[str, ...]) -> Iterator[str | Path]:
    """The name and the path of each file at or under these names, for `digest`."""
    for name in names:
        for path in sorted([root / name, *(root / name).rglob("*")]):
            if path.is_file():
                yield from (str(path.relative_to(root)), path)


def torch_includes() -> list[Path]:
    """The installed torch's include folders, with its CUDA headers converted as its ROCm build does."""
    include = Path(str(importlib.metadata.distribution("torch").locate_file("torch/include")))

    def convert(out: Path) -> None:
        for installed, original in TORCH_GPU_HEADERS.items():
            shutil.copytree(include / installed, out / original, copy_function=shutil.copyfile)
        run("chmod", "-R", "u+w", out)
        run(sys.executable, "-c", HIPIFY_TORCH, cwd=out)

    converted = step("hip-torch-headers", digest(str(include), HIPIFY_TORCH, TORCH_GPU_HEADERS), convert)
    return [converted, converted / "aten/src", include, include / "torch/csrc/api/include"]


def stand_ins() -> Path:
    """A copy in the cache, so that checkouts share a build."""
    key = digest(*contents(STAND_INS, ("cmake", "include")))
    return step("hip-stand-ins", key, lambda out: run("cp", "-rT", "--no-preserve=mode", STAND_INS, out))


def cmake_settings() -> dict[str, object]:
    toolchain = hip.toolchain()
    return {
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_PROJECT_INCLUDE_BEFORE": stand_ins() / "cmake/Prelude.cmake",
        "CMAKE_CXX_COMPILER": toolchain.clang,
        "CMAKE_HIP_COMPILER": toolchain.clang,
        "CMAKE_HIP_FLAGS": shlex.join(toolchain.flags),
        "CMAKE_HIP_ARCHITECTURES": "gfx906",  # Else CMake asks for this machine's GPU. vLLM replaces it.
        "VLLM_TARGET_DEVICE": "rocm",
        "VLLM_PYTHON_EXECUTABLE": sys.executable,
        "Python_VERSION_MAJOR": sys.version_info.major,
        "Python_VERSION_MINOR": sys.version_info.minor,
        "Torch_VERSION": importlib.metadata.version("torch").partition("+")[0],
        "TORCH_HIP_VERSION": "{}{:02}".format(*hip.hip_version()),
        "TORCH_INCLUDE_DIRS": ";".join(map(str, [*torch_includes(), stand_ins() / "include"])),
    }


def read_sources(folder: Path) -> Iterator[tuple[str, Source]]:
    tree = folder / "tree"
    originals = {
        str(path.relative_to(tree).with_suffix(".hip")).replace("cuda", "hip"): str(path.relative_to(tree))
        for path in tree.glob("csrc/**/*.cu")
    }
    for entry in json.loads((folder / "compile_commands.json").read_text()):
        words = [word.replace(f"{folder}/", "") for word in shlex.split(entry["command"])]
        if words[-1].endswith(".hip"):
            flags = [word for word in words[1 : words.index("-o")] if not word.startswith("--offload-arch=")]
            yield originals.get(words[-1], words[-1].removeprefix("tree/")), Source(words[-1], tuple(flags))


@cache
def configure(tree: Path, cuts: tuple[Cut, ...] = ()) -> Build:
    """The build of a source tree for every GPU target at once, which has each source that any target has."""
    every_target = ";".join(name for name, target in targets.table().items() if target.is_gpu)
    settings = [f"-D{name}={value}" for name, value in cmake_settings().items()]

    def make(out: Path) -> None:
        (out / "tree").mkdir()
        run("cp", "-rL", "--no-preserve=mode", *(tree / name for name in BUILD_INPUTS), out / "tree")
        for cut in cuts:
            cut.apply(out / "tree")
        toolchain = hip.toolchain()
        variables = {
            "PYTORCH_ROCM_ARCH": every_target,
            "TRITON_KERNELS_SRC_DIR": str(out / "tree/cmake"),  # Any folder, to stop the download.
        }
        run(toolchain.cmake, "-G", "Ninja", "-S", out / "tree", "-B", out, *settings, env=variables)
        if not all("-O3" in source.flags for _, source in read_sources(out)):
            raise Failure(
                f"CMake did not recognise {toolchain.clang} as a HIP compiler; see {out}/CMakeFiles"
            )
        run(toolchain.cmake, "--build", out, "--target", "hipify_all")

    folder = step("hip-builds", digest(every_target, settings, cuts, *contents(tree, BUILD_INPUTS)), make)
    return Build(folder, dict(read_sources(folder)))
