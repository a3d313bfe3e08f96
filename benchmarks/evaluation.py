"""Time the evaluation of one target's app: scripts/env python benchmarks/evaluation.py [TARGET]

Exits with 1 if it passes the limit. It uses the nixpkgs that scripts/test would, and no evaluation cache.
"""

import json
import statistics
import sys
import time

from dev.setup import command, nix
from dev.setup.workspace import ROOT
from vllm_gfx_hardware import targets

LIMIT_SECONDS = 15
RUNS = 3


def measure(label: str, *words: str) -> float:
    seconds = []
    for _ in range(RUNS):
        start = time.perf_counter()
        nix.find()("eval", "--no-eval-cache", "--offline", *words)
        seconds.append(time.perf_counter() - start)
    print(f"{label:<52}{statistics.median(seconds):5.1f} s")
    return statistics.median(seconds)


def main() -> int:
    target = targets.parse_list(" ".join(sys.argv[1:]) or "gfx906")[0]
    app = f"apps.x86_64-linux.serve-{target}.program"
    outputs, nixpkgs = (json.dumps(str(path)) for path in (ROOT / "tests/nix/outputs.nix", nix.nixpkgs()))
    alone = measure(f"serve-{target}", "--impure", "--expr", f"(import {outputs} {nixpkgs}).flake.{app}")
    override = ["--no-write-lock-file", "--override-input", "nixpkgs", f"path:{nix.nixpkgs()}"]
    measure("with --override-input, which first hashes nixpkgs", *override, f"{ROOT}#{app}")
    print(f"medians of {RUNS}; the limit for the first is {LIMIT_SECONDS} s")
    return int(alone > LIMIT_SECONDS)


if __name__ == "__main__":
    command.exit_with(main)
