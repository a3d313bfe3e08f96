"""Time the evaluation of one target's app: scripts/env python benchmarks/evaluation.py [TARGET]

Exits with 1 if it passes the limit. It uses the nixpkgs that scripts/test would, and no evaluation cache.
"""

import statistics
import sys
import time

from devkit import command, nix
from devkit.workspace import ROOT
from vllm_gfx import targets

LIMIT_SECONDS = 15
RUNS = 3


def main() -> int:
    target = targets.parse_list(" ".join(sys.argv[1:]) or "gfx906")[0]
    flags = ["--no-eval-cache", "--offline", "--no-write-lock-file", "--override-input", "nixpkgs"]
    words = ["eval", *flags, f"path:{nix.nixpkgs()}", f"{ROOT}#apps.x86_64-linux.serve-{target}.program"]
    nix.find()(*words)  # The first run copies nixpkgs to the store.
    seconds = []
    for _ in range(RUNS):
        start = time.perf_counter()
        nix.find()(*words)
        seconds.append(time.perf_counter() - start)
    print(
        f"serve-{target}: {statistics.median(seconds):.1f} s, the median of {RUNS}; limit {LIMIT_SECONDS} s"
    )
    return int(statistics.median(seconds) > LIMIT_SECONDS)


if __name__ == "__main__":
    command.exit_with(main)
