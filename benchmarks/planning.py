"""Time the launcher on a made-up host with 64 GPUs: scripts/env python benchmarks/planning.py

The model is on disk, once in a folder and once in the Hugging Face cache, offline.
Exits with 1 if the whole command, interpreter included, passes the limit or imports torch or vLLM.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from dev.fake_gpu import made_up_host
from vllm_gfx.launch import build, host, plan, request
from vllm_gfx.models import cells

LIMIT_MS = 400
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


def cached_model(cache: Path) -> Path:
    """A hybrid model with the shapes of Qwen3.5-27B, and eleven empty shards of 5 GiB."""
    repository, commit = cache / "models--made--up", "0" * 40
    folder = repository / "snapshots" / commit
    made_up_host.put(folder / "config.json", json.dumps(cells.shape("Qwen3.5-27B").config))
    made_up_host.put(folder / "chat_template.jinja", "{{ tools }}" + " " * 8000)
    shards = {f"tensor.{number}": f"{number % 11}.safetensors" for number in range(1200)}
    made_up_host.put(folder / "model.safetensors.index.json", json.dumps({"weight_map": shards}))
    for name in set(shards.values()):
        (folder / name).touch()
        os.truncate(folder / name, 5 * 2**30)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    return folder


def python(cache: str, *words: str) -> str:
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": cache}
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
        measure("an idle interpreter", lambda: python(folder, "-c", "pass"))
        path = str(cached_model(root))
        whole = max(
            measure("serve --dry-run FOLDER", lambda: python(folder, *serve, path)),
            measure("serve --dry-run CACHED", lambda: python(folder, *serve, "made/up")),
        )
        imported = {
            line.rpartition("|")[2].strip()
            for line in python(folder, "-X", "importtime", *serve, "made/up").splitlines()
        }
    heavy = imported & {"torch", "vllm"}
    print(f"limit {LIMIT_MS} ms; of torch and vLLM it imports {' and '.join(heavy) or 'neither'}")
    return 1 if heavy or whole > LIMIT_MS else 0


if __name__ == "__main__":
    sys.exit(main())
