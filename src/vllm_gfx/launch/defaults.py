"""The variables and flags that an architecture needs. The plan drops each one that the user has set."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from vllm_gfx import redaction
from vllm_gfx.findings import Finding
from vllm_gfx.launch.build import Build
from vllm_gfx.launch.findings import Setting
from vllm_gfx.launch.host import Host
from vllm_gfx.launch.request import Request
from vllm_gfx_hardware import targets

AITER = "VLLM_ROCM_USE_AITER"
MIB = 2**20
CPU_CACHE_BYTES = 2048 * MIB
LEAST_CPU_CACHE_BYTES = 128 * MIB


@dataclass(frozen=True)
class Addition:
    """A flag that the plan adds."""

    words: tuple[str, ...]
    why: str


def aiter(target: targets.Target, build: Build) -> Setting:
    if not target.aiter:
        return Setting(AITER, "0", f"AITER is not built for {target.name}")
    if build.lacks_aiter:
        return Setting(AITER, "0", "the build has no AITER")
    return Setting(AITER, "1", f"AITER has kernels for {target.name}")


def gpu_settings(name: str, build: Build, world_size: int) -> Iterator[Setting]:
    if (target := targets.table().get(name)) is None:
        return
    if not target.hipblaslt:
        yield Setting("TORCH_BLAS_PREFER_HIPBLASLT", "0", f"hipBLASLt has no {name} code")
    yield aiter(target, build)
    yield Setting("ROCPROFILER_QUEUE_INTERPOSITION", "0", "torch's profiler hook can hang the exit")
    by_count = target.multi_gpu_env if world_size > 1 else target.one_gpu_env
    for variable, entry in {**target.env, **by_count}.items():
        yield Setting(variable, entry["value"], entry["why"])


def gpu_findings(name: str, build: Build, environ: Mapping[str, str]) -> Iterator[Finding]:
    """What the build lacks for this target, and the user's own variables that are known to fail on it."""
    if build.manifest and build.lacks_aiter and name in targets.table() and targets.table()[name].aiter:
        message = f"The build has no AITER, AMD's kernels for {name}, so it serves on Triton's."
        yield Finding("aiter-missing", "warning", message, "nix run .#update -- --aiter")
    for setting in gpu_settings(name, build, world_size=1):
        given = environ.get(setting.name, setting.value).lower()
        is_opposite = (given in ("1", "true")) != (setting.value == "1")
        if is_opposite and not (setting.name == AITER and setting.value == "1"):
            message = f"You set {setting.name}={redaction.word(given)}, and it stays, but {setting.why}."
            yield Finding("variable-risky", "warning", message, f"unset {setting.name}")


def node_flags(request: Request) -> Iterator[Addition]:
    if request.nodes > 1 and request.uses_ray:
        yield Addition(
            ("--nnodes", "1", "--node-rank", "0"), "Ray places the workers, and only the head runs this"
        )
    elif request.is_worker and not request.has("--headless"):
        yield Addition(("--headless",), "only the head serves requests")


def cpu_settings(request: Request, environ: Mapping[str, str]) -> Iterator[Setting]:
    yield Setting("VLLM_CPU_OMP_THREADS_BIND", "nobind", "vLLM would pin every engine to the same cores")
    yield Setting("OMP_WAIT_POLICY", "PASSIVE", "threads that spin would starve a busy machine")
    if request.world_size == 1 and environ.get("VLLM_CPU_OMP_THREADS_BIND", "nobind") == "nobind":
        why = "a worker process would import vLLM once more, and is needed only to pin threads"
        yield Setting("VLLM_ENABLE_V1_MULTIPROCESSING", "0", why)


def cpu_flags(host: Host, request: Request, environ: Mapping[str, str]) -> Iterator[Addition]:
    sizes = ("--kv-cache-memory-bytes", "--gpu-memory-utilization")
    if not request.has(*sizes) and not environ.get("VLLM_CPU_KVCACHE_SPACE"):
        share = (host.available_bytes or 8 * CPU_CACHE_BYTES) // 8 // max(request.local_size or 1, 1)
        size = max(min(share, CPU_CACHE_BYTES), LEAST_CPU_CACHE_BYTES)
        yield Addition((sizes[0], f"{size // MIB}M"), "vLLM would claim nearly all of the memory")
    if not request.has("--max-model-len"):
        yield Addition(("--max-model-len", "auto"), "the longest context that the KV cache holds")
    if not request.has(
        "--enforce-eager", "--no-enforce-eager", "--compilation-config", "--optimization-level"
    ):
        yield Addition(("--enforce-eager",), "compiling takes minutes and a C++ compiler")
