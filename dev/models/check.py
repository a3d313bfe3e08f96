"""Gives a cell its verdict and its evidence. Each engine starts in a fork of one process that pretends."""

import gc
import json
import os
import re
import tempfile
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from dev.fake_gpu import rocm_platform
from dev.models import checkpoints, compiled, engine
from dev.models.gpu import Gpu, take_over
from dev.setup.workspace import PINS, Failure
from vllm_gfx import models
from vllm_gfx.launch import model, plan, request
from vllm_gfx.launch.build import Build
from vllm_gfx.launch.checkpoint import Checkpoint
from vllm_gfx.launch.host import Host
from vllm_gfx.models import cells, formats
from vllm_gfx.models.cells import MTP, TENSOR_PARALLEL, Cell, Support
from vllm_gfx_hardware import kfd, targets

MOST_SPILLS = 100
CACHE_BYTES = 3 * 2**30  # Over 2 GiB, as on a card, so that Triton addresses it in the same way.
FLAGS = {TENSOR_PARALLEL: "2", MTP: json.dumps({"method": "mtp", "num_speculative_tokens": 1})}
REFUSALS = ("ValueError", "NotImplementedError", "ValidationError", "OutOfResources", "CompilationError")
"""Any other error may be the pretend GPU's own fault, so it proves nothing."""
VARIABLES = {"HF_HUB_OFFLINE": "1", "VLLM_CONFIGURE_LOGGING": "0"}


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
    cards = tuple(
        kfd.Gpu(n + 1, n + 1, n, target, rocm_platform.MEMORY_BYTES, is_integrated) for n in range(2)
    )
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


def pretend(target: str) -> Gpu:
    variables = planned(target, {}, []).env
    made = take_over(
        target, {name: variables[name] for name in variables if "VISIBLE" not in name} | VARIABLES
    )
    engine.parser()
    return made


def worst(gpu: Gpu, codes: Sequence[bytes]) -> dict[str, int]:
    usages = sorted((gpu.kernels[code] for code in codes), key=lambda each: each.spills)
    return {each.kernel: each.spills for each in usages}


def run(gpu: Gpu, settings: Mapping[str, Any], flags: Sequence[str], **options: Any) -> Run:
    def attempt(log: int) -> dict[str, Any]:
        for output in (1, 2):
            os.dup2(log, output)
        if (
            "kv_cache_memory_bytes" in options
        ):  # Then no memory is measured, and collecting takes half the time.
            vars(gc)["collect"] = lambda *_: 0
        try:
            with engine.start(gpu, settings, flags, **options) as started:
                steps, config = list(started.exercise()), started.config.model_config
                weights = started.weights_bytes
        except Exception as error:
            *_, last = traceback.extract_tb(error.__traceback__)
            is_refusal = type(error).__name__ in REFUSALS or "requires AITER" in str(error)
            if not is_refusal or Path(last.filename).is_relative_to(Path(__file__).parents[1]):
                raise
            return asdict(Run(summary(error)))
        operators = sorted(gpu.tensors.operators)
        spills = worst(gpu, list(gpu.kernels)), worst(gpu, list(gpu.captured or gpu.kernels))
        dtype = str(config.dtype).removeprefix("torch.")
        return asdict(Run("", steps, dtype, config.max_model_len, weights, operators, *spills))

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
    return "tuned" if any(
        f"{compiled.OURS}::{each}" in alone.operators for each in for_most_weights
    ) else "stock", ""


def check(gpu: Gpu, target: str, name: str, format: str) -> Cell:
    settings = checkpoints.config(name, format)

    def run_with(*names: str) -> Run:
        made = planned(target, settings, [word for flag in names for word in (flag, FLAGS[flag])])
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
    spills = sorted(
        (pair for each in (alone, *runs.values()) for pair in each.spills.items()), key=lambda p: p[1]
    )
    evidence |= {
        "dtype": alone.dtype,
        "steps": alone.steps,
        "also with": [flag for flag in extras if flag not in limits],
        "triton kernels": len(dict(spills)),
        "spills": [f"{kernel} {count}" for kernel, count in sorted(dict(spills).items()) if count],
        "ours": [
            each.removeprefix(f"{compiled.OURS}::")
            for each in (*alone.operators, *sorted(alone.spills))
            if each.startswith((f"{compiled.OURS}::", "gfx_"))
        ],
    }
    return Cell(target, name, format, *verdict(name, format, alone), evidence, limits)
