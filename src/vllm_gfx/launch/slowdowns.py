"""Known trouble that prints no error: a slow load, a slow decode, and a core that spins in an idle server."""

import re
from collections.abc import Iterator, Mapping

from vllm_gfx.findings import Finding
from vllm_gfx.launch.build import Build, release
from vllm_gfx.launch.defaults import Addition
from vllm_gfx.launch.findings import Setting
from vllm_gfx.launch.host import Host
from vllm_gfx.launch.request import Request
from vllm_gfx_hardware import targets

STRATEGY = "--safetensors-load-strategy"
SLOW_KERNELS = re.compile(r"7\.0\.(0-2[89]\b|1[2-9]|[2-9]\d)")
"""Linux 7.0.12 broke amdgpu's copies from a mapped file. Ubuntu took that in 7.0.0-28, and mended it in 7.0.0-30."""
NO_PROFILER = "HSA_TOOLS_DISABLE_REGISTER"
PROFILER_VARIABLES = ("ROCP_TOOL_LIBRARIES", "HSA_TOOLS_LIB")
SPINS_SINCE_TORCH = (2, 12)


def kernel_findings(host: Host) -> Iterator[Finding]:
    if host.gpus and SLOW_KERNELS.match(host.kernel):
        message = (
            f"Kernel {host.kernel} may copy mapped files to the GPU at 2 MiB/s. The launcher avoids that for "
            f"safetensors with {STRATEGY} eager, but other formats can take hours to load."
        )
        fix = "# boot another kernel; on Ubuntu, 7.0.0-30 or newer"
        yield Finding("slow-mapped-copies", "warning", message, fix)


def additions(host: Host, request: Request) -> Iterator[Addition]:
    if any(kernel_findings(host)) and not request.has(STRATEGY):
        yield Addition((STRATEGY, "eager"), "this kernel is slow to copy from a mapped file")


def settings(request: Request, environ: Mapping[str, str]) -> Iterator[Setting]:
    """Only a server gets this, and not one that is being profiled."""
    if not request.has("--profiler-config") and not any(map(environ.get, PROFILER_VARIABLES)):
        yield Setting(NO_PROFILER, "1", "torch's profiler would keep a core busy in an idle server")


def notes(runs_as: str, build: Build, environ: Mapping[str, str]) -> Iterator[Finding]:
    """For `doctor`: the cures that the launcher applies, and that another way of starting vLLM lacks."""
    for name, entry in targets.chip(runs_as).one_gpu_env.items():
        if name not in environ:
            message = f"On one {runs_as}, the launcher sets {name}={entry['value']}, since {entry['why']}."
            yield Finding("slow-without-variable", "info", message, "# try it on several GPUs too")
    if release(build.versions.get("torch") or "") >= SPINS_SINCE_TORCH and environ.get(NO_PROFILER) != "1":
        message = (
            f"With this torch, an idle program can keep one CPU core busy. {NO_PROFILER}=1 ends that, and the "
            "launcher sets it for a server unless you have set it or use a profiler."
        )
        yield Finding("idle-core-spins", "info", message, f"export {NO_PROFILER}=1  # for other programs")
