import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from vllm_gfx import recipes, redaction
from vllm_gfx.launch import build, chat, host, model, options, report, repository, request
from vllm_gfx.launch.findings import has_error
from vllm_gfx.launch.plan import Plan, on_cpu, on_gpus
from vllm_gfx_hardware import kfd, targets

GIB = 2**30


def cards(target: str, count: int, gib: float | None, real: host.Host) -> host.Host:
    """As many idle cards as the flags need, like those of this machine if it has one."""
    facts = targets.table()[target]
    own = [
        gpu.memory_bytes for gpu in real.gpus if targets.facts(gpu.target).name == target and gpu.memory_bytes
    ]
    size = int(gib * GIB) if gib else max(own, default=facts.memory_gib * GIB)
    return host.Host(tuple(kfd.Gpu(n + 1, n + 1, n, target, size, facts.integrated) for n in range(count)))


def result(made: Plan, target: str) -> dict[str, Any]:
    added = request.parse(made.argv[2:], {})
    skipped = [each for each in made.findings if each.id == "model-not-checked"][-1:]
    errors = [each for each in made.findings if each.severity == "error"] or (
        [] if made.fit.dtype else skipped
    )
    return {
        "ok": not errors,
        "reason": errors[0].message if errors else None,
        "fix": errors[0].fix.removeprefix("# ") or None if errors else None,
        "support": "refused" if has_error(made.findings) else made.fit.support,
        **{
            key: getattr(made.fit, key)
            for key in ("dtype", "weights_bytes", "memory_bytes", "context", "kernels")
        },
        "tool_parser": added.text(chat.TOOL_PARSER),
        "reasoning_parser": added.text(chat.REASONING_PARSER),
        "model": redaction.text(made.request.model),
        "target": target,
        "findings": [finding.json() for finding in made.findings],
    }


def lines(made: Plan, found: dict[str, Any]) -> Iterator[str]:
    yield report.model_row(made)
    if gpus := made.choice.gpus:
        yield report.row(
            "gpus", f"{len(gpus)} x {report.describe(gpus)}", "--target and --memory change this"
        )
    if made.fit.format:
        yield from report.fit_lines(made.fit)
    if found["ok"]:
        yield report.length_row(made)
        yield report.row("tools", found["tool_parser"] or "off")
        yield report.row("think", found["reasoning_parser"] or "no parser")
    yield from report.finding_lines(made.findings)
    if found["support"] == "unknown":
        yield (
            f"{found['model']} was not built. Nothing was found against it."
            if found["ok"]
            else "Nothing was checked."
        )
    else:
        yield f"{found['model']} {'starts' if found['ok'] else 'does not start'} on {found['target']}."


@click.command("try", cls=options.TakesVllmFlags, context_settings=options.PASS_ON)
@click.option(
    "--target",
    "--targets",
    type=options.TargetList(),
    metavar="NAME",
    help="By default, that of this machine's GPU.",
)
@click.option("--memory", type=options.Number(1, 10**4), metavar="GIB", help="The memory of each GPU.")
@options.as_json
@options.sysroot
@click.argument("words", metavar="MODEL [VLLM FLAGS]...", nargs=-1, type=click.UNPROCESSED, required=True)
def command(
    target: tuple[str, ...] | None, memory: float | None, as_json: bool, sysroot: Path, words: tuple[str, ...]
) -> None:
    """Find out whether a model starts and fits, with no GPU and before its download.

    It builds the model in the engine from its small files and its tensors' headers. It takes --fast
    as `serve` does, and every other flag is vLLM's.
    """
    if target and len(target) > 1:
        raise click.UsageError("--target takes one target")
    built, real = build.read(None, os.environ), host.read(sysroot)
    present = [name for gpu in real.gpus if (name := targets.facts(gpu.target).name) in built.targets]
    name = [*(target or ()), *present, *built.gpu_targets, "cpu"][0]
    built, machine = replace(built, targets=(name,)), real
    environ = {
        key: value for key, value in os.environ.items() if not key.startswith("HSA_") and "VISIBLE" not in key
    }
    one_card = real if name == "cpu" else cards(name, 1, memory, real)
    asked = request.parse(recipes.resolve(words, one_card, built, environ), environ)
    if name == "cpu":
        made = on_cpu(machine, built, asked, environ)
    else:
        machine = cards(name, asked.world_size, memory, real)
        made = on_gpus(machine, built, asked, environ, insist=False)
    # What the plan says of the host is about cards that are not there.
    made = replace(made, findings=tuple(each for each in made.findings if each.severity == "error"))
    if not made.findings:
        made = model.judged(made, machine, repository.finder(asked, environ), environ, report.progress)
    said = (replace(each, message=each.message.removesuffix(" Going on.")) for each in made.findings)
    found = result(made := replace(made, findings=tuple(said)), name)
    if as_json:
        report.show_json(found)
    else:
        report.show(lines(made, found))
    sys.exit(0 if found["ok"] else 1)
