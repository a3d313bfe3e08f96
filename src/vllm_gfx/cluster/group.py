"""The launchers of all nodes: they meet at the head, compare builds, and then watch each other."""

import asyncio
import contextlib
import textwrap
from collections.abc import Mapping
from typing import Any, NoReturn

import click

from vllm_gfx import redaction
from vllm_gfx.cluster import identity as identities
from vllm_gfx.cluster.layout import Failure, Layout, Stopped
from vllm_gfx.cluster.link import Link
from vllm_gfx.launch.findings import listing

FORMAT = 2
RETRY_SECONDS = 0.5
GREETING_SECONDS = 10
MOST_SILENT = 64
"""Connections that have not greeted yet. One more ends the oldest, so that they cannot keep a worker out."""


def say(message: str) -> None:
    click.echo(f"vllm-gfx: {message}", err=True)


def quoted(words: object) -> str:
    """What another machine said, fit to print."""
    return textwrap.shorten(redaction.text(str(words)), 2000)


class Group:
    """The head holds a link to each worker, and a worker one to the head."""

    def __init__(self, layout: Layout, identity: Mapping[str, str]) -> None:
        self.layout, self.identity = layout, {**identity, "protocol": str(FORMAT)}
        self.links: list[Link] = []
        self.steps: asyncio.Queue[None] = asyncio.Queue()

    async def join(self) -> None:
        where = f"{quoted(self.layout.head)} port {self.layout.join_port}"
        is_head = self.layout.rank == 0
        say(f"waiting for {'the workers' if is_head else 'the head'} at {where}")
        try:
            async with asyncio.timeout(self.layout.join_seconds):
                await (self.gather() if is_head else self.visit())
        except TimeoutError:
            present = {link.rank for link in self.links if not link.is_gone}
            absent = [rank for rank in range(1, self.layout.nodes) if rank not in present]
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
                    raise Failure(quoted(reply["failure"]))
                if "step" in reply:
                    unless_admitted.pop_all()
                    return self.links.append(link)
            await asyncio.sleep(RETRY_SECONDS)

    async def gather(self) -> None:
        arrivals: asyncio.Queue[tuple[Link, dict[str, Any]]] = asyncio.Queue()
        silent: list[Link] = []

        async def greet(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            silent.append(link := Link(reader, writer))
            for oldest in silent[:-MOST_SILENT]:
                oldest.close()
            greeting = {}
            with contextlib.suppress(asyncio.CancelledError, TimeoutError):  # Python 3.11 would log either.
                greeting = await asyncio.wait_for(link.receive(), GREETING_SECONDS)
            silent.remove(link)
            match greeting:
                case {"format": _, "rank": int(rank), "identity": dict(identity)} if server.is_serving():
                    link.rank = rank
                    return arrivals.put_nowait((link, identity))
            link.close()

        server = await asyncio.start_server(
            greet, self.layout.head, self.layout.join_port, start_serving=False
        )
        with contextlib.closing(server):
            await server.start_serving()
            while len(self.links) < self.layout.nodes - 1:
                self.admit(*await arrivals.get())
        for link in (*silent, *(arrivals.get_nowait()[0] for _ in range(arrivals.qsize()))):
            link.close()
        self.tell(step=True)

    def admit(self, link: Link, identity: Mapping[str, object]) -> None:
        """Anyone may have connected, so a refusal ends only that peer, and tells it nothing of ours."""
        refusal = f"node {link.rank} is refused, since"
        if unlike := identities.unlike(self.identity, identity):
            theirs = listing(key for key in unlike if key in identity) or "what only the head has"
            link.turn_away(f"{refusal} it differs from the head in {theirs}; the head's log has the values")
            differences = identities.differences(self.identity, identity)
            return say(quoted(f"{link.peer}: {refusal} its build or command differs: {differences}"))
        if not 0 < link.rank < self.layout.nodes:
            link.turn_away(reason := f"{refusal} no worker has that --node-rank")
            return say(quoted(f"{link.peer}: {reason}"))
        # A machine that was reset sends nothing, so its old link may still look alive. The newer one wins.
        for old in self.links:
            if old.rank == link.rank and not old.is_gone:
                old.turn_away(
                    f"two nodes have --node-rank {link.rank}, and the later one has taken its place"
                )
                say(f"{link.peer} takes the place of {old.peer} as node {link.rank}")
            elif old.is_gone:
                old.close()
        self.links = [*(each for each in self.links if not each.is_gone), link]
        say(f"node {link.rank} has joined")

    def tell(self, **message: object) -> None:
        for link in self.links:
            link.send(**message)

    async def watch(self, link: Link) -> NoReturn:
        while "step" in (message := await link.receive()):
            self.steps.put_nowait(None)
        if "stop" in message:
            raise Stopped(f"node {link.rank} was stopped")
        lost = f"node {link.rank} was lost: it was killed, or its network failed"
        raise Failure("\n    ".join(map(quoted, str(message.get("failure", lost)).splitlines())))

    async def barrier(self) -> None:
        """Returns once every node has called it. Each link must be watched."""
        if self.layout.rank:
            self.tell(step=True)
        for _ in self.links:
            await self.steps.get()
        if not self.layout.rank:
            self.tell(step=True)

    def leave(self, reason: str) -> None:
        for link in self.links:
            link.turn_away(reason)
