"""Set the trial's verdict beside a full start with the kernels compiled: python -m dev.models.compare TARGET FOLDER...

Each folder has a config.json. The full start gets the launcher's flags, and vLLM measures the memory itself. The
card has 32 GiB, or 8 GiB more than the weights. The exit status is the number of disagreements.
"""

import resource
import subprocess
import sys
from pathlib import Path
from unittest import mock

from dev.fake_gpu.compiled import Compiled
from dev.fake_gpu.preloaded import Trials
from dev.models import check
from vllm_gfx.launch import memory, model, plan, request
from vllm_gfx.launch.checkpoint import Checkpoint
from vllm_gfx.launch.findings import has_error
from vllm_gfx.launch.host import Host
from vllm_gfx.trial import faults, question
from vllm_gfx.trial.verdict import Question, Verdict
from vllm_gfx_hardware import kfd, targets

GIB = 2**30
FLAGS = ("--max-num-seqs=32", "--max-num-batched-tokens=2048", "--language-model-only")
WEIGHTS_TOLERANCE, CONTEXT_TOLERANCE = 0.01, 0.02


def planned(target: str, size: int, asked: request.Request, verdict: Verdict) -> plan.Plan:
    """A plan leaves some memory to ROCm's runtime, which the fake GPU does not have."""
    host = Host((kfd.Gpu(1, 1, 0, target, size, targets.table()[target].integrated),))
    with mock.patch.object(memory, "RUNTIME_BYTES", 0):
        return model.fitted(plan.plan(host, check.build(target), asked, {}), host, Checkpoint(), verdict, {})


def full_start(gpu: Compiled, words: list[str]) -> Verdict:
    from vllm_gfx.trial import engine, kernels, settings

    try:
        with gpu.running():
            arguments = settings.parse(words[0], words[1:])
            started = engine.start(engine.without_a_card(arguments, load_format="dummy"))
            steps, config = list(started.exercise()), started.config.model_config
    except Exception as error:
        return Verdict(f"{type(error).__name__}: {faults.reason(error)}", support="refused")
    return Verdict(
        support=kernels.judge(started.runner.get_model(), gpu.tensors.operators)[0],
        steps=steps,
        dtype=str(config.dtype).removeprefix("torch."),
        weights_bytes=int(started.runner.model_memory_usage),
        cache_bytes=[[config.max_model_len, 0]],
    )


def differences(made: plan.Plan, full: check.Run) -> list[str]:
    ours, theirs = made.fit, full.verdict
    if theirs.refusal and has_error(made.findings):
        return []
    if ours.support != (support := check.support(full))[0]:
        return [f"the start is {support[0]}: {theirs.refusal or support[1]}"]
    if has_error(made.findings):
        return [f"it starts, and the plan says: {made.findings[0].message}"]
    pairs = {
        "weights": (ours.weights_bytes or 0, theirs.weights_bytes or 1, WEIGHTS_TOLERANCE),
        "context": (ours.context or 0, theirs.cache_bytes[0][0], CONTEXT_TOLERANCE),
    }
    found = [
        f"its {name} is {real:,}" for name, (said, real, most) in pairs.items() if abs(said / real - 1) > most
    ]
    return found + ([f"its type is {theirs.dtype}"] if theirs.dtype != ours.dtype else [])


def compare(gpu: Compiled, trials: Trials, folder: Path) -> bool:
    skip = [] if (folder / "tokenizer_config.json").exists() else ["--skip-tokenizer-init"]
    asked = request.parse([str(folder), *FLAGS, *skip], {})
    verdict = trials.ask(Question(gpu.target, asked.model, question.words(asked, builds=True)))
    gpu.host.memory_bytes = max(32, int((verdict.weights_bytes or 0) / GIB / 0.92) + 8) * GIB
    made = planned(gpu.target, gpu.host.memory_bytes, asked, verdict)
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    full = check.in_a_fork(gpu, lambda: full_start(gpu, made.argv[2:]))
    seconds = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before
    said = verdict.refusal or ", ".join(verdict.kernels) or verdict.unchecked[-1]
    contexts = (
        f"{made.fit.context} and {next((length for length, _ in full.verdict.cache_bytes), None)} tokens"
    )
    outcome = "; ".join(found := differences(made, full)) or "agrees"
    print(
        gpu.target,
        folder.name,
        verdict.support,
        said,
        contexts,
        f"{seconds:.0f} s",
        outcome,
        sep=" | ",
        flush=True,
    )
    return bool(found)


def main(target: str, *folders: str) -> int:
    with Trials(target, stderr=subprocess.DEVNULL) as trials:
        gpu = check.set_up_fake_gpu(target)
        return sum(compare(gpu, trials, Path(folder).resolve()) for folder in folders)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
