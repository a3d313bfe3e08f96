"""Loads the compiled operators. Each kernel's launch.py declares its own."""

from pathlib import Path

import torch

from vllm_gfx_hardware import choice, targets
from vllm_gfx_kernels import build

LIBRARY = Path(__file__).with_name(build.LIBRARY)
BUILT_FOR = LIBRARY.with_name(build.BUILT_FOR)
gpu = targets.table()["cpu"]
"""The chip that launches are shaped for. Until the platform names it, they take a shape that suits any."""
operators = torch.library.Library("vllm_gfx", "FRAGMENT")


def load_for(architecture: str) -> None:
    """A GPU that should have our kernels never does without them in silence."""
    own = targets.facts(architecture)
    if not choice.needs_extension(own):
        return
    try:
        if own.name not in (built := BUILT_FOR.read_text().split()):
            raise OSError(f"they were built for {', '.join(built)}")
        torch.ops.load_library(LIBRARY)
    except OSError as error:
        raise RuntimeError(
            f"vllm-gfx's kernels for {own.name} are missing: {error.__cause__ or error}. "
            f"Use a build for this GPU, such as `nix run .#serve-{own.name}`."
        ) from error
