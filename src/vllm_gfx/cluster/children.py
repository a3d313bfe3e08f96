"""Commands that end, with all that they started, when we do."""

import asyncio
import contextlib
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import IO

from vllm_gfx import supervisor
from vllm_gfx.launch.build import program


@contextlib.asynccontextmanager
async def guarded(
    argv: Sequence[str], env: Mapping[str, str], output: IO[bytes] | int | None = None
) -> AsyncIterator[Process]:
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", supervisor.__file__, program(argv[0]) or argv[0], *argv[1:]),
        stdin=PIPE,
        stdout=output,
        stderr=output if output != PIPE else None,
        env=env,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        assert process.stdin is not None
        process.stdin.close()
        await process.wait()


async def drain(process: Process, seconds: float) -> int:
    """Asks a guarded command to stop, and gives it this much longer than usual. Returns its status."""
    if process.stdin and not process.stdin.is_closing():
        process.stdin.write(f"{seconds + supervisor.GRACE_SECONDS}\n".encode())
    return await process.wait()
