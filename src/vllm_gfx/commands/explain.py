"""vllm-gfx explain"""

import json
import sys
from dataclasses import asdict
from typing import BinaryIO

import click

from vllm_gfx.explain.diagnose import describe, diagnose
from vllm_gfx.explain.lines import Compressed


@click.command("explain")
@click.argument("log", type=click.File("rb"), default="-")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def command(log: BinaryIO, as_json: bool) -> None:
    """Find the first real error in a log, with its cause and cure.

    LOG is a file; without one, or with -, standard input is read. The exit status is 1 if there is an error.
    """
    if log.isatty():
        raise click.UsageError("name a log file, or pipe one in: vllm serve ... 2>&1 | vllm-gfx explain")
    try:
        diagnosis = diagnose(log)
    except Compressed:
        raise click.UsageError("the log is compressed; try: zcat LOG | vllm-gfx explain") from None
    except OSError as error:
        raise click.UsageError(f"cannot read the log: {error.strerror}") from error
    if as_json:
        click.echo(json.dumps(asdict(diagnosis), indent=2))
    elif diagnosis.findings:
        click.echo(describe(diagnosis.findings))
    else:
        click.echo(
            f"No error found in {diagnosis.lines} line(s)." if diagnosis.lines else "The log is empty."
        )
    sys.exit(1 if diagnosis.findings else 0)
