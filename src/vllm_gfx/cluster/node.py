"""Runs one node of several: starts vLLM or Ray in step with the others, and stops it when any fails."""

import asyncio
import contextlib
import signal
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Mapping
from typing import NoReturn

from vllm_gfx.cluster import probe, ray
from vllm_gfx.cluster.children import guarded
from vllm_gfx.cluster.group import Group, say
from vllm_gfx.cluster.layout import Failure, Layout, identity
from vllm_gfx.cluster.link import interface
from vllm_gfx.launch.plan import Plan


def network(address: str, layout: Layout, uses_ray: bool) -> dict[str, str]:
    """Keeps the engine on the network that the launchers met on; left alone, it would guess."""
    settings = {"VLLM_HOST_IP": address}
    if name := interface(address):
        settings |= {"GLOO_SOCKET_IFNAME": name, "NCCL_SOCKET_IFNAME": f"={name}"}
    return settings | ({"RAY_ADDRESS": layout.master} if uses_ray else {})


async def outlive(process: Process, name: str) -> NoReturn:
    raise Failure(f"{name} exited with status {await process.wait()}; its own log says why")


async def relay(process: Process, is_up: asyncio.Event) -> None:
    assert process.stdout is not None
    async for line in process.stdout:
        sys.stderr.buffer.write(line)
        sys.stderr.flush()
        if ray.IS_UP in line:
            is_up.set()


async def work(
    plan: Plan,
    group: Group,
    env: dict[str, str],
    probe_seconds: float | None,
    stack: contextlib.AsyncExitStack,
) -> None:
    """Ends only by a failure. What it starts is left on `stack`."""
    layout, uses_ray = group.layout, plan.request.uses_ray
    await group.join()
    found = network(group.links[0].address, layout, uses_ray)
    say(" ".join(f"{name}={env.setdefault(name, value)}" for name, value in found.items()))
    async with asyncio.TaskGroup() as tasks:

        async def start(argv: list[str], env: Mapping[str, str], output: int | None = None) -> Process:
            process = await stack.enter_async_context(guarded(argv, env, output))
            tasks.create_task(outlive(process, f"{argv[0]} on node {layout.rank}"))
            return process

        async def start_ray() -> None:
            argv = ray.command(layout, env["VLLM_HOST_IP"], len(plan.choice.gpus))
            process, is_up = await start(argv, env | {"PYTHONUNBUFFERED": "1"}, PIPE), asyncio.Event()
            tasks.create_task(relay(process, is_up))
            await is_up.wait()

        for link in group.links:
            tasks.create_task(group.watch(link))
        if probe_seconds:
            await probe.run(plan, env, probe_seconds, layout)
        for is_my_turn in (layout.rank == 0, layout.rank > 0):
            await group.barrier()
            if uses_ray and is_my_turn:
                await start_ray()
        await group.barrier()
        if layout.rank == 0 or not uses_ray:
            await start(plan.argv, env)


async def run(plan: Plan, layout: Layout, env: Mapping[str, str], probe_seconds: float | None) -> int:
    """Returns the exit status: 0 if this node was told to stop, and otherwise 1."""
    group = Group(layout, identity(plan) | {"--probe": str(bool(probe_seconds))})
    async with contextlib.AsyncExitStack() as stack:
        task = asyncio.create_task(work(plan, group, dict(env), probe_seconds, stack))
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        await asyncio.wait([task])
        if task.cancelled():
            group.leave(f"node {layout.rank} was stopped")
            return 0
        error = task.exception()
        first = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
        if not isinstance(first, Failure):
            task.result()
        group.leave(str(first))
        print(f"error: {first}", file=sys.stderr, flush=True)
    return 1
