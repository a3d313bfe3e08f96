"""A card as its results are kept: the GPU, its driver, and the environment in which the engine runs on it."""

import contextlib
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from vllm_gfx import files
from vllm_gfx.card import parts
from vllm_gfx.card.parts import Part
from vllm_gfx.launch import defaults, host, masks, overrides
from vllm_gfx.launch.build import Build
from vllm_gfx_hardware import choice, runtime, sysfs, targets, tuning
from vllm_gfx_hardware.kfd import Gpu

SHARED = "var/lib/vllm-gfx.cards"
"""The services make this folder, so that they and the users in the group `render` keep one set of results."""
CHOOSES_KERNELS = re.compile(rf"VLLM_ROCM_.*|VLLM_BATCH_INVARIANT|TORCH_BLAS_.*|{choice.DISABLED}")
DRIVER_FACTS = ("device_id", "location_id", "domain", "unique_id", "fw_version", "sdma_fw_version")


def digest(*things: object) -> str:
    return hashlib.sha256(json.dumps(things, sort_keys=True).encode()).hexdigest()[:16]


@contextlib.contextmanager
def opened(folder: Path) -> Iterator[int]:
    number = os.open(folder, os.O_RDONLY)
    try:
        yield number
    finally:
        os.close(number)


def write(path: Path, text: str) -> None:
    """All or nothing, and on the disk when it returns. Others may write in the folder, so no link is followed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(
        "w", encoding="utf-8", dir=path.parent, prefix=".", delete=False
    ) as draft:
        try:
            print(text, file=draft, flush=True)
            os.fchmod(draft.fileno(), 0o644)
            os.fsync(draft.fileno())
            os.replace(draft.name, path)
        finally:
            Path(draft.name).unlink(missing_ok=True)
    with contextlib.suppress(OSError), opened(path.parent) as folder:  # Some file systems cannot.
        os.fsync(folder)


@dataclass(frozen=True)
class Card:
    gpu: Gpu
    runs_as: str
    compute_units: int
    linux: str
    key: str
    """It changes with the GPU, its firmware and the driver."""
    env: Mapping[str, str]
    """For a process that has this GPU alone."""
    root: Path

    @property
    def facts(self) -> dict[str, str | int]:
        """What every card of this product has, and so what a tuning holds for."""
        return {"target": self.gpu.target, "runs_as": self.runs_as, "compute_units": self.compute_units}

    @property
    def folders(self) -> list[Path]:
        """The user's own, and then the shared one if it can be written."""
        shared = self.root / SHARED
        return [files.cache(self.env) / "cards", *[shared] * os.access(shared, os.W_OK)]

    @property
    def folder(self) -> Path:
        return self.folders[-1]

    @property
    def variables(self) -> dict[str, str]:
        """Those that choose among kernels."""
        names = (name for name in self.env if name in choice.SWITCHES or CHOOSES_KERNELS.fullmatch(name))
        return {name: self.env[name] for name in sorted(names)}

    @property
    def parts(self) -> list[Part]:
        return [part for part in parts.PARTS if part.is_for(targets.facts(self.runs_as))]

    @cached_property
    def in_force(self) -> set[str]:
        """The switches that the environment has already."""
        return {each for each in parts.SWITCHES if self.under([each]) == self.env}

    def switches(self, part: Part) -> list[str]:
        """Those that would change something."""
        gpu = targets.facts(self.runs_as)
        return [each for each, rule in part.switches.items() if rule(gpu) and each not in self.in_force]

    def under(self, switches: list[str] | frozenset[str]) -> dict[str, str]:
        return {**self.env, **parts.variables(switches, self.env)}


def card(
    route: overrides.Route, machine: host.Host, built: Build, root: Path, environ: Mapping[str, str]
) -> Card:
    gpu = route.gpu
    properties = sysfs.pairs(sysfs.text(root / host.NODES / f"{gpu.node}/properties"))
    driver = [sysfs.text(root / "sys/module/amdgpu" / name) for name in ("version", "srcversion")]
    key = digest(gpu.target, route.runs_as, machine.kernel, driver, [*map(properties.get, DRIVER_FACTS)])
    env = {each.name: each.value for each in defaults.gpu_settings(route.runs_as, built, world_size=1)}
    env |= {name: environ[name] for name in environ.keys() - {runtime.ROCR, runtime.CUDA, tuning.VARIABLE}}
    env |= {each.name: each.value for each in overrides.settings(machine, [route], environ)}
    env[runtime.HIP] = masks.hip_numbers([gpu], machine.gpus, environ)
    units = properties.get("simd_count", 0) // (properties.get("simd_per_cu") or 1)
    return Card(gpu, route.runs_as, units, machine.kernel, key, env, root)
