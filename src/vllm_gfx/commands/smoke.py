"""vllm-gfx smoke"""

import asyncio
import json
import sys
import tempfile
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

import click

from vllm_gfx.explain.diagnose import describe
from vllm_gfx.launch import options
from vllm_gfx.smoke import typed
from vllm_gfx.smoke.interrupt import interruptible
from vllm_gfx.smoke.run import Result, Run
from vllm_gfx.smoke.typed import SECONDS

ADDRESS_FLAGS = ("--host", "--port", "--uds")
COLOURS = {"passed": "green", "failed": "red", "skipped": "yellow"}


def open_log(path: Path | None) -> BinaryIO:
    try:
        if path:
            return path.open("w+b")
        return cast(
            BinaryIO, tempfile.NamedTemporaryFile(prefix="vllm-gfx-smoke-", suffix=".log", delete=False)
        )
    except OSError as error:
        raise click.BadParameter(f"cannot write the server's log: {error}", param_hint="--log") from error


def announce(result: Result) -> None:
    status = click.style(f"{result.status:8}", fg=COLOURS[result.status])
    click.echo(f"{status} {result.name:14} {result.detail}")


def conclude(run: Run, log: Path | None, as_json: bool) -> None:
    if as_json:
        report = {
            "ok": run.ok,
            "model": run.model,
            "checks": [asdict(result) for result in run.results],
            "findings": [finding.json() for finding in run.findings],
            "log": log and str(log),
            "log_tail": run.log_tail,
        }
        click.echo(json.dumps(report, indent=2))
        return
    if run.log_tail:
        click.echo("\n  ".join(["\nThe server's log ends:", *run.log_tail]))
    if run.findings:
        click.echo(f"\n{describe(run.findings)}")
    click.echo(
        f"\nSmoke test {'passed' if run.ok else 'FAILED'}." + (f" The server's log: {log}" if log else "")
    )


# With -h as an option, Click would find it inside vLLM's -cc.cudagraph_mode=NONE.
@click.command(
    "smoke",
    cls=options.TakesVllmFlags,
    context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]},
)
@click.argument(
    "arguments",
    metavar="[MODEL] [VLLM FLAGS]...",
    nargs=-1,
    type=click.UNPROCESSED,
    shell_complete=options.a_file,
)
@click.option("--url", help="Check the server at this address, and start none.")
@click.option("--api-key", envvar="VLLM_API_KEY", show_envvar=True, help="The key of the server at --url.")
@click.option("--startup-timeout", type=SECONDS, default=1800, show_default=True, help="Seconds to start in.")
@click.option(
    "--request-timeout", type=SECONDS, default=300, show_default=True, help="Seconds for one answer."
)
@click.option("--log", type=click.Path(dir_okay=False, path_type=Path), help="Keep the server's log here.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.pass_context
def command(
    context: click.Context,
    arguments: tuple[str, ...],
    url: str | None,
    api_key: str | None,
    startup_timeout: float,
    request_timeout: float,
    log: Path | None,
    as_json: bool,
) -> None:
    """Check that a server's answers are right.

    Starts `vllm-gfx serve` on a free loopback port with MODEL and all other flags, such as --targets, and
    stops it afterwards. With --url, MODEL chooses among the models of that server.
    """
    if "-h" in arguments:
        click.echo(context.get_help())
        return
    flags = [word.partition("=")[0] for word in arguments if word.startswith("-")]
    say, key = partial(click.echo, err=True), typed.api_key(api_key)
    run = Run((lambda _: None) if as_json else announce, say, startup_timeout, request_timeout, key)
    if url is not None:
        if flags or log or len(arguments) > 1:
            raise click.UsageError(
                "--url starts no server, so it takes one MODEL at most, and no flags for one"
            )
        received = asyncio.run(interruptible(run.against(typed.base_url(url), next(iter(arguments), None))))
    else:
        if refused := [flag for flag in flags if flag in ADDRESS_FLAGS]:
            raise click.UsageError(
                f"smoke chooses the address: drop {refused[0]}, or check a server with --url"
            )
        with open_log(log) as file:
            say(f"Starting a server, which logs to {file.name}")
            received = asyncio.run(interruptible(run.with_own_server(arguments, file)))
        if run.ok and not log and not received:
            Path(file.name).unlink(missing_ok=True)
        else:
            log = Path(file.name)
    if received:
        sys.exit(128 + received)
    conclude(run, log, as_json)
    sys.exit(0 if run.ok else 2 if run.wrong_call else 1)
