"""Tests of the real CPU engine. They download it and a small model."""

import contextlib
import os
import time

import httpx
import pytest

from dev.setup import engine
from dev.setup.workspace import ROOT
from vllm_gfx.smoke import server

START_SECONDS = 900
SMALL = ["--enforce-eager", "--max-model-len", "1024", "--kv-cache-memory-bytes", "200000000"]


@pytest.fixture(scope="session")
def env():
    """With other work on the same cores, OpenMP's threads would mostly wait for each other."""
    return {**os.environ, "OMP_NUM_THREADS": "1"}


@pytest.fixture(scope="session")
def serve(tmp_path_factory, env):
    """`with serve(*arguments) as (url, log)` runs scripts/serve on a free loopback port."""

    @contextlib.contextmanager
    def start(*arguments, small=SMALL):
        engine.engine()  # Setting it up does not count towards the start.
        port, path = server.free_port(), tmp_path_factory.mktemp("serve") / "log"
        url = f"http://{server.LOOPBACK}:{port}"
        argv = [ROOT / "scripts/serve", *arguments, "--port", str(port), *small]
        with path.open("wb") as log, server.guarded(argv, log, env) as process:
            deadline = time.monotonic() + START_SECONDS
            while not is_healthy(url):
                assert process.poll() is None and time.monotonic() < deadline, path.read_text()
                time.sleep(0.5)
            yield url, path

    return start


def is_healthy(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False
