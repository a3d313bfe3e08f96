"""The fake GPU with its kernels compiled: Triton's for the target, and the host code of our HIP operators."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager

from dev.fake_gpu import hip_host, hip_runtime, our_hip, triton_offline
from dev.fake_gpu.checkout import Skipped
from vllm_gfx.trial.fake_gpu import operators
from vllm_gfx.trial.fake_gpu.gpu import sample


class Compiled(Skipped):
    """No kernel computes anything."""

    def __init__(self, target: str) -> None:
        super().__init__(target)
        self.tensors.skipped = (*operators.VLLMS, operators.GGUF)
        self.kernels: dict[bytes, int] = {}
        """The LDS of each Triton kernel that was launched, by its code."""
        self.captured: set[bytes] = set()
        """Those that a graph holds, and so every decode runs."""

    def install_kernels(self) -> None:
        for kernel in set(hip_host.operators().values()):
            hip_runtime.listen(our_hip.host_library(kernel), lambda *_: 0)
        triton_offline.install(self.target)
        importlib.import_module("triton.runtime.cache").triton_key()  # It is slow, and forks inherit it.

    def launched(self, launch: triton_offline.Launch) -> None:
        self.kernels[launch.code_object] = launch.metadata.shared
        if self.graphs.is_capturing:
            self.captured.add(launch.code_object)
        sample({argument.name: argument.value for argument in launch.arguments})

    @contextmanager
    def running(self) -> Iterator[None]:
        with super().running(), triton_offline.listen(self.launched):
            yield
