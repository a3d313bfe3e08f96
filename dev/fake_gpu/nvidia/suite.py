"""Reports on the Triton half of the card's suite. It takes pytest's options."""

import importlib
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import torch

from vllm_gfx_card import markdown, suite


def main(pytest_options: Sequence[str]) -> int:
    target, tree = os.environ["VLLM_GFX_NVIDIA_TARGET"], Path(os.environ["VLLM_GFX_NVIDIA_SOURCE"])
    outcome = suite.run(target, tree, os.environ, triton_only=True, options=pytest_options)
    triton = importlib.import_module("triton")
    print(f"# As {target} on {torch.cuda.get_device_name()}\n")
    print(f"torch {torch.__version__}, Triton {triton.__version__}\n\n{markdown.of_suite(asdict(outcome))}")
    return 0 if outcome.ok else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
