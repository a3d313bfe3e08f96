"""What a vLLM release expects of its platform, and what it offers."""

import re
from collections.abc import Sequence
from pathlib import Path

# Where upstream's ROCm image states each version. The first pattern that matches counts.
IMAGE = "docker/Dockerfile.rocm_base"
STATED = {
    "ROCm": (r"ROCM_SDK_VERSION=\"?(\d[\d.]*)", r"BASE_IMAGE=\"?rocm/\S*:(\d[\d.]*)"),
    "torch": (r"TORCH_VERSION=\"?(\d[\d.]*)", r"PYTORCH_BRANCH=.*?(?:release/|\"v)(\d[\d.]*\d)"),
    "Triton": (r"TRITON_VERSION=\"?(\d[\d.]*)", r"TRITON_BRANCH=.*?(?:/|\"v)(\d+\.[\d.x]+)"),
    "AITER": (r"AITER_BRANCH=\"?v?([\w.]+)",),
}


def first_match(file: Path, patterns: Sequence[str]) -> str | None:
    text = file.read_text() if file.exists() else ""
    return next((found[1] for pattern in patterns if (found := re.search(pattern, text, re.M))), None)


def expected(tree: Path) -> dict[str, str | None]:
    """The versions in the release's ROCm image."""
    return {name: first_match(tree / IMAGE, [f"^ARG {each}" for each in STATED[name]]) for name in STATED}


def cmake_torch(tree: Path) -> str | None:
    return first_match(tree / "CMakeLists.txt", [r'set\(TORCH_SUPPORTED_VERSION_ROCM\s+"([^"]+)"'])


def built_targets(tree: Path) -> list[str] | None:
    """The GPU targets that the release's CMake accepts."""
    found = first_match(tree / "CMakeLists.txt", [r'set\(HIP_SUPPORTED_ARCHS\s+"([^"]+)"'])
    return found.split(";") if found else None


def variables(tree: Path) -> set[str]:
    """The environment variables in the release's own list."""
    file = tree / "vllm/envs.py"
    return set(re.findall(r'(?m)^    "(\w+)":', file.read_text())) if file.exists() else set()
