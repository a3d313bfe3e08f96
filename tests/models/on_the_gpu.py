"""Run in a process of its own, since transformers looks for torchvision once. Writes a function's result as JSON."""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

from dev.fake_gpu.checkout import Skipped
from dev.fake_gpu.compiled import Compiled
from dev.models import check, checkpoints, compare
from vllm_gfx.launch import request
from vllm_gfx.trial.fake_gpu.device import MEMORY_BYTES


def sample(*pairs):
    odd = checkpoints.config("Qwen3-8B", "16-bit") | {"quantization_config": {"quant_method": "mock"}}
    cells = [asdict(check.check(gpu, target, *pair)) for pair in pairs]
    return cells, check.run(gpu, odd, ["--load-format=dummy"]).refusal, check.in_a_fork(gpu, abort).refusal


def abort():
    os.write(2, b"Loading\nLLVM ERROR: Cannot select\n")
    os._exit(134)


def whole(name):
    """Every layer, in 32 GiB that vLLM measures: the plan, a start with its flags, and one with vLLM's defaults."""
    settings = checkpoints.config(name, "w4a16", is_cut=False)
    verdict = check.run(gpu, settings, []).verdict
    with check.written(target, settings, ["--load-format=dummy"]) as asked:
        made = compare.planned(target, MEMORY_BYTES, request.parse([asked.model], {}), verdict)
        starts = [
            check.in_a_fork(gpu, lambda words=words: compare.full_start(gpu, words)).verdict
            for words in (made.argv[2:], [asked.model])
        ]
    return [asdict(each) for each in (made.fit, *starts)]


out, target, function, arguments = sys.argv[1:]
gpu = check.set_up_fake_gpu(target, Skipped if function == "whole" else Compiled)
Path(out).write_text(json.dumps(globals()[function](*json.loads(arguments))))
