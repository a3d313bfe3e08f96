import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from dev.fake_gpu import rocm_platform
from dev.setup import source
from regressions import probes

PROCESSES_KEPT = 4


@pytest.fixture(scope="session")
def on():
    """Calls a probe in a process on that target. Importing vLLM is slow, so the processes are kept."""
    for name in rocm_platform.SHARED_IMPORTS:
        importlib.import_module(name)
    processes = {}

    def call(target, probe, *arguments):
        if target not in processes:
            if len(processes) == PROCESSES_KEPT:
                processes.pop(next(iter(processes))).shutdown()
            start = (source.patched([target]), target)
            processes[target] = ProcessPoolExecutor(
                1, multiprocessing.get_context("fork"), probes.start, start
            )
        return processes[target].submit(probe, *arguments).result()

    yield call
    for process in processes.values():
        process.shutdown()
