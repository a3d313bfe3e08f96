"""Runs a function in a process whose vLLM is a source tree, and believes that it is on a given target.

Tensors stay on the CPU, and vLLM's compiled extensions are absent.

    def architecture():
        from vllm.platforms import rocm
        return rocm._GCN_ARCH

    run(source.patched(["gfx906"]), "gfx906", architecture)
"""

import importlib.metadata
import json
import multiprocessing
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from vllm_gfx.trial.fake_gpu import device
from vllm_gfx.trial.fake_gpu.device import Host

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


class ChildFailed(Exception):
    """The function given to `run` raised, or its process died."""


def require_our_plugin() -> None:
    if "vllm_gfx" not in importlib.metadata.entry_points(group="vllm.platform_plugins").names:
        raise RuntimeError("vLLM would not find our platform plugin; run this through scripts/env")


def install(tree: Path, host: str | Host, env: Mapping[str, str] | None = None) -> None:
    """Make this process's next `import vllm` load `tree` and find `host`. It cannot be undone."""
    require_our_plugin()
    device.install(Host((host,)) if isinstance(host, str) else host, env)
    sys.path.insert(0, str(tree))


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
    """What `function(*arguments)` returns, through JSON, in a process that has `host` as its fake machine.

    `function` does its own importing of vLLM; the calling process must never import it.
    """
    for name in SHARED_IMPORTS:
        importlib.import_module(name)

    def on_fake_host() -> object:
        install(tree, host, env)
        return function(*arguments)

    return forked(on_fake_host)
