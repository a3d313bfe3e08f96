"""Runs one node of several: starts vLLM or Ray in step with the others, and stops it when any fails."""

import asyncio
import contextlib
import signal
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Mapping
from typing import NoReturn

from vllm_gfx.cluster import identity, network, probe, ray
from vllm_gfx.cluster.children import drain, guarded
from vllm_gfx.cluster.group import Group, say
from vllm_gfx.cluster.layout import Failure, Layout, Stopped
from vllm_gfx.launch.plan import Plan
from vllm_gfx.supervisor import GRACE_SECONDS

TERMINATED = 128 + signal.SIGTERM


async def outlive(process: Process, name: str, is_engine: bool) -> NoReturn:
    status = await process.wait()
    message = f"{name} exited with status {status}; its own log says why"
    raise Failure(message, max(status, 1) if is_engine else 1)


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
    engines: list[Process],
) -> None:
    """Ends only by a failure. What it starts is left on `stack`, and vLLM in `engines` too."""
    layout, uses_ray = group.layout, plan.request.uses_ray
    await group.join()
    found = {each.name: each.value for each in network.settings(group.links[0].address)}
    found |= {"RAY_ADDRESS": layout.master} if uses_ray else {}
    say(" ".join(f"{name}={env.setdefault(name, value)}" for name, value in found.items()))
    async with asyncio.TaskGroup() as tasks:

        async def start(argv: list[str], env: Mapping[str, str], output: int | None = None) -> Process:
            process = await stack.enter_async_context(guarded(argv, env, output))
            tasks.create_task(outlive(process, f"{argv[0]} on node {layout.rank}", argv == plan.argv))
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
            engines.append(await start(plan.argv, env))


def failure_of(task: "asyncio.Task[None]") -> Failure:
    error = task.exception()
    first = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
    if not isinstance(first, Failure):
        raise RuntimeError("the launcher of this node failed") from error
    return first


async def run(plan: Plan, layout: Layout, env: Mapping[str, str], probe_seconds: float | None) -> int:
    """Returns the status of this node's engine, or 1 where another node ended the group."""
    group = Group(layout, identity.of(plan, layout, env) | {"--probe": str(bool(probe_seconds))})
    engines: list[Process] = []
    told = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, told.set)
    async with contextlib.AsyncExitStack() as stack:
        task = asyncio.create_task(work(plan, group, dict(env), probe_seconds, stack, engines))
        stop = asyncio.create_task(told.wait())
        await asyncio.wait([task, stop], return_when=asyncio.FIRST_COMPLETED)
        failure = failure_of(task) if task.done() else Stopped(f"node {layout.rank} was stopped")
        if not task.done() and layout.rank and group.links:
            group.tell(stop=True)
            if plan.request.is_worker:  # The head needs it for its last requests.
                await asyncio.wait([task], timeout=layout.drain_seconds + 2 * GRACE_SECONDS)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        status = 0
        if engines and isinstance(failure, Stopped):
            status = await drain(engines[0], layout.drain_seconds)
        group.leave(failure.message)
        if told.is_set():
            return 0 if status == TERMINATED else status
        print(f"error: {failure.message}", file=sys.stderr, flush=True)
        return failure.status
