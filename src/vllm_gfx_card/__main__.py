"""check-<target>: the first start's check, the kernel tests, the timings and the smoke-serve on this machine's card."""

import json
import os
import platform
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from vllm_gfx import files, redaction, signals
from vllm_gfx_card import markdown, suite, terminal, timing, tool
from vllm_gfx_hardware import targets

FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
GPUS = click.Choice([name for name, each in targets.table().items() if each.is_gpu], case_sensitive=False)
OFFLINE = {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1"}
# Only our own words stand under these keys. A user called "test" must not blank them.
OUR_WORDS = {"test", "outcome", "verdict", "status", "severity", "id", "path", "case", "target", "build"}
OUR_WORDS |= {"part", "switches", "off", "outcomes"}
UNFINISHED = tool.error("unfinished", "The check did not get to its end. This is what it had finished.")

Report = dict[str, Any]


def without_secrets(environment: Mapping[str, str]) -> dict[str, str]:
    """The checks use no network, so they need none of these, and what they never see they cannot print."""
    return {
        name: value
        for name, value in environment.items()
        if not redaction.is_secret(name) and not name.lower().endswith("_proxy")
    }


def examine(target: str, source: Path, model: Path, keep: Callable[[Report], object]) -> Report:
    """`keep` gets the unfinished report whenever it has grown, since a GPU's hang can stop the whole machine."""
    environment = timing.without_switches(without_secrets(os.environ)) | OFFLINE
    choice = tool.choose(target, model, environment)
    manifest = os.environ.get("VLLM_GFX_MANIFEST")
    report: Report = {
        "format": 1,
        "target": target,
        "ok": False,
        "gpu": choice.gpu,
        "env": choice.env,
        "findings": choice.findings,
        "linux": platform.release(),
        "build": json.loads(Path(manifest).read_text()) if manifest else {},
        **dict.fromkeys(["first_start", "suite", "timings", "smoke"]),
    }
    if not choice.gpu:
        return report

    def note(**parts: object) -> None:
        report.update(parts)
        keep(report | {"findings": [UNFINISHED, *choice.findings]})

    def note_tests(tests: suite.Run) -> None:
        if tests.results or tests.status is not None:
            note(suite=asdict(tests))

    def note_timings(timings: list[timing.Timing]) -> None:
        note(timings=[asdict(each) for each in timings])

    terminal.show("Running the first start's check", sys.stderr)
    note(first_start=(quick := tool.first_start(target, choice.applied_to(environment))))
    note_tests(tests := suite.run(target, source, choice.applied_to(environment), keep=note_tests))
    note_timings(timings := timing.run(target, choice.applied_to(environment), keep=note_timings))
    terminal.show("Serving the model", sys.stderr)
    smoke = tool.smoke(target, model, environment)
    is_ok = tests.ok and smoke["ok"] and all(each.verdict != "failed" for each in timings)
    return report | {"ok": is_ok and (quick is None or quick["ok"]), "smoke": smoke}


def shareable(report: Report) -> Report:
    return dict(redaction.data(report, redaction.anonymous, keep=OUR_WORDS))


def save(report: Report, file: Path, *, is_last: bool = False) -> bool:
    """A file that cannot be replaced, such as /dev/stdout, gets only the last report."""
    text = markdown.of_report(shareable(report))
    try:
        if (
            os.access(file.parent, os.W_OK)
            and not file.is_symlink()
            and (file.is_file() or not file.exists())
        ):
            files.replace(file, text)
        elif is_last:
            file.write_text(f"{text}\n", encoding="utf-8")
    except OSError as error:
        terminal.show(f"Cannot write {file}: {error.strerror}", sys.stderr)
        return False
    return True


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
    with signals.interrupting():  # So that what is finished is kept.
        report = examine(target, source, model, lambda unfinished: save(unfinished, file))
    is_saved, report = save(report, file, is_last=True), shareable(report)
    terminal.show(json.dumps(report, indent=2) if as_json else markdown.of_report(report), sys.stdout)
    where = f" The report is in {file}" if is_saved else ""
    terminal.show(f"\ncheck-{target} {'passed' if report['ok'] else 'FAILED'}.{where}", sys.stderr)
    sys.exit(0 if report["ok"] and is_saved else 1)


if __name__ == "__main__":
    main(prog_name="check-TARGET")
