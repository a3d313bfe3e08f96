"""What the check asks of the `vllm-gfx` command: which GPU to use, the first start's check, and the smoke-serve."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vllm_gfx import redaction, supervisor
from vllm_gfx_hardware import targets

GPU_FACTS = ("target", "memory_bytes", "integrated")
SMOKE_MODEL_LENGTH = 2048
SECONDS = 3600
COMPLAINT_CHARACTERS = 2000


@dataclass(frozen=True)
class Choice:
    gpu: dict[str, Any] | None
    """None where the card is not there or cannot be used, and `findings` says why."""
    env: dict[str, str]
    unset: list[str]
    findings: list[dict[str, Any]]

    def applied_to(self, environment: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in environment.items() if name not in self.unset} | self.env


def error(name: str, message: str, fix: str = "") -> dict[str, Any]:
    return {"id": name, "severity": "error", "message": message, "fix": fix}


def ending(done: supervisor.Ending, limit: float) -> str:
    """The complaint is cut short last, since half a name or half a secret is not recognised."""
    how = f"was stopped after {limit} seconds" if done.status is None else f"ended with status {done.status}"
    return f"{how}:\n{redaction.anonymous(done.errors[-50 * COMPLAINT_CHARACTERS :])[-COMPLAINT_CHARACTERS:]}"


def ask(*arguments: str, environment: Mapping[str, str]) -> dict[str, Any]:
    """A subcommand's JSON. If it printed none, only a finding that holds its complaint."""
    done = supervisor.run(["vllm-gfx", *arguments], environment, SECONDS)
    try:
        return dict(json.loads(done.output))
    except ValueError:
        return {"findings": [error("no-answer", f"vllm-gfx {arguments[0]} {ending(done, SECONDS)}")]}


def choose(target: str, model: Path, environment: Mapping[str, str]) -> Choice:
    """The GPU that `serve` would use, if it is this target or a chip that has no check of its own."""
    flags: tuple[str, ...] = ("--targets", target, "--port", "0")  # Port 8000 need not be free.
    flags += ("--skip-card-check", "--no-tuning")  # The suite is about the defaults.
    plan = ask("serve", "--dry-run", "--json", str(model), *flags, environment=environment)
    findings = plan["findings"]
    gpu = next(({name: each[name] for name in GPU_FACTS} for each in plan.get("gpus", [])), None)
    if gpu is None:
        findings.append(error("no-card", f"No {target} was found that can be used."))
    elif gpu["target"] != target and gpu["target"] in targets.table():
        chip = gpu["target"]
        findings.append(error("no-card", f"The card is a {chip}, not a {target}.", f"Run check-{chip}."))
    usable = all(finding["severity"] != "error" for finding in findings)
    return Choice(gpu if usable else None, plan.get("env", {}), plan.get("unset", []), findings)


def first_start(target: str, environment: Mapping[str, str]) -> dict[str, Any] | None:
    """Run anew, on the one GPU that `environment` shows. None where the build has no engine to run it."""
    answer = ask("doctor", "--check-card", "--json", "--targets", target, environment=environment)
    if "cards" not in answer:
        return {"ok": False, "findings": answer["findings"], "attempts": [], "off": {}}
    return next((check for card in answer["cards"] for check in card["checks"]), None)


def smoke(target: str, model: Path, environment: Mapping[str, str]) -> dict[str, Any]:
    flags = ("--targets", target, "--max-model-len", str(SMOKE_MODEL_LENGTH))
    answer = ask("smoke", "--json", str(model), *flags, environment=environment)
    return {"ok": False, "checks": [], "log_tail": []} | answer
