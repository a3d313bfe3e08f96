"""Gives the fake GPU what a build for ROCm would: the patched vLLM, its packages, and its operators' schemas."""

import importlib.util
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Self

import torch

from dev.fake_gpu.rocm_platform import require_our_plugin
from dev.setup import engine, flash_attn, source
from dev.setup.wheels import SITE_PACKAGES
from vllm_gfx.trial.fake_gpu.gpu import FakeGpu
from vllm_gfx_hardware import targets

BINDINGS = [f"csrc/{name}.cpp" for name in ("torch_bindings", "moe/torch_bindings", "rocm/torch_bindings")]
BINDINGS.append("csrc/rocm/torch_bindings_stable.cpp")
DEFINITION = re.compile(r'TORCH_LIBRARY\w*\((\w+)|\.def\(\s*((?:"[^"]*"\s*)+)')
MACROS = {"VLLM_ROCM_GFX1100": "gfx1100", "VLLM_ROCM_GFX11": "gfx11..", "VLLM_ROCM_GFX115X": "gfx115[0-3]"}
"""The targets for which vLLM's CMakeLists.txt defines each. Its attention for gfx1151 is left out, since only the
compiled code knows which shapes it takes."""
WITHOUT_A_KERNEL = {"hadacore_transform"}
"""A ROCm build only declares these. The slow rehearsal fails if it finds another."""


def schemas(tree: Path, target: str = "") -> Iterator[tuple[str, str]]:
    """The namespace and the schema of each operator that every build has, or that one for this target alone has."""
    defined = [f"-D{name}" for name, pattern in MACROS.items() if re.fullmatch(pattern, target)]
    for file in BINDINGS:
        text = re.sub(r"(?m)^\s*#\s*include.*", "", (tree / file).read_text())
        command = ["c++", "-E", "-P", "-DUSE_ROCM", "-DTORCH_EXTENSION_NAME=_rocm_C", *defined, "-xc++", "-"]
        code = subprocess.run(command, input=text, text=True, stdout=subprocess.PIPE, check=True).stdout
        namespace = ""
        for opened, pieces in DEFINITION.findall(code):
            namespace = opened or namespace
            if "(" in (schema := "".join(pieces.split('"')[1::2])):
                yield namespace, schema


def callable_operators(tree: Path, target: str) -> set[str]:
    """Those of vLLM's that a model may call on this target."""
    names = ((namespace, schema.partition("(")[0].strip()) for namespace, schema in schemas(tree, target))
    return {f"{namespace}::{name}" for namespace, name in names if name not in WITHOUT_A_KERNEL}


@cache
def library(namespace: str) -> torch.library.Library:
    return torch.library.Library(namespace, "FRAGMENT")


def provide(target: str) -> Path:
    """Puts the packages on this process's path, and returns vLLM's source tree."""
    require_our_plugin()
    tree = source.patched([target])
    sys.path.insert(0, str(tree))
    sys.path.append(str(flash_attn.patched()))
    if not importlib.util.find_spec("torchvision"):
        sys.path.append(str(engine.media() / SITE_PACKAGES))
    return tree


def provide_triton_kernels(target: str) -> None:
    """For MXFP4 experts on a GPU with a matrix unit. It is a large download, which few tests need."""
    if not targets.table()[target].lacks_matrix_unit:
        sys.path.append(str(source.triton_kernels()))


class Skipped(FakeGpu):
    """As in the trial. It needs no ROCm."""

    def take_over(self, env: Mapping[str, str] | None = None) -> Self:
        self.declare(provide(self.target))
        return super().take_over(env)

    def declare(self, tree: Path) -> None:
        for namespace, schema in schemas(tree, self.target):
            if (name := library(namespace).define(schema)) not in WITHOUT_A_KERNEL:
                library(namespace).impl(name, lambda *_: None, "CUDA")
