"""The machine that results come from."""

import os
import platform
import re
from pathlib import Path

from vllm_gfx.bench.results import Host
from vllm_gfx.launch import host
from vllm_gfx_hardware import sysfs


def describe() -> Host:
    cpu = re.search(r"^model name\s*: (.*)", sysfs.text(Path("/proc/cpuinfo")), re.MULTILINE)
    return Host(
        name=platform.node(),
        kernel=platform.release(),
        cpu=cpu[1] if cpu else platform.machine(),
        cores=len(os.sched_getaffinity(0)),
        gpus=[f"{gpu.target} {(gpu.memory_bytes or 0) / 2**30:.0f} GiB" for gpu in host.read(Path("/")).gpus],
    )
