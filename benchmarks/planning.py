"""Time a model's first plan, which runs the trial, and its later ones: scripts/env python benchmarks/planning.py

The model has every layer and tensor of a 4-bit Qwen3.5-35B-A3B, with a mock tokenizer. It is on disk, once in a folder
and once in the Hugging Face cache, offline. The mock host has 64 GPUs.
Exits with 1 if a whole command passes its limit, or if a later plan imports torch or vLLM.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path

from dev.fake_gpu import checkout, mock_host, rocm_platform
from dev.setup import trial

TRIAL_LIMIT_MS, LIMIT_MS = 30_000, 400
RUNS = 21


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def measure(label: str, work: Callable[[], object], runs: int = RUNS) -> float:
    """Prints the medians, and returns the CPU milliseconds, which a busy machine inflates least."""
    walls, cpus = [], []
    for _ in range(runs):
        wall, cpu = time.perf_counter(), cpu_seconds()
        work()
        walls.append(1000 * (time.perf_counter() - wall))
        cpus.append(1000 * (cpu_seconds() - cpu))
    print(f"{label:<28}{statistics.median(cpus):8.0f} ms CPU {statistics.median(walls):8.0f} ms wall")
    return statistics.median(cpus)


def cached_model(cache: Path) -> str:
    """Its commit is new, so that no verdict is kept for it yet."""
    checkout.provide("gfx906")
    from dev.models import checkpoints, weights

    repository, commit = cache / "models--mock--model", uuid.uuid4().hex.ljust(40, "0")
    (folder := repository / "snapshots" / commit).mkdir(parents=True)
    settings = checkpoints.config("Qwen3.5-35B-A3B", "awq", is_cut=False)
    checkpoints.write(folder, settings)
    weights.write(folder, settings, has_head=False)
    (folder / "chat_template.jinja").write_text("{% for each in messages %}{{ each.content }}{% endfor %}")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    return str(folder)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        root = mock_host.write(Path(folder), *[mock_host.MI50] * 64, cpus=2)
        env = os.environ | trial.variables() | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": folder}

        def plan(model: str, *options: str) -> str:
            serve = [
                "-m",
                "vllm_gfx",
                "serve",
                "--dry-run",
                "--json",
                "--sysroot",
                folder,
                "--targets=gfx906",
            ]
            done = subprocess.run(
                [sys.executable, *options, *serve, model], env=env, capture_output=True, text=True
            )
            if json.loads(done.stdout)["fit"]["support"] != "tuned":
                sys.exit(f"the trial did not run to its end:\n{done.stdout}")
            return done.stderr

        path = rocm_platform.forked(cached_model, root)
        first = measure("the first plan", lambda: plan(path), runs=1)
        plan("mock/model")
        later = max(
            measure("a later one, from a folder", lambda: plan(path)),
            measure("a later one, from the cache", lambda: plan("mock/model")),
        )
        imported = {
            line.rpartition("|")[2].strip() for line in plan("mock/model", "-Ximporttime").splitlines()
        }
    heavy = imported & {"torch", "vllm"}
    print(
        f"limits {TRIAL_LIMIT_MS} and {LIMIT_MS} ms; a later plan imports {' and '.join(heavy) or 'no engine'}"
    )
    return 1 if heavy or first > TRIAL_LIMIT_MS or later > LIMIT_MS else 0


if __name__ == "__main__":
    sys.exit(main())
