"""The commands that measure, `vllm bench serve` and `lm_eval`, and how their reports are read."""

import json
from pathlib import Path
from typing import Any

from vllm_gfx.bench.results import Score, Speed
from vllm_gfx.bench.suite import Accuracy, Case
from vllm_gfx.smoke.server import Server
from vllm_gfx.smoke.transport import Failure


def options(values: dict[str, object]) -> list[str]:
    return [word for name, value in values.items() if value is not None for word in (f"--{name}", str(value))]


def load_command(case: Case, server: Server, report: Path) -> list[str]:
    """Seeded prompts and greedy answers, so that every run does the same work.

    vLLM has answers to random prompts run to their full length. Others end where the model ends them, since
    what it writes after that repeats itself, and would flatter speculation.
    """
    load = case.entry.load
    values: dict[str, object] = {
        "base-url": server.url,
        "model": server.name,
        "tokenizer": case.tokenizer,
        "tokenizer-mode": case.flags.get("tokenizer-mode"),
        "dataset-name": load.dataset or "random",
        "dataset-path": case.dataset_path,
        "input-len": load.input_tokens,
        "output-len": load.output_tokens,
        "speed-bench-output-len": load.output_tokens if load.dataset == "speed_bench" else None,
        "max-concurrency": load.concurrency,
        "num-prompts": load.prompts,
        "num-warmups": load.warmups,
        "seed": 0,
        "temperature": 0,
        "result-filename": report,
    }
    if load.image_size or load.dataset in ("random-mm", "custom_image"):
        values |= {"backend": "openai-chat", "endpoint": "/v1/chat/completions"}
    if load.image_size:
        values |= {
            "dataset-name": "random-mm",
            "random-mm-base-items-per-request": 1,
            "random-mm-limit-mm-per-prompt": json.dumps({"image": 1, "video": 0}),
            "random-mm-bucket-config": {(load.image_size, load.image_size, 1): 1.0},
        }
    trust = ["--trust-remote-code"] if case.flags.get("trust-remote-code") else []
    saving = ["--save-result", "--save-detailed"]
    return ["vllm", "bench", "serve", *options(values), *trust, *saving, *load.dataset_flags]


def read_speed(report: dict[str, Any]) -> Speed:
    if report["failed"]:
        reason = next(filter(None, report.get("errors", [])), "no reason given").strip().splitlines()[-1]
        raise Failure(f"{report['failed']} of {report['num_prompts']} requests failed: {reason}")
    if not (report["median_ttft_ms"] > 0 and report["median_tpot_ms"] > 0):
        raise Failure("the answers were too short to time")
    return Speed(
        ttft_ms=report["median_ttft_ms"],
        decode_tokens_per_s=1000 / report["median_tpot_ms"],
        input_tokens=report["total_input_tokens"],
        output_tokens=report["total_output_tokens"],
        acceptance_length=report.get("spec_decode_acceptance_length"),
        details={key: value for key, value in report.items() if type(value) in (int, float)},
    )


def require_acceptance(speed: Speed, least: float | None) -> None:
    if least and speed.acceptance_length is None:
        raise Failure(f"an acceptance length of {least:g} is needed, but no token was drafted")
    if least and speed.acceptance_length is not None and speed.acceptance_length < least:
        raise Failure(f"an acceptance length of {least:g} is needed, but it is {speed.acceptance_length:.3f}")


def accuracy_command(accuracy: Accuracy, case: Case, server: Server, report: Path) -> list[str]:
    model = {
        "model": server.name,
        "base_url": f"{server.url}/v1/completions",
        "tokenizer_backend": "huggingface",
        "tokenizer": case.tokenizer,
        "trust_remote_code": bool(case.flags.get("trust-remote-code")),
        "add_bos_token": True,  # Where the tokenizer has one, as the server does for text.
        "max_length": 1 << 30,  # By default lm-eval cuts prompts to 2,048 tokens, and so drops shots.
        "num_concurrent": accuracy.concurrency,
        "timeout": 1800,
    }
    values: dict[str, object] = {
        "model": "local-completions",
        "model_args": json.dumps(model),
        "tasks": accuracy.task,
        "include_path": accuracy.folder and case.folder / accuracy.folder,
        "num_fewshot": accuracy.shots,
        "limit": accuracy.limit,
        "output_path": report,
    }
    return ["lm_eval", *options(values)]


def read_score(accuracy: Accuracy, report: dict[str, Any]) -> Score:
    """lm-eval calls a score "metric,filter", and its standard error "metric_stderr,filter"."""
    scores = report["results"][accuracy.task]
    names = [name for name in scores if "," in name and "_stderr," not in name]
    chosen = next((name for name in names if accuracy.metric in (None, name, name.partition(",")[0])), None)
    if not chosen:
        raise Failure(f"{accuracy.task} has no metric {accuracy.metric}; it has: {' '.join(names)}")
    stderr = scores.get(chosen.replace(",", "_stderr,", 1))
    return Score(
        task=accuracy.task,
        metric=chosen,
        value=float(scores[chosen]),
        stderr=stderr if isinstance(stderr, int | float) else None,
        samples=sum(count["effective"] for count in report["n-samples"].values()),
        higher_is_better=report["higher_is_better"][accuracy.task].get(chosen.partition(",")[0]) is not False,
    )
