import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click

from vllm_gfx import recipes, redaction, signals
from vllm_gfx.card import planning
from vllm_gfx.card.tuner import Stopped, Tuner
from vllm_gfx.findings import Finding
from vllm_gfx.launch import build, gguf, host, model, offline, options, overrides, report, repository, request
from vllm_gfx.launch.findings import has_error, worst_first
from vllm_gfx.launch.plan import plan

INTERRUPTED = 130
NO_CARD = Finding(
    "no-card",
    "error",
    "There is no GPU here with an engine that has our kernels, so there is nothing to tune.",
    "vllm-gfx doctor",
)


def progress(text: str) -> None:
    click.echo(report.row("tune", redaction.printable(text)), err=True)


def lines(tuner: Tuner) -> Iterator[str]:
    if gains := tuner.gains():
        yield f"{'step':<24}{'defaults':>12}{'tuned':>12}{'gain':>8}"
    for name, each in gains.items():
        yield f"{name:<24}{each['before_ms']:>9.2f} ms{each['after_ms']:>9.2f} ms{each['gain'] - 1:>+8.1%}"
    changed = f"{len(tuner.changes)} choices changed" if tuner.changes else "nothing changed"
    yield f"{tuner.candidates} candidates were tried for {len(tuner.done)} settings, and {changed}."
    if tuner.is_cut_short:
        yield "It did not get to every candidate. A run with more --minutes gets further."
    if tuner.file.exists():
        yield f"`serve` uses {tuner.file}. Please post that file in an issue, so that others with this card get it."


@signals.interrupting()
def attempt(tuner: Tuner) -> int:
    """The exit status. Each choice is stored as it is made, so an interruption loses none."""
    try:
        tuner.run()
    except KeyboardInterrupt:
        tuner.is_cut_short = True
        return INTERRUPTED
    except Stopped as reason:
        fix = "# stop whatever else uses the GPU, and see whether `vllm-gfx serve` starts this model"
        tuner.notes.append(Finding("tune-stopped", "error", f"The engine stopped. {reason}", fix))
    except OSError as error:
        tuner.notes.append(
            Finding("tuning-not-kept", "error", f"{tuner.file} cannot be written: {error.strerror}.")
        )
    return int(has_error(tuner.notes))


@click.command("tune", cls=options.TakesVllmFlags, context_settings=options.PASS_ON)
@click.option(
    "--minutes",
    type=options.Number(0.1, 10**4),
    default=10,
    show_default=True,
    help="How long the timing may take.",
)
@click.option("--skip-model-check", is_flag=True, help="Do not run the trial first.")
@click.option(overrides.INSIST, "insist", is_flag=True, help="Keep an HSA override that would be refused.")
@options.as_json
@options.target_list
@options.sysroot
@click.argument(
    "words",
    metavar="[MODEL] [VLLM FLAGS]...",
    nargs=-1,
    type=click.UNPROCESSED,
    shell_complete=options.a_file,
)
def command(
    minutes: float,
    skip_model_check: bool,
    insist: bool,
    as_json: bool,
    names: tuple[str, ...] | None,
    sysroot: Path,
    words: tuple[str, ...],
) -> None:
    """Time the kernels' settings on this card for a model, and store the fastest for `serve`.

    Give it the model and the flags that you serve with. It downloads no weights. Leave the GPU otherwise idle.
    """
    machine, built = host.read(sysroot), build.read(names, os.environ)
    asked = request.parse(recipes.resolve(words, machine, built, os.environ), os.environ)
    find = repository.finder(asked, os.environ)
    made = plan(machine, built, asked, os.environ, insist, allow_no_key=True)
    made = replace(made, findings=tuple(each for each in made.findings if each.severity == "error"))
    if cards := planning.cards(made, machine, sysroot, find, os.environ, report.checking):
        cards.checks = cards.checks[:1]
        made = cards.planned(checks=True, tunes=False)
    elif not made.findings:
        made = made.noting(NO_CARD)
    tuner, status = None, 1
    if cards and not has_error(made.findings):
        if skip_model_check:
            made = model.unjudged(gguf.unpacked(made, find, os.environ), machine)
        else:
            made = model.judged(made, machine, find, os.environ, report.progress)
    if cards and not has_error(made.findings):
        tuner = Tuner(cards, offline.from_cache(made, find), 60 * minutes, progress)
        status = attempt(tuner)
    about_the_card = (
        each for each in made.findings if each.severity == "error" or each.id.startswith("card-")
    )
    findings = worst_first([*about_the_card, *(tuner.notes if tuner else ())])
    if as_json:
        report.show_json(
            {
                "ok": status == 0,
                "steps": tuner.gains() if tuner else {},
                "changes": tuner.changes if tuner else [],
                "candidates": tuner.candidates if tuner else 0,
                "is_finished": bool(tuner and status == 0 and not tuner.is_cut_short),
                "file": str(tuner.file) if tuner and tuner.file.exists() else None,
                "findings": [finding.json() for finding in findings],
            }
        )
    else:
        report.show([*(lines(tuner) if tuner else ()), *report.finding_lines(findings)])
    sys.exit(status)
