"""The process that the launcher starts on a card. Its input is one task, and each line of its output an event.

vllm_gfx.card.worker is the other end. The engine's log goes to standard error.
"""

import json
import os
import pkgutil
import resource
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from vllm_gfx import supervisor
from vllm_gfx_hardware import tuning

HOST_SECONDS, GPU_SECONDS = 180, 20
"""For one case: to compile and launch it, and then for the GPU to finish it."""
LEAST_FREE_BYTES = 2**29
GPU_ERRORS = ("HIP error", "CUDA error", "AcceleratorError", "HSA_STATUS_ERROR", "hipError")

Say = Callable[..., None]


def require_a_gpu(device: str) -> None:
    """What goes wrong before the first part is no kernel's fault."""
    import torch
    import triton

    torch.ones(1, device=device).cpu()
    triton.runtime.driver.active.get_current_target()  # It needs a C compiler, and a cache that can hold programs.
    if (free := torch.cuda.mem_get_info()[0]) < LEAST_FREE_BYTES:
        sys.exit(f"only {free // 2**20} MiB of its memory is free")


def examine(part: str, device: str, say: Say) -> tuple[str, str]:
    """The outcome and its detail."""
    import torch

    from vllm_gfx_card import probes, reference

    name = ""
    try:
        for case in probes.PROBES[part](device):
            name, found = case.name, case.run()
            say(limit=GPU_SECONDS)
            torch.cuda.synchronize()
            say(limit=HOST_SECONDS)
            if not (error := reference.error(found, case.expected)) <= (limit := case.limit(found.dtype)):
                return "wrong", f"{name}: its error is {error:.1e}, and {limit:.1e} is allowed"
    except Exception as raised:
        said = f"{type(raised).__name__}: {raised}"[:600]
        where = "".join(traceback.format_tb(raised.__traceback__, limit=-3))
        return "fault" if any(
            each in said for each in GPU_ERRORS
        ) else "error", f"{name}\n{where}{said}".strip()
    return "passed", ""


def check(parts: Sequence[str], device: str, say: Say) -> None:
    import torch

    from vllm_gfx_card import probes

    require_a_gpu(device)
    with torch.inference_mode(), probes.as_a_worker(device):
        for part in parts:
            say(part=part, limit=HOST_SECONDS)
            outcome, detail = examine(part, device, say)
            say(outcome=outcome, detail=detail)
            if outcome == "fault":  # Every later launch would fail too.
                return


def is_offered(place: tuning.Place, value: str) -> bool:
    if not place.setting.startswith(("vllm_gfx_kernels.", "vllm_gfx.engine.")):
        return False
    try:
        setting = pkgutil.resolve_name(place.setting)
        counts = range(place.tokens, place.tokens // 2, -1)
        return isinstance(setting, tuning.Setting) and any(
            value in setting.offers(n, *place.shape) for n in counts
        )
    except Exception:  # The setting is gone, or takes other arguments now.
        return False


def carry_out(task: dict[str, Any], device: str, say: Say) -> None:
    if task["task"] == "check":
        check(task["parts"], device, say)
    elif task["task"] == "offered":
        choices = tuning.loads(task["choices"]).items()
        say(offered=tuning.dumps({place: value for place, value in choices if is_offered(place, value)}))
    else:
        from vllm_gfx_card.tune import session

        require_a_gpu(device)
        session.run(task, say)


def main(carry_out: Callable[[dict[str, Any], str, Say], None] = carry_out) -> NoReturn:
    supervisor.prctl(supervisor.PR_SET_PDEATHSIG, signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def say(**event: object) -> None:
        print(json.dumps(event), file=output, flush=True)
        if "part" in event and not sys.stdin.readline():  # The launcher first writes the part down.
            os._exit(1)

    status = 0
    try:
        carry_out(json.loads(sys.stdin.readline()), "cuda", say)
    except Exception:
        traceback.print_exc()
        status = 1
    sys.stderr.flush()
    os._exit(status)  # The engine's threads would not end, nor would a GPU that has faulted.


if __name__ == "__main__":
    main()
