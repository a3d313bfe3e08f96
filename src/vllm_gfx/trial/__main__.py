"""The trial's process. A line of its input is the question, and each line of its output a stage and the verdict so far.

The last line has no stage. The engine's log goes to standard error.
"""

import json
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, NoReturn

from vllm_gfx.trial.verdict import Question, Verdict


def prepare(target: str) -> Any:
    """The fake GPU of an installed engine. The CPU engine needs none."""
    if target == "cpu":
        return None
    from vllm_gfx.trial.fake_gpu.gpu import FakeGpu

    return FakeGpu(target).take_over()


def end_with_the_caller() -> None:
    os.read(0, 1)
    os._exit(1)


def main(prepare: Callable[[str], Any] = prepare) -> NoReturn:
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def report(stage: str, verdict: Verdict) -> None:
        print(json.dumps({"stage": stage, "verdict": asdict(verdict)}), file=output, flush=True)

    question = Question(**json.loads(sys.stdin.readline()))
    threading.Thread(target=end_with_the_caller, daemon=True).start()
    report("loading vLLM", Verdict())
    gpu = prepare(question.target)
    from vllm_gfx.trial import judge

    report("", judge.run(gpu, question, report))
    sys.stderr.flush()
    os._exit(0)  # The engine's threads would not end.


if __name__ == "__main__":
    main()
