"""What runs without Nix. The scripts start from a bare Python, so it keeps to the standard library."""

import sys
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit(f"vllm-gfx: Python 3.11 or newer is needed, and this is {sys.version.split()[0]}")

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "src"))
