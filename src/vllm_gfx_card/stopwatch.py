"""One side of a timing: `python -m vllm_gfx_card.stopwatch MODULE FILE` times MODULE's cases in this process.

Each case becomes a line of JSON in FILE as soon as it is done, so a GPU fault loses only the rest.
"""

import importlib
import json
import sys
import traceback
from collections.abc import Callable

import torch

WARM_UP_MS, MEASURE_MS = 100, 300


def microseconds(call: Callable[[], object]) -> float:
    """The median. Decoding replays graphs, so Python's share of a launch is left out.

    do_bench writes 256 MB before each replay, which clears even gfx1030's cache of the weights.
    """
    call()  # Compiles, which a graph cannot hold.
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    do_bench = importlib.import_module("triton.testing").do_bench
    return 1000 * float(do_bench(graph.replay, warmup=WARM_UP_MS, rep=MEASURE_MS, return_mode="median"))


def main(module: str, file: str) -> None:
    with open(file, "w") as lines, torch.inference_mode():
        for case, prepare in importlib.import_module(module).CASES.items():
            try:
                outcome: float | str = microseconds(prepare())
            except Exception as error:
                outcome = "".join(traceback.format_exception_only(error)).strip()
            print(json.dumps([case, outcome]), file=lines, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
