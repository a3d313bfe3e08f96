"""Gives a cell its verdict, by the trial's own code with the kernels compiled. Each trial runs in a fork."""

import importlib
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from dev.audit import triton_budgets
from dev.fake_gpu import checkout, preloaded, rocm_platform
from dev.fake_gpu.compiled import Compiled
from dev.models import checkpoints, gguf, weights
from dev.setup.workspace import PINS, Failure
from vllm_gfx import models
from vllm_gfx.launch import defaults
from vllm_gfx.launch.build import Build
from vllm_gfx.models import formats
from vllm_gfx.models.cells import MTP, TENSOR_PARALLEL, Cell, Support
from vllm_gfx.trial.fake_gpu.gpu import FakeGpu
from vllm_gfx.trial.fake_gpu.operators import OURS
from vllm_gfx.trial.verdict import Question, Verdict

MOST_SPILLS = 100
FLAGS = {TENSOR_PARALLEL: "2", MTP: json.dumps({"method": "mtp", "num_speculative_tokens": 1})}
OWN_LAYOUTS = ("deepseek_v4", "glm5_next")
OWN_HEADS = ("qwen4_exp", "qwen4_moe")
"""These models and MTP heads are not published as transformers would save them, so they get dummy weights."""
VARIABLES = {"HF_HUB_OFFLINE": "1", "VLLM_CONFIGURE_LOGGING": "0"}
SHARED_IMPORTS = ("vllm.model_executor.models.qwen3_5", "vllm.model_executor.models.gemma4_mm")
"""Forks of the process inherit these."""


@dataclass(frozen=True)
class Run:
    """A trial, and the kernels that it launched."""

    verdict: Verdict
    operators: Sequence[str] = ()
    spills: Mapping[str, int] = field(default_factory=dict)
    """The most of any variant of each Triton kernel."""
    decode_spills: Mapping[str, int] = field(default_factory=dict)

    @property
    def refusal(self) -> str:
        """Its first sentence."""
        return re.split(r"(?<=[a-z)\d])\. ", self.verdict.refusal)[0]


def build(target: str) -> Build:
    """One with no AITER."""
    return Build((target,), versions={"vllm": PINS["vllm"]["version"]}, manifest={})


def set_up_fake_gpu(target: str, kind: type[FakeGpu] = Compiled) -> Any:
    """Takes over this process, with the variables that the launcher sets."""
    variables = {each.name: each.value for each in defaults.gpu_settings(target, build(target), 1)}
    checkout.provide_triton_kernels(target)
    gpu = preloaded.preload(kind(target).take_over(variables | VARIABLES))
    for module in SHARED_IMPORTS:
        importlib.import_module(module)
    return gpu


@contextmanager
def written(target: str, settings: Mapping[str, Any], flags: Sequence[str]) -> Iterator[Question]:
    """A mock checkpoint with these settings."""
    with tempfile.TemporaryDirectory() as folder:
        image_prompt = checkpoints.write(model := Path(folder), settings)
        if formats.quantization(settings).format == formats.GGUF:
            gguf.write(model)
            image_prompt = None
        elif settings["model_type"] in OWN_LAYOUTS:
            flags = [*flags, "--load-format=dummy"]
        elif settings["model_type"] in OWN_HEADS and MTP in flags:
            weights.write(model, settings, has_head=False)  # It also names the layers that stay in 16 bits.
            flags = [*flags, "--load-format=dummy"]
        elif "--load-format=dummy" not in flags:
            weights.write(model, settings, has_head=MTP in flags)
        yield Question(target, str(model), flags, image_prompt=image_prompt)


@contextmanager
def start(gpu: FakeGpu, settings: Mapping[str, Any], flags: Sequence[str], **options: Any) -> Iterator[Any]:
    """The engine of such a checkpoint. `flags` are those of `vllm serve`, and `options` of EngineArgs."""
    from vllm_gfx.trial import engine
    from vllm_gfx.trial.settings import parse

    dummy = ["--load-format=dummy"] if options.get("load_format") == "dummy" else []
    with written(gpu.target, settings, [*flags, *dummy]) as asked, gpu.running():
        yield engine.start(engine.without_a_card(parse(asked.model, asked.flags), **options))


def spills(gpu: FakeGpu) -> tuple[dict[str, int], dict[str, int]]:
    """The most of any variant of each Triton kernel: in every step, and in a decode."""
    if not isinstance(gpu, Compiled):
        return {}, {}
    usages = {code: triton_budgets.usage(code, lds) for code, lds in gpu.kernels.items()}
    rising = sorted(usages, key=lambda code: usages[code].spills)
    every, decode = (
        {usages[code].kernel: usages[code].spills for code in rising if code in codes}
        for codes in (gpu.kernels, gpu.captured or gpu.kernels)
    )
    return every, decode


def in_a_fork(gpu: FakeGpu, attempt: Callable[[], Verdict]) -> Run:
    def child(log: int) -> list[Any]:
        for output in (1, 2):
            os.dup2(log, output)
        return [asdict(attempt()), sorted(gpu.tensors.operators), *spills(gpu)]

    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            verdict, *rest = rocm_platform.forked(child, log.fileno())
        except rocm_platform.ChildFailed:
            log.seek(0)
            if fatal := re.search("LLVM ERROR: .*", log.read()):  # The compiler ends the whole process.
                return Run(Verdict(fatal[0], support="refused"))
            raise
        return Run(Verdict(**verdict), *rest)


def run(gpu: FakeGpu, settings: Mapping[str, Any], flags: Sequence[str]) -> Run:
    """A part that the trial could not check fails it."""
    from vllm_gfx.trial import judge

    def attempt() -> Verdict:
        with written(gpu.target, settings, ["--max-model-len=auto", *flags]) as asked:
            return judge.run(gpu, asked, lambda *_: None)

    if (found := in_a_fork(gpu, attempt)).verdict.unchecked and not found.refusal:
        raise Failure(f"not checked: {'; '.join(found.verdict.unchecked)}")
    return found


def support(found: Run) -> tuple[Support, str]:
    """Only with the kernels compiled is it known what they spill."""
    kernel, most = max(found.decode_spills.items(), key=lambda pair: pair[1], default=("", 0))
    if most > MOST_SPILLS:
        return "slow", f"{kernel} spills {most} registers in each decode"
    return found.verdict.support, "it is emulated" if found.verdict.support == "slow" else ""


def check(gpu: FakeGpu, target: str, name: str, format: str) -> Cell:
    settings, shape = checkpoints.config(name, format), models.document("shapes")[name]

    def run_with(*names: str) -> Run:
        return run(
            gpu,
            settings,
            [*shape.get("flags", ()), *(word for each in names for word in (each, FLAGS[each]))],
        )

    evidence: dict[str, object] = {"vllm": PINS["vllm"]["version"]}
    if (alone := run_with()).refusal:
        return Cell(target, name, format, "refused", alone.refusal, evidence)
    extras = [TENSOR_PARALLEL, *([MTP] if shape.get("head") else [])]
    runs = {" and ".join(extras): run_with(*extras)}
    if len(extras) > 1 and any(each.refusal for each in runs.values()):
        runs = {flag: run_with(flag) for flag in extras}
    limits = {flag: each.refusal for flag, each in runs.items() if each.refusal}
    pairs = (pair for each in (alone, *runs.values()) for pair in each.spills.items())
    worst = dict(sorted(pairs, key=lambda pair: pair[1]))
    evidence |= {
        "dtype": alone.verdict.dtype,
        "steps": alone.verdict.steps,
        "also with": [flag for flag in extras if flag not in limits],
        "triton kernels": len(worst),
        "spills": [f"{kernel} {count}" for kernel, count in sorted(worst.items()) if count],
        "ours": [
            each.removeprefix(f"{OURS}::")
            for each in (*alone.operators, *sorted(alone.spills))
            if each.startswith((f"{OURS}::", "gfx_"))
        ],
    }
    return Cell(target, name, format, *support(alone), evidence, limits)
