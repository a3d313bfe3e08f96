"""What a switch of models costs on the CPU engine: scripts/env python benchmarks/restart.py [ROUNDS]

It starts and stops the server as llama-swap does. On a busy machine, only the CPU times can be compared.
"""

import contextlib
import os
import resource
import signal
import statistics
import subprocess
import sys
import time

import httpx
import psutil

from dev.setup import engine, small_models
from dev.setup.workspace import ROOT
from vllm_gfx.smoke.server import LOOPBACK, free_port


def is_healthy(port: int) -> bool:
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(f"http://{LOOPBACK}:{port}/health", trust_env=False).is_success
    return False


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def restart(command: list[str]) -> dict[str, float]:
    before = children_seconds()
    subprocess.run(
        [*command, "--port", str(port := free_port()), "--dry-run"], check=True, capture_output=True
    )
    figures, began = {"plan, CPU": children_seconds() - before}, time.monotonic()
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        [*command, "--port", str(port)], stdout=quiet, stderr=quiet, process_group=0
    ) as server:
        try:
            while not is_healthy(port):
                if server.poll() is not None:
                    sys.exit("the server did not start")
                time.sleep(0.2)
            figures["start, wall"] = time.monotonic() - began
            family = [leader := psutil.Process(server.pid), *leader.children(recursive=True)]
            figures["start, CPU"] = sum(sum(each.cpu_times()[:4]) for each in family)
        finally:
            began = time.monotonic()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
    psutil.wait_procs(family[1:])
    return figures | {"stop, wall": time.monotonic() - began}


def main(rounds: int) -> None:
    engine.engine()
    command = [str(ROOT / "scripts/serve"), small_models.download()]
    subprocess.run([*command, "--port", str(free_port()), "--dry-run"], check=True)  # This runs the trial.
    runs = [restart(command) for _ in range(rounds)]
    for name in runs[0]:
        print(f"{name:<12}{statistics.median(run[name] for run in runs):6.1f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3)
