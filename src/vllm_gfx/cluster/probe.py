"""An all-reduce with a time limit, so that a hang is found before the weights load and comes with advice."""

import asyncio
import contextlib
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from vllm_gfx import redaction
from vllm_gfx.cluster.children import guarded
from vllm_gfx.cluster.group import say
from vllm_gfx.cluster.layout import Failure, Layout
from vllm_gfx.launch.build import program
from vllm_gfx.launch.plan import Plan
from vllm_gfx_hardware.runtime import HIP

LAST_LINES = 8


def engine_python(engine: str) -> str:
    return shutil.which("python", path=Path(program(engine) or engine).resolve().parent) or sys.executable


def advice(plan: Plan, env: Mapping[str, str], output: str) -> Iterator[str]:
    """The likeliest cure first, and none that is already in use."""
    runs_as, is_ipc = plan.choice.runs_as or "", "hipIpcGetMemHandle" in output
    if runs_as.startswith("gfx12") and env.get("NCCL_PROTO", "").lower() != "simple" and not is_ipc:
        yield "export NCCL_PROTO=Simple  # RCCL's LL protocol hangs on gfx12"
    if len(plan.choice.gpus) > 1 and env.get("NCCL_P2P_DISABLE") != "1":
        certainty = "fails" if is_ipc else "may fail"
        yield f"export NCCL_P2P_DISABLE=1  # with --disable-custom-all-reduce: peer-to-peer {certainty} here"
    if plan.request.nodes > 1:
        yield "# the nodes must reach each other on every port, through GLOO_ and NCCL_SOCKET_IFNAME"
    yield "export NCCL_DEBUG=INFO  # shows how far it gets; on a slow machine, raise --probe-timeout"


async def run(plan: Plan, env: Mapping[str, str], seconds: float, layout: Layout | None = None) -> None:
    local = len(plan.choice.gpus) or plan.request.local_size or 0
    first, world = (layout.rank * local, layout.nodes * local) if layout else (0, local)
    if world < 2:
        return say("the probe is skipped: there is only one rank")
    on_gpus = bool(plan.choice.gpus)
    places = plan.request.device_ids if len(plan.env.get(HIP, "").split(",")) > local else range(local)
    devices = [f"cuda:{place}" if on_gpus else "cpu" for place in places[:local]]
    script = [engine_python(plan.engine), "-P", str(Path(__file__).with_name("allreduce.py"))]
    say(f"probing an all-reduce over {world} ranks, for at most {seconds:g} s")
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "ab") as log:
        address = f"tcp://{layout.master}" if layout else f"file://{folder}/store"
        common = [*script, "nccl" if on_gpus else "gloo", address, str(world)]
        async with contextlib.AsyncExitStack() as stack:
            ranks = [
                await stack.enter_async_context(guarded([*common, str(first + place), device], env, log))
                for place, device in enumerate(devices)
            ]
            try:
                for done in asyncio.as_completed([rank.wait() for rank in ranks], timeout=seconds):
                    if status := await done:
                        problem = f"failed with status {status}"
                        break
                else:
                    return say("the probe passed")
            except TimeoutError:
                problem = f"did not finish in {seconds:g} s"
        output = redaction.text(Path(log.name).read_text(errors="replace"))
    lines = [*(f"| {line}" for line in output.splitlines()[-LAST_LINES:]), *advice(plan, env, output)]
    where = f" on node {layout.rank}" if layout else ""
    raise Failure("\n    ".join([f"the all-reduce probe{where} {problem}", *lines]))
