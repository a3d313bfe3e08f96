"""Triton's driver for a GPU that is not there. Install it before vLLM is imported, or vLLM does without Triton."""

import importlib
from dataclasses import replace
from typing import Any

from vllm_gfx_hardware import targets

MAX_WORKGROUP_SIZE = 1024


class Driver:
    """The part of Triton's HIP driver, and of its `utils`, that compiling and launching use."""

    def __init__(self, target: targets.Target, launcher: type | None) -> None:
        self.target = target
        self.launcher_cls = launcher
        self.utils = self

    def is_active(self) -> bool:
        return True

    def get_current_target(self) -> Any:
        compiler = importlib.import_module("triton.backends.compiler")
        return compiler.GPUTarget("hip", self.target.name, self.target.wave)

    def get_current_device(self) -> int:
        """Triton keeps kernels and limits by device, so each target is a device of its own."""
        return list(targets.table()).index(self.target.name)

    def get_current_stream(self, _device: int) -> int:
        return 0

    def get_device_properties(self, _device: int) -> dict[str, Any]:
        return {
            "arch": self.target.name,
            "warpSize": self.target.wave,
            "max_shared_mem": self.target.lds_bytes,
        }

    def load_binary(self, _name: str, code_object: bytes, _lds: int, _device: int) -> tuple[Any, ...]:
        """No module; the code object as the function's handle, which Triton hands on to the launcher."""
        return None, code_object, 0, 0, MAX_WORKGROUP_SIZE


def run_first_that_fits(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """Autotuning with nothing to time. Like Triton's own, it passes over unusable configurations."""
    unusable = (
        importlib.import_module("triton.runtime.errors").OutOfResources,
        importlib.import_module("triton.compiler.errors").CompileTimeAssertionFailure,
    )
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    *others, last = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs

    def run(config: Any) -> Any:
        tuner.best_config = config
        if config.pre_hook:
            config.pre_hook({**tuner.nargs, **kwargs, **config.all_kwargs()})
        return tuner.fn.run(*args, **kwargs, **config.all_kwargs())

    for config in others:
        try:
            return run(config)
        except unusable:
            continue
    return run(last)


def install(target: str, launcher: type | None = None) -> None:
    """`launcher` gets the kernels that are compiled. A later call switches to another target."""
    driver = Driver(targets.table()[target], launcher)
    backends = importlib.import_module("triton.backends").backends
    amd = replace(backends["amd"], driver=driver)
    backends.clear()
    backends["amd"] = amd
    runtime = importlib.import_module("triton.runtime")
    runtime.driver.set_active(driver)
    runtime.Autotuner.run = run_first_that_fits
