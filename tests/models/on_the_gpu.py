"""Run in a process of its own, since transformers looks for torchvision once. Writes a function's result as JSON."""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

from dev.fake_gpu.checkout import Skipped
from dev.fake_gpu.compiled import Compiled
from dev.models import check, checkpoints


def sample(*pairs):
    odd = checkpoints.config("Qwen3-8B", "16-bit") | {"quantization_config": {"quant_method": "made-up"}}
    return [asdict(check.check(gpu, target, *pair)) for pair in pairs], check.run(
        gpu, odd, [], load_format="dummy"
    ).refusal


def aborted(message):
    def start(*_):
        os.write(2, message.encode())
        os._exit(134)

    check.start = start
    return check.run(gpu, {}, []).refusal


def whole(*names):
    """Every layer, in 32 GiB that vLLM measures: with the launcher's flags, and then with vLLM's own defaults."""
    found = {}
    for name in names:
        settings = checkpoints.config(name, "w4a16", is_cut=False)
        flags = check.planned(target, settings, [], 18 * 2**30).argv[3:]
        found[name] = [asdict(check.run(gpu, settings, each)) for each in (flags, [])]
    return found


out, target, function, arguments = sys.argv[1:]
gpu = check.pretend(target, Skipped if function == "whole" else Compiled)
Path(out).write_text(json.dumps(globals()[function](*json.loads(arguments))))
