"""A trial's process that imports no engine. Its verdict lists its files, and adds up their tensors."""

import math
import os
import sys
import types
from pathlib import Path

import vllm_gfx.trial
from vllm_gfx.trial import headers
from vllm_gfx.trial.__main__ import main
from vllm_gfx.trial.verdict import Verdict


def run(_gpu, question, report):
    folder = Path(question.folders[question.model])
    tensors = [each for file in folder.glob("*.safetensors") for each in headers.tensors(file).values()]
    verdict = Verdict(dtype="float16", tool_parser="hermes", unchecked=[" ".join(sorted(os.listdir(folder)))])
    report("building the model", verdict)
    if "MOCK_CRASH" in os.environ:
        sys.exit("it broke")
    verdict.weights_bytes = sum(2 * math.prod(each["shape"]) for each in tensors)
    return verdict


vllm_gfx.trial.judge = types.SimpleNamespace(run=run)
main(lambda _: None)
