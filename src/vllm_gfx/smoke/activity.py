"""What a server is doing, from its list of models and two readings of its Prometheus metrics."""

import asyncio
import json
import math
import re
import time
from collections import defaultdict
from dataclasses import dataclass

from vllm_gfx.smoke.client import Client, string
from vllm_gfx.smoke.transport import Body, Refused

SAMPLE_SECONDS = 1.0
SAMPLE = re.compile(r"^vllm:(\w+)(?:\{.*\})? (\S+)", re.MULTILINE)


@dataclass(frozen=True)
class Model:
    name: str
    context: int | None
    """In tokens. A LoRA adapter has its base model's."""


@dataclass(frozen=True)
class Activity:
    """The figures are for all of the server's engines together, and None where it publishes none."""

    models: tuple[Model, ...] = ()
    running: int | None = None
    waiting: int | None = None
    output_tokens_per_second: float | None = None
    prompt_tokens_per_second: float | None = None
    cache_usage: float | None = None
    prefix_hit_rate: float | None = None
    """Since the server started."""


def models(body: Body) -> tuple[Model, ...]:
    listed = {string(each["id"]): each for each in json.loads(body.content)["data"]}
    lengths = {
        name: listed.get(each.get("parent"), each).get("max_model_len") for name, each in listed.items()
    }
    return tuple(Model(name, int(length) if length else None) for name, length in lengths.items())


def metrics(body: Body) -> dict[str, list[float]]:
    """Each metric has a value for each engine."""
    values = defaultdict(list)
    for name, value in SAMPLE.findall(body.content.decode(errors="replace")):
        if math.isfinite(number := float(value)):
            values[name].append(number)
    return values


async def measure(client: Client) -> Activity:
    served = await client.call("/v1/models", models)
    try:
        before, began = await client.call("/metrics", metrics), time.monotonic()
    except Refused:
        return Activity(served)
    if not before["num_requests_running"]:
        return Activity(served)
    await asyncio.sleep(SAMPLE_SECONDS)
    after, seconds = await client.call("/metrics", metrics), time.monotonic() - began

    def rate(name: str) -> float:
        return max(sum(after[name]) - sum(before[name]), 0) / seconds

    usage, queries = after["kv_cache_usage_perc"], sum(after["prefix_cache_queries_total"])
    return Activity(
        served,
        running=int(sum(after["num_requests_running"])),
        waiting=int(sum(after["num_requests_waiting"])),
        output_tokens_per_second=rate("generation_tokens_total"),
        prompt_tokens_per_second=rate("prompt_tokens_total"),
        cache_usage=sum(usage) / len(usage) if usage else None,
        prefix_hit_rate=sum(after["prefix_cache_hits_total"]) / queries if queries else None,
    )
