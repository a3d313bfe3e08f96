"""What only the maintainers run. Nothing that ships imports it."""

import sys
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit(f"vllm-gfx: Python 3.11 or newer is needed, and this is {sys.version.split()[0]}")

sys.path[:0] = [str(Path(__file__).resolve().parents[1] / folder) for folder in ("src", "kernels")]
