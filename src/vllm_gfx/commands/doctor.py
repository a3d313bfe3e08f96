import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import click

from vllm_gfx import redaction
from vllm_gfx.card import health
from vllm_gfx.findings import Finding
from vllm_gfx.launch import build, choice, collectives, defaults, diagnosis, host, options, report, slowdowns
from vllm_gfx.launch.findings import gib, has_error, worst_first
from vllm_gfx_hardware import targets

RELEVANT = re.compile(
    r"(HSA|HIP|ROCR|NCCL|RCCL|VLLM_ROCM|TORCH_BLAS)_.*|CUDA_VISIBLE_DEVICES|GPU_MAX_HW_QUEUES"
    r"|PYTORCH_(ROCM_ARCH|.*ALLOC_CONF)"
)
NOT_CHECKED = Finding(
    "card-not-checked",
    "warning",
    "No card was checked, since there is no GPU here with an engine that has our kernels.",
    "# run this in `nix develop .#TARGET`; `vllm-gfx targets` lists the targets",
)


def variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Those that bear on the GPUs. Paths are left out, since they can name the user."""
    names = sorted(name for name in environ if RELEVANT.fullmatch(name) and "/" not in environ[name])
    return dict(redaction.data({name: environ[name] for name in names}))


def examine(machine: host.Host, built: build.Build, chosen: choice.Choice) -> Iterator[Finding]:
    if not built.gpu_targets:
        yield from choice.not_built(machine, machine.gpus, built, "info")
        return
    yield from chosen.findings
    yield from diagnosis.strix_halo(machine, machine.gpus)
    yield from slowdowns.kernel_findings(machine)
    if chosen.runs_as:
        yield from slowdowns.notes(chosen.runs_as, built, os.environ)
        yield from defaults.gpu_findings(chosen.runs_as, built, os.environ)
        alike = [gpu for gpu in chosen.visible if gpu.target == chosen.gpus[0].target]
        yield from collectives.findings(alike, chosen.runs_as, os.environ, "warning" if alike[1:] else "info")


def lines(
    machine: host.Host,
    built: build.Build,
    chosen: choice.Choice,
    cards: Sequence[health.Health],
    findings: Sequence[Finding],
) -> Iterator[str]:
    memory = gib(machine.memory_bytes) if machine.memory_bytes else "unknown"
    yield report.row("host", f"kernel {machine.kernel or 'unknown'}, memory {memory}")
    yield report.row("build", ", ".join(built.targets), f"from {built.source}")
    if built.versions:
        yield report.row("", ", ".join(f"{name} {version}" for name, version in built.versions.items()))
    if built.manifest:
        yield report.row("", f"profile {built.manifest.get('profile')}, {len(built.patches)} patches")
    for gpu in machine.gpus:
        products = "/".join(targets.chip(gpu.target).products[:3])
        hidden = "" if gpu in chosen.visible else ", hidden by a mask"
        yield report.row(f"gpu {gpu.index}", f"{report.describe([gpu])}, node {gpu.node}{hidden}", products)
        yield from (line for card in cards if card.gpu == gpu.index for line in card.lines())
    for name, value in variables(os.environ).items():
        yield report.row("env", f"{name}={shlex.quote(value)}")
    yield ""
    yield from report.finding_lines(findings)
    if all(finding.severity == "info" for finding in findings):
        yield "Nothing is wrong."


@click.command("doctor")
@click.option("--check-card", is_flag=True, help="Run the first start's check of each GPU anew.")
@options.as_json
@options.target_list
@options.sysroot
def command(check_card: bool, as_json: bool, names: tuple[str, ...] | None, sysroot: Path) -> None:
    """Show the GPUs, the build, and what would stop a start.

    Each finding comes with its fix. The output holds no token or key, so it can go into a bug report.
    """
    machine, built = host.read(sysroot), build.read(names, os.environ)
    chosen = choice.choose(machine, built, choice.Demand(count=1), os.environ)
    cards = health.of(
        chosen.visible, machine, built, sysroot, os.environ, report.checking if check_card else None
    )
    noted = [finding for card in cards for finding in card.findings()]
    noted += [NOT_CHECKED] * (check_card and not cards)
    findings = worst_first([*examine(machine, built, chosen), *diagnosis.processor(sysroot), *noted])
    if as_json:
        report.show_json(
            {
                "gpus": [report.gpu_json(gpu) | {"visible": gpu in chosen.visible} for gpu in machine.gpus],
                "findings": [finding.json() for finding in findings],
                "cards": [card.json() for card in cards],
                "kernel": machine.kernel or None,
                "environment": variables(os.environ),
                **report.build_json(built),
            }
        )
    else:
        report.show(lines(machine, built, chosen, cards, findings))
    sys.exit(1 if has_error(findings) else 0)
