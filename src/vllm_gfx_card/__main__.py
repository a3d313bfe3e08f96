"""check-<target>: the kernel tests, the timings and the smoke-serve on this machine's card."""

import json
import os
import platform
import shutil
import signal
import sys
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from vllm_gfx import redaction
from vllm_gfx_card import markdown, suite, timing, tool
from vllm_gfx_hardware import targets

FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
GPUS = click.Choice([name for name, each in targets.table().items() if each.is_gpu], case_sensitive=False)
OFFLINE = {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1"}
# Only our own words stand under these keys. A user called "test" must not blank them.
OUR_WORDS = {"test", "outcome", "verdict", "status", "severity", "id", "path", "case", "target", "build"}


def without_secrets(environment: Mapping[str, str]) -> dict[str, str]:
    """The checks use no network, so they need none of these, and what they never see they cannot print."""
    return {
        name: value
        for name, value in environment.items()
        if not redaction.is_secret(name) and not name.lower().endswith("_proxy")
    }


def examine(target: str, source: Path, model: Path) -> dict[str, Any]:
    environment = timing.without_switches(without_secrets(os.environ)) | OFFLINE
    choice = tool.choose(target, model, environment)
    manifest = os.environ.get("VLLM_GFX_MANIFEST")
    report = {
        "format": 1,
        "target": target,
        "ok": False,
        "gpu": choice.gpu,
        "env": choice.env,
        "findings": choice.findings,
        "linux": platform.release(),
        "build": json.loads(Path(manifest).read_text()) if manifest else {},
    }
    if not choice.gpu:
        return report | dict.fromkeys(["suite", "timings", "smoke"])
    tests = suite.run(target, source, choice.applied_to(environment))
    timings = timing.run(target, choice.applied_to(environment))
    click.echo("Serving the model", err=True)
    smoke = tool.smoke(target, model, environment)
    return report | {
        "ok": tests.ok and smoke["ok"] and all(each.verdict != "failed" for each in timings),
        "suite": asdict(tests),
        "timings": [asdict(each) for each in timings],
        "smoke": smoke,
    }


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--target", type=GPUS, required=True, help="The card to check.")
@click.option("--source", type=FOLDER, required=True, help="The patched vLLM source, for its tests.")
@click.option("--model", type=FOLDER, required=True, help="The model to serve.")
@click.option(
    "--report",
    "file",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Where the report goes, as Markdown.  [default: check-TARGET.md]",
)
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def main(target: str, source: Path, model: Path, file: Path | None, as_json: bool) -> None:
    """Run the kernel tests, the timings and the smoke-serve on the card, and write a report to share."""
    file = file or Path(f"check-{target}.md")
    if not (source / "tests/kernels").is_dir():
        raise click.BadParameter(f"{source} has no tests/kernels", param_hint="--source")
    if not os.access(file if file.exists() else file.parent, os.W_OK) or not file.parent.is_dir():
        raise click.BadParameter(f"cannot write {file}", param_hint="--report")
    if not shutil.which("vllm-gfx"):
        raise click.UsageError("vllm-gfx is not on PATH")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that what we started is stopped too.
    report = redaction.data(examine(target, source, model), redaction.anonymous, keep=OUR_WORDS)
    text = markdown.of_report(report)
    click.echo(json.dumps(report, indent=2) if as_json else text)
    file.write_text(f"{text}\n", encoding="utf-8")
    click.echo(
        f"\ncheck-{target} {'passed' if report['ok'] else 'FAILED'}. The report is in {file}", err=True
    )
    sys.exit(0 if report["ok"] else 1)


if __name__ == "__main__":
    main(prog_name="check-TARGET")
