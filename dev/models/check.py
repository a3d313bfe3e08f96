"""Gives a cell its verdict and its evidence. Each engine starts in a fork of one process that pretends."""

import importlib
import json
import os
import re
import tempfile
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from dev.audit import triton_budgets
from dev.fake_gpu import rocm_platform
from dev.fake_gpu.compiled import Compiled
from dev.models import checkpoints, weights
from dev.setup.workspace import PINS, Failure
from vllm_gfx import models
from vllm_gfx.launch import model, plan, request
from vllm_gfx.launch.build import Build
from vllm_gfx.launch.checkpoint import Checkpoint
from vllm_gfx.launch.host import Host
from vllm_gfx.models import cells, formats
from vllm_gfx.models.cells import MTP, TENSOR_PARALLEL, Cell, Support
from vllm_gfx.trial.fake_gpu import device
from vllm_gfx.trial.fake_gpu.gpu import FakeGpu
from vllm_gfx.trial.fake_gpu.operators import OURS
from vllm_gfx_hardware import kfd, targets

MOST_SPILLS = 100
CACHE_BYTES = 3 * 2**30  # Over 2 GiB, as on a card, so that Triton addresses it in the same way.
FLAGS = {TENSOR_PARALLEL: "2", MTP: json.dumps({"method": "mtp", "num_speculative_tokens": 1})}
REFUSALS = ("ValueError", "NotImplementedError", "ValidationError", "OutOfResources", "CompilationError")
"""Any other error may be the pretend GPU's own fault, so it proves nothing."""
VARIABLES = {"HF_HUB_OFFLINE": "1", "VLLM_CONFIGURE_LOGGING": "0"}
SHARED_IMPORTS = (
    *("vllm_gfx.trial.engine", "vllm.v1.engine.core", "vllm.v1.worker.gpu.model_runner"),
    *("vllm.model_executor.models.qwen3_5", "vllm.model_executor.models.gemma4_mm"),
)
"""Forks of the process inherit these."""


@dataclass(frozen=True)
class Run:
    """One start of an engine, and its requests."""

    refusal: str = ""
    steps: Sequence[str] = ()
    dtype: str = ""
    context: int = 0
    weights_bytes: int = 0
    operators: Sequence[str] = ()
    spills: Mapping[str, int] = field(default_factory=dict)
    """The most of any variant of each Triton kernel."""
    decode_spills: Mapping[str, int] = field(default_factory=dict)


def planned(
    target: str, settings: Mapping[str, Any], words: Sequence[str], size: int | None = None
) -> plan.Plan:
    """What the launcher does on a host with two such cards, in a build with no AITER."""
    is_integrated = targets.table()[target].integrated
    cards = tuple(kfd.Gpu(n + 1, n + 1, n, target, device.MEMORY_BYTES, is_integrated) for n in range(2))
    build = Build((target,), versions={"vllm": PINS["vllm"]["version"]}, manifest={})
    made = plan.plan(Host(cards), build, request.parse(["model", *words], {}), {})
    return model.fitted(made, Host(cards), Checkpoint(settings, size, template=""), {})


def summary(error: BaseException) -> str:
    """Its first sentence, after the name of the Triton kernel that it is about."""
    holders = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    kernel = next(
        (f"{vars(each)['fn'].__name__}: " for each in holders if type(each).__name__ == "JITFunction"), ""
    )
    while error.__cause__ and type(error).__name__ == "CompilationError":
        error = error.__cause__
    text = " ".join(str(getattr(error, "error_message", None) or error).split())
    return kernel + re.split(r"(?<=[a-z)\d])\. ", text)[0].rstrip(".")[:240]


def pretend(target: str, kind: type[FakeGpu] = Compiled) -> Any:
    variables = planned(target, {}, []).env
    made = kind(target).take_over(
        {name: variables[name] for name in variables if "VISIBLE" not in name} | VARIABLES
    )
    for module in SHARED_IMPORTS:
        importlib.import_module(module)
    importlib.import_module("vllm_gfx.trial.settings").parser()
    made.prepare_engine()
    return made


@contextmanager
def start(gpu: FakeGpu, settings: Mapping[str, Any], flags: Sequence[str], **options: Any) -> Iterator[Any]:
    """The engine of such a checkpoint. `flags` are those of `vllm serve`, and `options` of EngineArgs."""
    from vllm_gfx.trial import engine
    from vllm_gfx.trial.settings import parse

    with tempfile.TemporaryDirectory() as folder:
        image_prompt = checkpoints.write(model := Path(folder), settings)
        if formats.quantization(settings).format == formats.GGUF:
            model, image_prompt = checkpoints.write_gguf(model), None
        elif settings["model_type"] in (
            "deepseek_v4",
            "glm5_next",
        ):  # Each is published in a layout of its own.
            options["load_format"] = "dummy"
        elif options.get("load_format") != "dummy":
            weights.write(model, settings, has_head=cells.MTP in flags)
            options["model_loader_extra_config"] = {"enable_weights_track": True}  # Each one must be found.
        with gpu.running():
            started = engine.start(engine.without_a_card(parse(str(model), flags), **options))
            yield replace(started, image_prompt=image_prompt)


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


def run(gpu: FakeGpu, settings: Mapping[str, Any], flags: Sequence[str], **options: Any) -> Run:
    def attempt(log: int) -> dict[str, Any]:
        for output in (1, 2):
            os.dup2(log, output)
        try:
            with start(gpu, settings, flags, **options) as started:
                steps, config = list(started.exercise()), started.config.model_config
                size = int(started.runner.model_memory_usage)
        except Exception as error:
            *_, last = traceback.extract_tb(error.__traceback__)
            is_refusal = type(error).__name__ in REFUSALS or "AITER" in str(error)
            if not is_refusal or "fake_gpu" in Path(last.filename).parts:
                raise
            return asdict(Run(summary(error)))
        operators = sorted(gpu.tensors.operators)
        dtype = str(config.dtype).removeprefix("torch.")
        return asdict(Run("", steps, dtype, config.max_model_len, size, operators, *spills(gpu)))

    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            return Run(**rocm_platform.forked(attempt, log.fileno()))
        except rocm_platform.ChildFailed:
            log.seek(0)
            if fatal := re.search("LLVM ERROR: .*", log.read()):  # The compiler ends the whole process.
                return Run(fatal[0])
            raise


def verdict(name: str, format: str, alone: Run) -> tuple[Support, str]:
    kernel, most = max(alone.decode_spills.items(), key=lambda pair: pair[1], default=("", 0))
    if most > MOST_SPILLS:
        return "slow", f"{kernel} spills {most} registers in each decode"
    dense = "wvSplitK_dot" if format == formats.PLAIN else "quantized_gemm"
    for_most_weights = (
        ("quantized_moe_gemm", "quantized_moe_up") if cells.shape(name).has_experts else (dense,)
    )
    return "tuned" if any(f"{OURS}::{each}" in alone.operators for each in for_most_weights) else "stock", ""


def check(gpu: FakeGpu, target: str, name: str, format: str) -> Cell:
    settings = checkpoints.config(name, format)

    def run_with(*names: str) -> Run:
        words = [word for flag in names for word in (flag, FLAGS[flag])]
        made = planned(target, settings, [*models.document("shapes")[name].get("flags", ()), *words])
        outcome = run(gpu, settings, made.argv[3:], kv_cache_memory_bytes=CACHE_BYTES)
        if outcome.dtype not in ("", made.fit.dtype):
            raise Failure(f"the plan says {made.fit.dtype}, and vLLM chose {outcome.dtype}")
        return outcome

    evidence: dict[str, object] = {"vllm": PINS["vllm"]["version"]}
    if (alone := run_with()).refusal:
        return Cell(target, name, format, "refused", alone.refusal, evidence)
    extras = [TENSOR_PARALLEL, *([MTP] if models.document("shapes")[name].get("head") else [])]
    runs = {" and ".join(extras): run_with(*extras)}
    if len(extras) > 1 and any(each.refusal for each in runs.values()):
        runs = {flag: run_with(flag) for flag in extras}
    limits = {flag: each.refusal for flag, each in runs.items() if each.refusal}
    spilt = sorted(
        (pair for each in (alone, *runs.values()) for pair in each.spills.items()), key=lambda p: p[1]
    )
    evidence |= {
        "dtype": alone.dtype,
        "steps": alone.steps,
        "also with": [flag for flag in extras if flag not in limits],
        "triton kernels": len(dict(spilt)),
        "spills": [f"{kernel} {count}" for kernel, count in sorted(dict(spilt).items()) if count],
        "ours": [
            each.removeprefix(f"{OURS}::")
            for each in (*alone.operators, *sorted(alone.spills))
            if each.startswith((f"{OURS}::", "gfx_"))
        ],
    }
    return Cell(target, name, format, *verdict(name, format, alone), evidence, limits)
