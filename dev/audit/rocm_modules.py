"""What a real ROCm build must show: its modules link against all but torch's HIP half, and they load."""

import json
import os
import re
import shutil
import sys
from collections.abc import Collection, Iterable
from pathlib import Path

from dev.setup import flash_attn, gguf_plugin
from dev.setup.rocm import Rocm
from dev.setup.workspace import Failure, run
from vllm_gfx_kernels import build as our_kernels

# libc10_hip and libtorch_hip keep the names that they have for CUDA.
TORCH_HIP = re.compile(r"(\w+ for )?(c10|at)::(cuda|hip)::|(aoti_)?torch_\w*(cuda|hip)")
STAND_IN = "libtorch_hip.so"


def undefined(rocm: Rocm, module: Path) -> set[str]:
    """The symbols that the loader finds in none of a module's libraries, but for Python's own."""
    trace = ["env", "LD_TRACE_LOADED_OBJECTS=1", "LD_BIND_NOW=1", "LD_WARN=1"]
    said = run("sh", "-c", '"$@" 2>&1', "sh", *trace, *rocm.loader(), module)
    if lost := re.findall(r"(\S+) => not found", said):
        raise Failure(f"{module.name} needs {', '.join(lost)}, which is not there")
    return {name for name in re.findall(r"undefined symbol: ([\w.$]+)", said) if not re.match("_?Py", name)}


def foreign(symbols: Collection[str]) -> list[str]:
    """Those that a ROCm torch would not supply either."""
    readable = run("c++filt", *sorted(symbols)).splitlines() if symbols else []
    return [name for name in readable if not TORCH_HIP.match(name)]


def write_stand_in(rocm: Rocm, symbols: Iterable[str], folder: Path) -> Path:
    """A libtorch_hip that has these symbols, and ends the process if one is called."""
    text = "".join(f'extern "C" void {name}() {{ __builtin_trap(); }}\n' for name in sorted(symbols))
    (folder / "torch_hip.cpp").write_text(text)
    run(rocm.compilers / "g++", "-shared", "-fPIC", "torch_hip.cpp", "-o", STAND_IN, cwd=folder)
    return folder / STAND_IN


def link_check(rocm: Rocm, modules: Iterable[Path], folder: Path) -> set[str]:
    """The symbols that are stood in for, by a library that is left in `folder`."""
    wanted = {module: undefined(rocm, module) for module in modules}
    for module, symbols in wanted.items():
        if names := foreign(symbols):
            raise Failure(f"{module.name} has undefined symbols:\n" + "\n".join(names))
    every = set().union(*wanted.values())
    write_stand_in(rocm, every, folder)
    return every


def our_extension(rocm: Rocm, target: str, folder: Path) -> list[Path]:
    """kernels/, by its own recipe. The list is empty for a GPU that needs none of it."""
    write_stand_in(rocm, (), folder)
    compiler = [str(rocm.compilers / "clang++"), f"-L{folder}", f"-Wl,-rpath,{folder}"]
    our_kernels.build([target], folder, compiler)
    return list(folder.glob("*.hip.so"))


def gguf_extension(rocm: Rocm, target: str, folder: Path) -> Path:
    """vllm-gguf-plugin's, by its own recipe, in a copy of the patched package."""
    write_stand_in(rocm, (), folder)
    gguf_plugin.lay_out(
        [*gguf_plugin.patches(gguf_plugin.FOLDER), *gguf_plugin.patches(gguf_plugin.BUILD.parent)], folder
    )
    package = folder / gguf_plugin.PACKAGE
    compiler = [str(rocm.compilers / "clang++"), f"-L{folder}", f"-Wl,-rpath,{folder}"]
    run(sys.executable, gguf_plugin.BUILD, package / "csrc", target, package, *compiler)
    return next(package.glob("*.so"))


def gguf_operators(rocm: Rocm, target: str, folder: Path) -> list[str]:
    """Those that rocm_gguf finds."""
    run(*rocm.loader(), sys.executable, "-m", "dev.audit.rocm_gguf", target, folder)
    return (folder / "called").read_text().split()


def operators(
    rocm: Rocm, target: str, tree: Path, modules: Iterable[Path], folder: Path
) -> dict[str, list[str]]:
    """What rocm_operators finds, in a copy of the patched source that has the modules in it."""
    for name in ("vllm", "vllm.egg-info"):
        shutil.copytree(tree / name, folder / name, copy_function=os.link)
    for module in modules:
        (folder / "vllm" / module.name).symlink_to(module)
    run(
        *rocm.loader(), sys.executable, "-m", "dev.audit.rocm_operators", target, folder, flash_attn.patched()
    )
    return dict(json.loads((folder / "operators.json").read_text()))
