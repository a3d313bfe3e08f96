"""This node's place among several, and what all of them must have in common."""

import contextlib
import json
import socket
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import click

from vllm_gfx import addresses, redaction
from vllm_gfx.launch import listener
from vllm_gfx.launch.findings import Finding
from vllm_gfx.launch.plan import Plan
from vllm_gfx.launch.request import ENGINE_SIZES, MAX_INTEGER, Request

MASTER_PORT = 29501
SHARED_SIZES = ("--nnodes", *ENGINE_SIZES, "--data-parallel-size")
SHARED_FLAGS = (
    "--dtype",
    "--quantization",
    "--revision",
    "--kv-cache-dtype",
    "--max-model-len",
    "--block-size",
)


class Failure(click.ClickException):
    """Ends this node, and through its message the others."""


@dataclass(frozen=True)
class Layout:
    nodes: int
    rank: int
    head: str
    master_port: int
    join_port: int
    join_seconds: float

    @property
    def master(self) -> str:
        return f"[{self.head}]:{self.master_port}" if ":" in self.head else f"{self.head}:{self.master_port}"


def layout(request: Request, join_port: int | None, join_seconds: float) -> Layout:
    if not (head := request.text("--master-addr")):
        raise click.UsageError(
            "--nnodes needs --master-addr, the address at which every node reaches the head"
        )
    port = request.integer("--master-port", MASTER_PORT, most=MAX_INTEGER - 1)
    if join_port == port:
        raise click.UsageError("--join-port must differ from --master-port")
    return Layout(request.nodes, request.node_rank, head, port, join_port or port + 1, join_seconds)


def findings(place: Layout) -> Iterator[Finding]:
    if place.rank == 0:
        yield from listener.availability(place.head, place.master_port, "--master-port")
        yield from listener.availability(place.head, place.join_port, "--join-port")
    if addresses.is_loopback(place.head):
        return
    message = "Traffic between nodes is neither authenticated nor encrypted: use a network that you trust."
    yield Finding("nodes-unauthenticated", "info", message)
    with contextlib.suppress(OSError, ValueError):
        if addresses.is_loopback(address := socket.gethostbyname(place.head)):
            message = f"{place.head} means {address} here, which no other machine can reach."
            yield Finding(
                "head-is-loopback", "warning", message, "# give --master-addr the head's IP address"
            )


def installed_files() -> str:
    """Stands in for a manifest: a digest of the hashes that pip recorded for vLLM's files."""
    import hashlib  # Slow to import, and one machine does not need it.

    records = (record for entry in sys.path for record in Path(entry).glob("vllm-*.dist-info/RECORD"))
    lines = record.read_text().splitlines() if (record := next(records, None)) else []
    hashed = sorted(line for line in lines if line.startswith("vllm/") and ".pyc," not in line)
    return hashlib.sha256("\n".join(hashed).encode()).hexdigest()[:12]


def identity(plan: Plan) -> dict[str, str]:
    build, request = plan.build, plan.request
    manifest = build.manifest or {"files": installed_files()}
    return {
        "targets": ",".join(build.targets),
        **build.versions,
        **{key: str(manifest[key]) for key in ("profile", "triton_from", "files") if key in manifest},
        **{f"patch {name}": sha256 for name, sha256 in build.patches.items()},
        "architecture": plan.choice.runs_as or "cpu",
        "model": redaction.text(request.model),
        "executor": "ray" if request.uses_ray else "mp",
        **{name: str(request.integer(name, 1)) for name in SHARED_SIZES},
        **{name: value for name in SHARED_FLAGS if (value := request.text(name))},
    }


def differences(head: Mapping[str, object], worker: Mapping[str, object]) -> str:
    return "; ".join(
        f"{key} is {json.dumps(worker.get(key))} there and {json.dumps(head.get(key))} on the head"
        for key in {**head, **worker}
        if head.get(key) != worker.get(key)
    )
