"""One side of a timing: `python -m vllm_gfx_card.stopwatch MODULE FILE` times MODULE's cases in this process.

Each case becomes a line of JSON in FILE as soon as it is done, so a GPU fault loses only the rest.
"""

import importlib
import json
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from functools import cache

import torch

MEASURE_MS = 300
FLUSH_BYTES = 2**28
"""So many are written before each call, which clears even gfx1030's cache of the weights."""


@cache
def flush() -> torch.Tensor:
    return torch.empty(FLUSH_BYTES // 4, dtype=torch.int32, device="cuda")


def waits_for_the_gpu(call: Callable[[], object]) -> bool:
    torch.cuda.set_sync_debug_mode("error")
    try:
        call()
    except RuntimeError as error:
        if "synchroniz" not in str(error):
            raise
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


def replayable(call: Callable[[], object]) -> Callable[[], object]:
    """Decoding replays graphs, so Python's share of a launch is left out wherever a graph can hold the call."""
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(side_stream()):
        call()  # Compiles, which a graph cannot hold.
        if not (waits := waits_for_the_gpu(call)):
            graph.capture_begin()  # torch.cuda.graph would also collect garbage, which takes longer than this.
            call()
            graph.capture_end()
    torch.cuda.synchronize()
    vars(graph)["call"] = call  # The graph reads tensors that only the call holds.
    return call if waits else graph.replay


@cache
def side_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def microseconds(call: Callable[[], object], milliseconds: float = MEASURE_MS) -> float:
    """The median of as many calls as fit in that time, each on a cold cache."""

    def timed(count: int) -> list[float]:
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
        for start, end in events:
            flush().zero_()
            start.record()
            call()
            end.record()
        torch.cuda.synchronize()
        return [1000 * start.elapsed_time(end) for start, end in events]

    began = time.perf_counter()
    first = timed(1)
    count = int(milliseconds / 1000 / (time.perf_counter() - began))
    return statistics.median(timed(max(count, 5)) if count or first[0] < 1000 * milliseconds else first)


def main(module: str, file: str) -> None:
    with open(file, "w") as lines, torch.inference_mode():
        for case, prepare in importlib.import_module(module).CASES.items():
            try:
                outcome: float | str = microseconds(replayable(prepare()))
            except Exception as error:
                outcome = "".join(traceback.format_exception_only(error)).strip()
            print(json.dumps([case, outcome]), file=lines, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
