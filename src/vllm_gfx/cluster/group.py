"""The launchers of all nodes: they meet at the head, compare builds, and then watch each other."""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import NoReturn

import click

from vllm_gfx.cluster.layout import Failure, Layout, differences
from vllm_gfx.cluster.link import Link
from vllm_gfx.launch.findings import listing

FORMAT = 1
RETRY_SECONDS = 0.5


def say(message: str) -> None:
    click.echo(f"vllm-gfx: {message}", err=True)


class Group:
    """The head holds a link to each worker, and a worker one to the head."""

    def __init__(self, layout: Layout, identity: Mapping[str, str]) -> None:
        self.layout, self.identity = layout, identity
        self.links: list[Link] = []
        self.steps: asyncio.Queue[None] = asyncio.Queue()

    async def join(self) -> None:
        where = f"{self.layout.head} port {self.layout.join_port}"
        is_head = self.layout.rank == 0
        say(f"waiting for {'the workers' if is_head else 'the head'} at {where}")
        try:
            async with asyncio.timeout(self.layout.join_seconds):
                await (self.gather() if is_head else self.visit())
        except TimeoutError:
            absent = sorted(set(range(1, self.layout.nodes)) - {link.rank for link in self.links})
            problem = (
                f"node {listing(absent)} did not join" if is_head else "the head did not start the group"
            )
            raise Failure(
                f"{problem} at {where} in {self.layout.join_seconds:g} s; every node must run vllm-gfx serve "
                "and reach that port (see --join-timeout)"
            ) from None
        except OSError as error:
            raise Failure(f"cannot listen at {where}: {error.strerror}") from error
        say(f"all {self.layout.nodes} nodes have joined, with the same build")

    async def visit(self) -> None:
        """A head that is not up yet, or goes away before the start, is tried again."""
        while True:
            with contextlib.suppress(OSError), contextlib.ExitStack() as unless_admitted:
                link = Link(*await asyncio.open_connection(self.layout.head, self.layout.join_port))
                unless_admitted.callback(link.close)
                link.send(format=FORMAT, rank=self.layout.rank, identity=self.identity)
                reply = await link.receive()
                if "failure" in reply:
                    raise Failure(reply["failure"])
                if "step" in reply:
                    unless_admitted.pop_all()
                    return self.links.append(link)
            await asyncio.sleep(RETRY_SECONDS)

    async def gather(self) -> None:
        arrivals: asyncio.Queue[tuple[Link, dict[str, object]]] = asyncio.Queue()

        async def greet(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            link = Link(reader, writer)
            with contextlib.suppress(asyncio.CancelledError):  # Python 3.11 would log it.
                match await link.receive():
                    case {"format": version, "rank": int(rank), "identity": dict(identity)}:
                        link.rank = rank
                        return arrivals.put_nowait((link, identity | {"protocol": version}))
            link.close()

        server = await asyncio.start_server(greet, self.layout.head, self.layout.join_port)
        with contextlib.closing(server):
            while len(self.links) < self.layout.nodes - 1:
                self.admit(*await arrivals.get())
        self.tell(step=True)

    def admit(self, link: Link, identity: Mapping[str, object]) -> None:
        self.links = [*(each for each in self.links if not each.reader.at_eof()), link]
        if unlike := differences({**self.identity, "protocol": FORMAT}, identity):
            raise Failure(f"node {link.rank} is refused, since its build or command differs: {unlike}")
        if [each.rank for each in self.links].count(link.rank) > 1:
            raise Failure(f"two nodes have --node-rank {link.rank}")
        say(f"node {link.rank} has joined")

    def tell(self, **message: object) -> None:
        for link in self.links:
            link.send(**message)

    async def watch(self, link: Link) -> NoReturn:
        while "step" in (message := await link.receive()):
            self.steps.put_nowait(None)
        raise Failure(
            message.get("failure", f"node {link.rank} was lost: it was killed, or its network failed")
        )

    async def barrier(self) -> None:
        """Returns once every node has called it. Each link must be watched."""
        if self.layout.rank:
            self.tell(step=True)
        for _ in self.links:
            await self.steps.get()
        if not self.layout.rank:
            self.tell(step=True)

    def leave(self, reason: str) -> None:
        self.tell(failure=reason)
        for link in self.links:
            link.close()
