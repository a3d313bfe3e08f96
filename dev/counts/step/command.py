"""`scripts/counts step`."""

import json
import shlex
import sys
from contextlib import redirect_stdout
from typing import Any

import click

from dev.counts.step import MODELS, Case, report
from dev.interpreter.timing import cards
from vllm_gfx import markdown, models


@click.command("step", context_settings={"show_default": True})
@click.option("--target", type=click.Choice(list(cards.CARDS), case_sensitive=False), default=Case.target)
@click.option("--model", type=click.Choice(list(MODELS), case_sensitive=False), default=Case.model)
@click.option("--streams", type=click.IntRange(1, 256), default=Case.streams)
@click.option("--drafts", type=click.IntRange(0, 15), default=Case.drafts, help="Tokens that MTP drafts.")
@click.option("--fast", is_flag=True, help="As `vllm-gfx serve --fast`.")
@click.option("--context", type=click.IntRange(1, 130_000), default=Case.context, help="Of each stream.")
@click.option("--prefill", is_flag=True, help="Estimate the reading of that context, and not a decode.")
@click.option("--greedy", is_flag=True, help="With no top-k and no top-p.")
@click.option("--flags", default="", help="For vLLM, such as '--kv-cache-dtype fp8'.")
@click.option("--list", "is_listed", is_flag=True, help="Print each launch too, in order.")
@click.option("--json", "as_json", is_flag=True, help="Print the totals as JSON.")
def command(flags: str, is_listed: bool, as_json: bool, **fields: Any) -> None:
    """Estimate one step of a whole model, by kernel."""
    case = Case(**fields, flags=tuple(shlex.split(flags)))
    if case.drafts and not models.document("shapes")[MODELS[case.model].shape].get("head"):
        raise click.UsageError(f"{case.model} has no MTP head to draft with")
    from dev.counts.step import engine

    with redirect_stdout(sys.stderr):  # vLLM logs to it.
        step = engine.run(case)
    if as_json:
        click.echo(json.dumps(report.as_json(step)))
    else:
        click.echo(
            markdown.joined(*[report.listing(step)] * is_listed, report.by_kernel(step), report.summary(step))
        )
