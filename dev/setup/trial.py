"""Lets the tool of a checkout run the trial for any target, on the patched source and with no build."""

import shlex

from dev.setup.workspace import ROOT, digest

INPUTS: tuple[str, ...] = (
    "pkgs/**/*.patch",
    "pkgs/**/*.toml",
    "pkgs/wheels/*.txt",
    "kernels/**/*.py",
    "dev/fake_gpu/*.py",
)
INPUTS += ("src/vllm_gfx/engine/*.py", "src/vllm_gfx_hardware/*.*")


def variables() -> dict[str, str]:
    """A verdict is kept under its command, so the last word stands for the engine's sources."""
    sources = digest(*(file for pattern in INPUTS for file in sorted(ROOT.glob(pattern))))
    return {
        "_VLLM_GFX_TRIAL": shlex.join(
            [str(ROOT / "scripts/env"), "python", "-P", "-m", "dev.fake_gpu", sources]
        )
    }
