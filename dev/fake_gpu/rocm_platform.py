"""Makes the real `vllm.platforms.rocm` of a source tree believe that it is on a given target.

Only the device queries are replaced: amdsmi, KFD's topology, torch's device properties, and whether
Triton's HIP driver sees a device. Tensors stay on the CPU, and vLLM's compiled extensions are absent.

    def architecture():
        from vllm.platforms import rocm
        return rocm._GCN_ARCH

    run(source.patched(["gfx906"]), "gfx906", architecture)

vLLM reads the architecture once, as it is imported, so each target needs a process of its own.
"""

import importlib.metadata
import json
import multiprocessing.util
import operator
import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, Literal

from vllm_gfx_hardware import targets

# Made-up figures, the same for every target.
MEMORY_BYTES = 32 * 2**30
COMPUTE_UNITS = 60
FIRST_UNIQUE_ID = 0xABC0

# What vLLM imports from elsewhere and takes longest over. Children of `run` inherit these.
SHARED_IMPORTS = (
    "torch._dynamo",
    "torch._inductor.compile_fx",
    "triton",
    "transformers.configuration_utils",
    "transformers.processing_utils",
    "transformers.models.auto.tokenization_auto",
    "openai.types.responses",
    "fastapi",
    "aiohttp",
)
# For an engine that stays in the process that pretends, and listens on loopback alone.
ONE_PROCESS = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_HOST_IP": "127.0.0.1"}
ONE_PROCESS |= dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo")
HOST_SETTINGS = ("HSA_", "ROCR_VISIBLE", "HIP_VISIBLE", "CUDA_VISIBLE", "FLASH_ATTENTION_", "VLLM_TARGET")


class ChildFailed(Exception):
    """The function given to `run` raised, or its process died."""


@dataclass(frozen=True)
class Host:
    """A made-up machine. torch reports `gpus[current]`, whatever the masks and overrides say."""

    gpus: tuple[str, ...]
    current: int = 0
    amdsmi: Literal["works", "missing", "no handles"] = "works"
    kfd: bool = True


def version_of(name: str) -> tuple[int, int, int]:
    return int(name[3:-2]), int(name[-2], 16), int(name[-1], 16)


def write_topology(gpus: tuple[str, ...], folder: Path) -> None:
    """KFD's nodes: one CPU, then the GPUs."""
    nodes = [{"cpu_cores_count": 8, "simd_count": 0, "gfx_target_version": 0}]
    for index, (major, minor, stepping) in enumerate(map(version_of, gpus)):
        nodes.append(
            {
                "simd_count": 4 * COMPUTE_UNITS,
                "gfx_target_version": major * 10000 + minor * 100 + stepping,
                "drm_render_minor": 128 + index,
                "unique_id": FIRST_UNIQUE_ID + index,
            }
        )
    for number, properties in enumerate(nodes):
        node = folder / "nodes" / str(number)
        node.mkdir(parents=True)
        (node / "properties").write_text("".join(f"{key} {value}\n" for key, value in properties.items()))


def amdsmi_module(gpus: tuple[str, ...]) -> ModuleType:
    module = ModuleType("amdsmi")
    vars(module).update(
        AmdSmiException=type("AmdSmiException", (Exception,), {}),
        AmdSmiMemoryType=SimpleNamespace(VRAM=0),
        amdsmi_init=lambda: None,
        amdsmi_shut_down=lambda: None,
        amdsmi_get_processor_handles=lambda: list(range(len(gpus))),
        amdsmi_get_gpu_asic_info=lambda gpu: {
            "target_graphics_version": gpus[gpu],
            "device_id": "0x0",
            "market_name": f"AMD {gpus[gpu]}",
        },
        amdsmi_get_gpu_kfd_info=lambda gpu: {"node_id": gpu + 1},
        amdsmi_get_gpu_device_uuid=lambda gpu: f"{FIRST_UNIQUE_ID + gpu:x}",
        amdsmi_get_gpu_memory_total=lambda gpu, kind: MEMORY_BYTES,
        amdsmi_topo_get_link_type=lambda gpu, peer: {"hops": 2, "type": 1},
        amdsmi_topo_get_numa_node_number=lambda gpu: 0,
    )
    return module


def device_properties(name: str) -> SimpleNamespace:
    major, minor, _ = version_of(name)
    target = targets.table()[name]
    return SimpleNamespace(
        name=f"AMD {name}",
        gcnArchName=name,
        major=major,
        minor=minor,
        total_memory=MEMORY_BYTES,
        multi_processor_count=COMPUTE_UNITS,
        warp_size=target.wave,
        shared_memory_per_block=target.lds_bytes,
        is_integrated=target.integrated,
        uuid=f"{FIRST_UNIQUE_ID:x}",
    )


def pretend(tree: Path, host: str | Host, env: Mapping[str, str] | None = None) -> None:
    """Make this process's next `import vllm` load `tree` and find `host`. It cannot be undone."""
    if "vllm" in sys.modules:
        raise RuntimeError("vLLM is already imported in this process, so it has chosen its platform")
    if "vllm_gfx" not in importlib.metadata.entry_points(group="vllm.platform_plugins").names:
        raise RuntimeError("vLLM would not find our platform plugin; run this through scripts/env")
    if isinstance(host, str):
        host = Host((host,))
    torch: Any = importlib.import_module("torch")
    hip_driver = importlib.import_module("triton.backends.amd.driver").HIPDriver

    for name in [name for name in os.environ if name.startswith(HOST_SETTINGS)]:
        del os.environ[name]
    topology = tempfile.TemporaryDirectory(prefix="kfd-")
    multiprocessing.util.Finalize(None, topology.cleanup, exitpriority=0)
    if host.kfd:
        write_topology(host.gpus, Path(topology.name))
    os.environ.update({"HSA_MODEL_TOPOLOGY": topology.name, "VLLM_NO_USAGE_STATS": "1", **(env or {})})

    modules: dict[str, Any] = sys.modules  # An entry of None makes its import fail.
    handles = host.gpus if host.amdsmi == "works" else ()
    modules["amdsmi"] = None if host.amdsmi == "missing" else amdsmi_module(handles)

    torch.version.hip, torch.version.cuda = "7.2.0", None
    torch.cuda.get_device_properties = lambda device=None: device_properties(host.gpus[host.current])
    torch.cuda.current_device = lambda: 0
    hip_driver.is_active = staticmethod(lambda: True)
    vars(importlib.import_module("vllm_gfx_kernels.extension"))["load_for"] = lambda architecture: None
    sys.path.insert(0, str(tree))


def inspect_models_here() -> None:
    """vLLM would start another process to look at a model's class, and that one is not on ROCm."""
    vars(importlib.import_module("vllm.model_executor.models.registry"))["_run_in_subprocess"] = operator.call


def forked(function: Callable[..., object], *arguments: object) -> Any:
    """What `function` returns in a fork of this process, through JSON. Closures are fine."""
    with tempfile.TemporaryFile("w+") as file:

        def child() -> None:
            importlib.import_module("torch").set_num_threads(1)  # OpenMP's threads do not survive a fork.
            try:
                file.write(json.dumps({"result": function(*arguments)}))
            except BaseException:
                file.write(json.dumps({"error": traceback.format_exc()}))
            file.flush()

        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        if process.exitcode:
            raise ChildFailed(f"the process ended with status {process.exitcode}")
        file.seek(0)
        outcome = json.load(file)
    if "error" in outcome:
        raise ChildFailed(outcome["error"])
    return outcome["result"]


def run(
    tree: Path,
    host: str | Host,
    function: Callable[..., object],
    *arguments: object,
    env: Mapping[str, str] | None = None,
) -> Any:
    """What `function(*arguments)` returns, through JSON, in a process that pretends to be on `host`.

    `function` does its own importing of vLLM; the calling process must never import it.
    """
    for name in SHARED_IMPORTS:
        importlib.import_module(name)

    def pretending() -> object:
        pretend(tree, host, env)
        return function(*arguments)

    return forked(pretending)
