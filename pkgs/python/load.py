"""The last step of a build: loads the named modules, in order.

`NAME.*` is a package and all in it, and `NAME?` a module that not every build has.
"""

import ctypes
import importlib
import importlib.machinery
import importlib.util
import os
import pkgutil
import sys


def load(name: str) -> None:
    spec = importlib.util.find_spec(name)
    if spec and isinstance(spec.loader, importlib.machinery.ExtensionFileLoader):
        ctypes.CDLL(spec.origin)  # It binds every symbol. vLLM's _C_AVX2 cannot be imported by its name.
    else:
        importlib.import_module(name)


def load_package(name: str) -> None:
    folders = importlib.import_module(name).__path__
    for module in pkgutil.walk_packages(folders, f"{name}."):
        load(module.name)


if __name__ == "__main__":
    os.environ["VLLM_TARGET_DEVICE"] = "cpu"  # A build must not depend on the builder's GPU.
    for name in sys.argv[1:]:
        print(f"loading {name}", flush=True)
        if name.endswith(".*"):
            load_package(name.removesuffix(".*"))
        elif not name.endswith("?") or importlib.util.find_spec(name.removesuffix("?")):
            load(name.removesuffix("?"))
