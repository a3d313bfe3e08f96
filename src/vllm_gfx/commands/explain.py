"""vllm-gfx explain"""

import json
import sys
from typing import BinaryIO

import click

from vllm_gfx.explain.diagnose import Diagnosis, describe, diagnose

NOT_A_LOG = (
    "this is not a log: no line that was read looks like a log's."
    " If it is compressed, unpack it first, as in: zcat LOG | vllm-gfx explain"
)


def all_clear(diagnosis: Diagnosis) -> str:
    if not diagnosis.lines:
        return "The log is empty."
    if not diagnosis.earlier_failure:
        return f"No error found in {diagnosis.lines} line(s)."
    error, last = diagnosis.earlier_failure
    return (
        f"No error found in the latest start. An earlier one failed on line {error}.\n"
        f"To explain that one: head -n {last} LOG | vllm-gfx explain"
    )


@click.command("explain")
@click.argument("log", type=click.File("rb"), default="-")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def command(log: BinaryIO, as_json: bool) -> None:
    """Find the first real error in a log, with its cause and cure.

    LOG is a file; without one, or with -, standard input is read. Only the latest start in it counts.
    The exit status is 1 if there is an error.
    """
    if log.isatty():
        raise click.UsageError("name a log file, or pipe one in: vllm serve ... 2>&1 | vllm-gfx explain")
    try:
        diagnosis = diagnose(log)
    except OSError as error:
        raise click.UsageError(f"cannot read the log: {error.strerror}") from error
    if diagnosis.lines and not diagnosis.is_log:
        raise click.UsageError(NOT_A_LOG)
    if as_json:
        findings = [each.json() for each in diagnosis.findings]
        click.echo(json.dumps({"lines": diagnosis.lines, "findings": findings}, indent=2))
    else:
        click.echo(describe(diagnosis.findings) or all_clear(diagnosis))
    sys.exit(1 if diagnosis.findings else 0)
