"""vLLM's own CMake build against a real ROCm, called as the flake calls it. It is slow, and resumes."""

import os
import re
import shutil
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from dev.setup import engine, hip_build, rocm_torch
from dev.setup.rocm import Rocm
from dev.setup.workspace import ROOT, Failure, call, digest, run, step

RECIPE = tomllib.loads((ROOT / "pkgs/vllm/cmake.toml").read_text())
MODULES = [name for name in RECIPE["components"] if name not in RECIPE["optional"]]
BUILD_SECONDS = 48 * 3600


def filled(settings: Mapping[str, str], values: Mapping[str, object]) -> dict[str, str]:
    return {
        name: re.sub(r"@(\w+)@", lambda word: str(values[word[1]]), text) for name, text in settings.items()
    }


@dataclass(frozen=True)
class Build:
    folder: Path
    rocm: Rocm

    @property
    def cmake(self) -> Path:
        return self.rocm.prefix / "bin/cmake"

    def compile(self, jobs: int) -> Path:
        """The folder of the installed modules. A source that fails does not stop the others."""
        build, out = self.folder / "build", self.folder / "out"
        words = [self.cmake, "--build", build, "-j", jobs, "--target", *RECIPE["components"], "--", "-k0"]
        if call([*map(str, words)], BUILD_SECONDS, env={**os.environ, **self.rocm.variables}):
            raise Failure("vLLM's build failed; search the output above for FAILED")
        for component in RECIPE["components"]:
            run(self.cmake, "--install", build, "--prefix", out, "--component", component)
        return out / "vllm"


def configure(tree: Path, target: str, rocm: Rocm) -> Build:
    torch, python = rocm_torch.folder(), engine.torch() / "bin/python"

    def make(out: Path) -> None:
        for name in hip_build.BUILD_INPUTS:
            copy = shutil.copytree if (tree / name).is_dir() else shutil.copy
            copy(tree / name, out / name)
        values = {
            "build": out / "build",
            "python": python,
            "rocm": rocm.prefix,
            "targets": target,
            "triton_kernels": out / "cmake",  # Any folder will do: CMake only copies its Python.
        }
        definitions = [f"-D{name}={value}" for name, value in filled(RECIPE["definitions"], values).items()]
        found = {"Torch_ROOT": str(torch), "Caffe2_ROOT": str(torch), "CMAKE_PREFIX_PATH": str(rocm.prefix)}
        variables = {**rocm.variables, **found, **filled(RECIPE["environment"], values)}
        cmake = Build(out, rocm).cmake
        said = run(cmake, "-S", out, "-B", out / "build", "-G", "Ninja", *definitions, env=variables)
        (out / "configure.log").write_text(said)

    inputs = hip_build.contents(tree, hip_build.BUILD_INPUTS)
    key = digest(RECIPE["definitions"], RECIPE["environment"], rocm, str(torch), str(python), *inputs)
    return Build(step(f"rocm-builds/{target}", key, make), rocm)
