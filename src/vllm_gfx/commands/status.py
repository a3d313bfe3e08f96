"""vllm-gfx status"""

import asyncio
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import click
import httpx

from vllm_gfx.launch import options, report
from vllm_gfx.launch.findings import gib
from vllm_gfx.smoke import activity, typed
from vllm_gfx.smoke.client import Client
from vllm_gfx.smoke.transport import Failure, is_local
from vllm_gfx_hardware import sensors


def server_lines(client: Client, now: activity.Activity) -> Iterator[str]:
    for model in now.models:
        context = f", with a context of {model.context:,} tokens" if model.context else ""
        yield report.row("model", client.shown(model.name) + context)
    if now.running is None:
        yield report.row("speed", "unknown", "the server publishes no metrics of vLLM")
        return
    yield report.row("work", f"{now.running} requests running, {now.waiting} waiting")
    written, read = now.output_tokens_per_second or 0, now.prompt_tokens_per_second or 0
    yield report.row("speed", f"{written:.1f} tokens/s of output, {read:.0f} tokens/s of prompts")
    hits = f", {now.prefix_hit_rate:.0%} of prompt tokens found in it" if now.prefix_hit_rate else ""
    yield report.row("cache", f"{now.cache_usage or 0:.0%} in use{hits}")


def gpu_line(gpu: sensors.Reading) -> str:
    parts = [gpu.target]
    if gpu.used_bytes is not None and gpu.memory_bytes:
        parts.append(f"{gib(gpu.used_bytes)} of {gib(gpu.memory_bytes)}")
    if gpu.busy_percent is not None:
        parts.append(f"{gpu.busy_percent}% busy")
    if gpu.celsius is not None:
        parts.append(f"{gpu.celsius:.0f} C")
    return report.row(f"gpu {gpu.index}", ", ".join(parts))


@click.command("status")
@click.option("--url", default="http://127.0.0.1:8000", show_default=True, help="The server.")
@options.as_json
@options.sysroot
def command(url: str, as_json: bool, sysroot: Path) -> None:
    """Show what a running server and the GPUs are doing. Its key, if it has one, is in $VLLM_API_KEY."""
    client = Client(typed.base_url(url), typed.api_key(os.environ.get("VLLM_API_KEY")), timeout=30)
    now, problem = activity.Activity(), None
    try:
        now = asyncio.run(activity.measure(client))
    except Failure as failure:
        problem = client.shown(f"{client.url}: {failure}")
    gpus = sensors.read(sysroot) if is_local(httpx.URL(client.url).host) else []
    if as_json:
        report.show_json(asdict(now) | {"gpus": list(map(asdict, gpus)), "error": problem})
    else:
        if lines := [*(() if problem else server_lines(client, now)), *map(gpu_line, gpus)]:
            report.show(lines)
        if problem:
            click.echo(f"Error: {problem}", err=True)
    sys.exit(1 if problem else 0)
