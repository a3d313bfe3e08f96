"""This node's place among several."""

from collections.abc import Iterator
from dataclasses import dataclass

import click

from vllm_gfx.findings import Finding
from vllm_gfx.launch import listener
from vllm_gfx.launch.request import MAX_INTEGER, Request

MASTER_PORT = 29501


class Failure(click.ClickException):
    """Ends this node, and through its message the others."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class Stopped(Failure):
    """A worker was told to stop, and waits for the head to finish its requests."""


@dataclass(frozen=True)
class Layout:
    nodes: int
    rank: int
    head: str
    master_port: int
    join_port: int
    join_seconds: float
    drain_seconds: int
    """How long the engine may take over its last requests."""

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
    drain = request.integer("--shutdown-timeout", 0, least=0, most=10**6)
    return Layout(request.nodes, request.node_rank, head, port, join_port or port + 1, join_seconds, drain)


def findings(place: Layout) -> Iterator[Finding]:
    if place.rank == 0:
        yield from listener.availability(place.head, place.master_port, "--master-port")
        yield from listener.availability(place.head, place.join_port, "--join-port")
