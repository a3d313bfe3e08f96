"""Runs many trials for one target, each in a fork of a process that has imported vLLM, which is most of their cost."""

import contextlib
import importlib
import json
import os
import subprocess
import sys
from dataclasses import asdict
from typing import Any

from dev.fake_gpu import rocm_platform
from dev.setup.workspace import ROOT
from vllm_gfx.trial.verdict import Question, Verdict

IMPORTS = (
    "vllm_gfx.trial.judge",
    "vllm_gfx.trial.measure",
    "vllm.v1.engine.core",
    "vllm.v1.worker.gpu.model_runner",
)


class Trials(subprocess.Popen[str]):
    """A context manager. `how` is for Popen, such as where the engine's log goes."""

    def __init__(self, target: str, **how: Any) -> None:
        argv = [sys.executable, "-m", __name__, target]
        super().__init__(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=ROOT, **how)

    def __exit__(self, *error: Any) -> None:
        """An empty line ends it. The end of its input may never come, since a fork of ours can hold that pipe."""
        assert self.stdin
        with contextlib.suppress(BrokenPipeError):
            print(file=self.stdin, flush=True)
        super().__exit__(*error)

    def ask(self, question: Question) -> Verdict:
        assert self.stdin and self.stdout
        print(json.dumps(asdict(question)), file=self.stdin, flush=True)
        return Verdict(**json.loads(self.stdout.readline()))


def preload(gpu: Any) -> Any:
    """Imports what every trial needs, once that GPU has taken over."""
    for name in IMPORTS:
        importlib.import_module(name)
    importlib.import_module("vllm_gfx.trial.settings").parser()
    gpu.prepare_engine()
    return gpu


def serve(target: str) -> None:
    from dev.fake_gpu.checkout import Skipped, provide_triton_kernels

    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    provide_triton_kernels(target)
    gpu = preload(Skipped(target).take_over({"HF_HUB_OFFLINE": "1"}))
    from vllm_gfx.trial import judge

    def answer(line: str) -> object:
        return asdict(judge.run(gpu, Question(**json.loads(line)), lambda *_: None))

    while line := sys.stdin.readline().strip():
        print(json.dumps(rocm_platform.forked(answer, line)), file=output, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
