"""The --config files that ship with the tool, and the choice of one for a card."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from vllm_gfx.launch import choice, config, flags, request
from vllm_gfx.launch.build import Build
from vllm_gfx.launch.host import Host
from vllm_gfx_hardware import targets
from vllm_gfx_hardware.kfd import Gpu

DAILY = "daily"
SIZES = (32, 24, 16, 8)
REPORTED_BYTES_PER_GB = 0.93 * 2**30
"""A card reports a little less than the size that it is sold with, and less again with ECC."""
DESKTOP_BYTES = 8 * 2**30


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}


def daily(gpu: Gpu, host: Host) -> Path | None:
    """It goes by the card's size and not by what is free, so that every start serves the same model."""
    memory = gpu.memory_bytes or 0
    if gpu.integrated and host.memory_bytes:
        memory = min(memory, max(gpu.vram_bytes or 0, host.memory_bytes - DESKTOP_BYTES))
    size = next((size for size in SIZES if memory >= size * REPORTED_BYTES_PER_GB), None)
    is_slow = gpu.integrated or targets.facts(gpu.target).matrix == "none"
    return shipped().get(f"{DAILY}-{size}gb{'-moe' if size == SIZES[0] and is_slow else ''}")


def model(recipe: Path) -> str:
    return str(config.load(str(recipe))["model"])


def for_this_card(words: Sequence[str], host: Host, build: Build, environ: Mapping[str, str]) -> Path:
    others = [word for flag in flags.scan(words) if flag.name != "--config" for word in flag.words]
    demand = choice.Demand(1, request.parse(others, environ).device_ids[:1], insist=True)
    gpus = choice.choose(host, build, demand, environ).gpus if build.gpu_targets else ()
    if path := gpus and daily(gpus[0], host):
        return path
    raise click.ClickException(
        f"--config {DAILY} needs a GPU of {SIZES[-1]} GB or more that this build can use, and there is none; "
        "`vllm-gfx doctor` shows the GPUs. Name a model instead."
    )


def resolve(words: Sequence[str], host: Host, build: Build, environ: Mapping[str, str]) -> list[str]:
    """Puts a file in the place of a recipe's name. A user's own file ends in .yaml, so the two never clash."""
    resolved: list[str] = []
    for flag in flags.scan(words):
        name = flag.values[0].strip().lower() if flag.name == "--config" and flag.values else ""
        path = for_this_card(words, host, build, environ) if name == DAILY else shipped().get(name)
        resolved += ["--config", str(path)] if path else flag.words
    return resolved
