"""Takes a model through a step, in vLLM's engine on the fake GPU."""

import importlib
import json
import logging
import os
from dataclasses import asdict
from functools import cache, partial
from typing import Any

import torch

from dev.counts.step import MODELS, Case, Launch, Step
from dev.counts.step.tally import Tally
from dev.fake_gpu import rocm_platform
from dev.fake_gpu.compiled import Compiled
from dev.interpreter.timing import occupancy
from dev.models import check, checkpoints
from dev.setup.workspace import Failure
from vllm_gfx.models.config import Model, count
from vllm_gfx.trial.fake_gpu import device
from vllm_gfx.trial.fake_gpu.gpu import sample
from vllm_gfx_card.quantized_models import vllm
from vllm_gfx_hardware import choice

PERIOD = 4
"""The kinds of layer repeat after so many. Two periods are run, and the second stands for all the later ones."""
SAMPLING = {"temperature": 1.0, "top_k": 20, "top_p": 0.95}  # Qwen's defaults.
ANSWER_TOKENS = 256
KV_CACHE_BYTES = 8 * 2**30


@cache
def fake_gpu(target: str) -> Compiled:
    """It takes over the process, and forks inherit it."""
    logging.disable(logging.WARNING)
    vars(device)["COMPUTE_UNITS"] = occupancy.processors(target)
    gpu: Compiled = check.set_up_fake_gpu(target)
    return gpu


def shortened(name: str) -> tuple[dict[str, Any], int]:
    """A checkpoint's settings with two periods of layers, and how many layers it has."""
    checkpoint = MODELS[name]
    settings = json.loads(json.dumps(checkpoints.config(checkpoint.shape, checkpoint.format, is_cut=False)))
    if checkpoint.plain:
        settings["quantization_config"]["modules_to_not_convert"] += checkpoint.plain
    layers = Model(settings).layers
    settings.get("text_config", settings)["num_hidden_layers"] = 2 * PERIOD
    return settings, layers


def follow_layers(model: torch.nn.Module, tally: Tally, layers: int) -> None:
    def move(place: str, times: int, *_: object) -> None:
        tally.place, tally.times = place, times

    stack = next(each for name, each in model.named_modules() if name.endswith("model.layers"))
    for number, layer in enumerate(stack.children()):
        layer.register_forward_pre_hook(
            partial(move, str(number), 1 if number < PERIOD else layers // PERIOD - 1)
        )
        layer.register_forward_hook(partial(move, "", 1))


def compile_only_when_needed(tally: Tally) -> None:
    function = importlib.import_module("triton.runtime").JITFunction
    compile_and_run = function.run

    def run(kernel: Any, *values: object, **named: object) -> object:
        if tally.needs_triton:
            return compile_and_run(kernel, *values, **named)
        sample(dict(zip(kernel.arg_names, values, strict=False)) | named)
        return None

    function.run = run


def flags(case: Case) -> list[str]:
    drafts = json.dumps({"method": "mtp", "num_speculative_tokens": case.drafts})
    return [
        *("--language-model-only", "--no-enable-prefix-caching", f"--kv-cache-memory-bytes={KV_CACHE_BYTES}"),
        *(f"--max-model-len={case.context + ANSWER_TOKENS}", f"--max-num-seqs={case.streams}"),
        f"--max-num-batched-tokens={case.streams * case.context + ANSWER_TOKENS}",
        *(["--speculative-config", drafts] if case.drafts else []),
        *case.flags,
    ]


def launches(case: Case) -> list[dict[str, Any]]:
    os.environ[choice.FAST] = str(int(case.fast))
    gpu, (settings, layers) = fake_gpu(case.target), shortened(case.model)
    text = Model(settings).text
    gpu.tensors = tally = Tally(
        case.target, {text["vocab_size"], count(text, "num_experts", "num_local_experts")}
    )
    gpu.memory = tally.sides
    vars(gpu).update(launched=tally.triton)
    compile_only_when_needed(tally)
    options = {
        "compilation_config": {"mode": 0, "cudagraph_mode": "NONE"},
        "async_scheduling": False,  # So that one call is one step.
        "load_format": "dummy",
    }
    with check.start(gpu, settings, flags(case), **options) as started:
        tally.sides.has_started = True
        follow_layers(started.runner.get_model(), tally, layers)
        sampling = {"temperature": 0} if case.greedy else SAMPLING
        for number in range(case.streams):
            how = vllm("sampling_params").SamplingParams(
                max_tokens=ANSWER_TOKENS, ignore_eos=True, detokenize=False, **sampling
            )
            started.llm.add_request(str(number), started.prompt(case.context, 7), how)
        if not case.prefill:
            started.answer(str(case.streams - 1))
        with started.scheduled() as steps, tally.step() as found:
            started.llm.step()
    expected = [case.context if case.prefill else 1 + case.drafts] * case.streams
    if (scheduled := [tokens for step in steps for tokens in step.values()]) != expected:
        raise Failure(f"the step had {scheduled} tokens, and not {expected}")
    return list(map(asdict, found))


def run(case: Case) -> Step:
    """A process can run the cases of one target."""
    fake_gpu(case.target)
    return Step(case, [Launch(**each) for each in rocm_platform.forked(launches, case)])
