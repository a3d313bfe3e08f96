"""Makes vLLM's real ROCm platform believe that it is on a given target.

Only the device queries are replaced: amdsmi, KFD's topology, torch's device properties, and whether Triton's HIP
driver sees a device. vLLM reads the architecture once, as it is imported, so each target needs a process of its own.
"""

import importlib
import importlib.util
import multiprocessing.util
import operator
import os
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, Literal

from vllm_gfx_hardware import targets

# These figures are the same for every target.
MEMORY_BYTES = 32 * 2**30
COMPUTE_UNITS = 60
FIRST_UNIQUE_ID = 0xABC0

TOPOLOGY = "HSA_MODEL_TOPOLOGY"
# For an engine that stays in this process, and listens on loopback alone.
ONE_PROCESS = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_HOST_IP": "127.0.0.1"}
ONE_PROCESS |= dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo")
HOST_SETTINGS = ("HSA_", "ROCR_VISIBLE", "HIP_VISIBLE", "CUDA_VISIBLE", "FLASH_ATTENTION_", "VLLM_TARGET")


@dataclass
class Host:
    """A mock machine. torch reports `gpus[current]`, whatever the masks and overrides say."""

    gpus: tuple[str, ...]
    current: int = 0
    amdsmi: Literal["works", "missing", "no handles"] = "works"
    kfd: bool = True
    memory_bytes: int = MEMORY_BYTES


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


def amdsmi_module(host: Host) -> ModuleType:
    gpus = host.gpus if host.amdsmi == "works" else ()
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
        amdsmi_get_gpu_memory_total=lambda gpu, kind: host.memory_bytes,
        amdsmi_topo_get_link_type=lambda gpu, peer: {"hops": 2, "type": 1},
        amdsmi_topo_get_numa_node_number=lambda gpu: 0,
    )
    return module


def device_properties(host: Host) -> SimpleNamespace:
    name = host.gpus[host.current]
    major, minor, _ = version_of(name)
    target = targets.table()[name]
    return SimpleNamespace(
        name=f"AMD {name}",
        gcnArchName=name,
        major=major,
        minor=minor,
        total_memory=host.memory_bytes,
        multi_processor_count=COMPUTE_UNITS,
        warp_size=target.wave,
        shared_memory_per_block=target.lds_bytes,
        is_integrated=target.integrated,
        uuid=f"{FIRST_UNIQUE_ID:x}",
    )


def install(host: Host, env: Mapping[str, str] | None = None) -> None:
    """Make this process's next `import vllm` find `host`. It cannot be undone."""
    if "vllm" in sys.modules:
        raise RuntimeError("vLLM is already imported in this process, so it has chosen its platform")
    torch: Any = importlib.import_module("torch")
    hip_driver = importlib.import_module("triton.backends.amd.driver").HIPDriver

    for name in [name for name in os.environ if name.startswith(HOST_SETTINGS)]:
        del os.environ[name]
    topology = tempfile.TemporaryDirectory(prefix="kfd-")
    multiprocessing.util.Finalize(None, topology.cleanup, exitpriority=0)
    if host.kfd:
        write_topology(host.gpus, Path(topology.name))
    os.environ.update({TOPOLOGY: topology.name, "VLLM_NO_USAGE_STATS": "1", **(env or {})})

    modules: dict[str, Any] = sys.modules  # An entry of None makes its import fail.
    modules["amdsmi"] = None if host.amdsmi == "missing" else amdsmi_module(host)

    torch.version.hip, torch.version.cuda = "7.2.0", None
    torch.cuda.get_device_properties = lambda device=None: device_properties(host)
    torch.cuda.current_device = lambda: 0
    hip_driver.is_active = staticmethod(lambda: True)
    if importlib.util.find_spec("vllm_gfx_kernels"):
        vars(importlib.import_module("vllm_gfx_kernels.extension"))["load_for"] = lambda architecture: None


def inspect_models_here() -> None:
    """vLLM would start another process to look at a model's class, and that one is not on ROCm."""
    vars(importlib.import_module("vllm.model_executor.models.registry"))["_run_in_subprocess"] = operator.call


def hide_real_gpus() -> None:
    """From ROCm's libraries, which read the process's environment. `os.environ` stays as it is, for vLLM."""
    os.unsetenv(TOPOLOGY)
    os.putenv("ROCR_VISIBLE_DEVICES", "")
    os.putenv("HIP_VISIBLE_DEVICES", "-1")
