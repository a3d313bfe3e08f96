"""Time the launcher on a made-up host with 64 GPUs: scripts/env python benchmarks/planning.py

Exits with 1 if the whole command, interpreter included, passes the limit or imports torch or vLLM.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from dev.emulator import made_up_host
from vllm_gfx.launch import build, host, plan, request

LIMIT_MS = 150
RUNS = 21
WORDS = ["-tp", "8", "-dp", "8"]


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def measure(label: str, work: Callable[[], object]) -> float:
    """Prints the medians, and returns the CPU milliseconds, which a busy machine inflates least."""
    work()
    walls, cpus = [], []
    for _ in range(RUNS):
        wall, cpu = time.perf_counter(), cpu_seconds()
        work()
        walls.append(1000 * (time.perf_counter() - wall))
        cpus.append(1000 * (cpu_seconds() - cpu))
    print(f"{label:<28}{statistics.median(cpus):6.1f} ms CPU {statistics.median(walls):6.1f} ms wall")
    return statistics.median(cpus)


def python(*words: str) -> str:
    env = os.environ | {"HF_HUB_OFFLINE": "1"}
    return subprocess.run(
        [sys.executable, *words], env=env, check=True, capture_output=True, text=True
    ).stderr


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        root = made_up_host.write(Path(folder), *[made_up_host.MI300_PARTITION] * 64, cpus=2)
        serve = ["-m", "vllm_gfx", "serve", "--dry-run", "--sysroot", folder, "--targets", "gfx942", *WORDS]
        built = build.Build(("gfx942",))
        measure(
            "reading sysfs and planning",
            lambda: plan.plan(host.read(root), built, request.parse(WORDS, {}), {}),
        )
        measure("an idle interpreter", lambda: python("-c", "pass"))
        whole = measure("serve --dry-run", lambda: python(*serve))
        imported = {
            line.rpartition("|")[2].strip() for line in python("-X", "importtime", *serve).splitlines()
        }
    heavy = imported & {"torch", "vllm"}
    print(f"limit {LIMIT_MS} ms; of torch and vLLM it imports {' and '.join(heavy) or 'neither'}")
    return 1 if heavy or whole > LIMIT_MS else 0


if __name__ == "__main__":
    sys.exit(main())
