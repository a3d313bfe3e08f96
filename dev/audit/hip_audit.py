"""The audit of one target's HIP kernels: what is compiled, and which stubs Python dispatch can reach."""

import filecmp
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pathlib import Path

from dev.audit.hip_launches import ALWAYS_USED, CUTS, LAUNCHES, Launch
from dev.fake_gpu import our_hip
from dev.setup import hip_build
from dev.setup.series import Patch
from dev.setup.source import sdist
from vllm_gfx import codeobject
from vllm_gfx.codeobject import Kernel
from vllm_gfx_hardware import targets
from vllm_gfx_kernels import build as our_build


def touched_files(patches: Iterable[Patch]) -> set[str]:
    return {name for patch in patches for name in patch.touched}


def inputs(tree: Path, source: str) -> set[str]:
    """A source and the headers of the tree that it includes, under any condition."""
    found, waiting = set(), [tree / source]
    while waiting:
        path = waiting.pop().resolve()
        if path.is_file() and path not in found:
            found.add(path)
            for name in re.findall(r'#\s*include\s*["<](.+?)[">]', path.read_text()):
                waiting += [path.parent / name, tree / "csrc" / name]
    return {str(path.relative_to(tree.resolve())) for path in found}


def build(tree: Path) -> hip_build.Build:
    """The build, less the variants that CUTS leaves out of each file that no patch has changed."""
    unchanged = (cut for cut in CUTS if filecmp.cmp(tree / cut.file, sdist() / cut.file, shallow=False))
    return hip_build.configure(tree, tuple(unchanged))


def launches(target: str, reached: Collection[str]) -> list[Launch]:
    wave = targets.table()[target].wave
    return [launch for launch in LAUNCHES if launch.operator in reached and launch.wave in (None, wave)]


def sources(tree: Path, target: str, patches: Iterable[Patch], reached: Collection[str]) -> list[str]:
    """The sources that every model uses, those that the patches touch, and those that dispatch reaches."""
    touched = {name for name in touched_files(patches) if name.startswith("csrc/")}
    changed = [name for name in build(tree).sources if touched and touched & inputs(tree, name)]
    return sorted({*ALWAYS_USED, *changed, *(launch.source for launch in launches(target, reached))})


@cache
def kernels(tree: Path, target: str, source: str) -> tuple[Kernel, ...]:
    (code,) = codeobject.read(build(tree).code_object(source, target))
    return code.kernels


def our_kernels(target: str) -> dict[str, tuple[Kernel, ...]]:
    """The kernels of our own extension, by their folder."""
    read = {name: codeobject.read(our_hip.code_object(name, target)) for name in our_build.sources()}
    return {name: code.kernels for name, (code,) in read.items()}


def stubs_among(found: Collection[Kernel]) -> list[str]:
    """vLLM compiles with NDEBUG, so an assertion that is left marks a path that was never written."""
    total = Counter(kernel.function for kernel in found)
    stubs = Counter(kernel.function for kernel in found if kernel.stub or kernel.asserts)
    return [f"{name} ({count} of {total[name]} variants)" for name, count in sorted(stubs.items())]


def reachable_stubs(tree: Path, target: str, reached: Collection[str]) -> Iterator[str]:
    """A message for each function with stubs that one of these operators launches."""
    for operator in sorted(set(reached) - {launch.operator for launch in LAUNCHES}):
        yield f"{operator} is reached, and hip_launches.py does not say what it launches"
    for launch in launches(target, reached):
        in_source = kernels(tree, target, launch.source)
        launched = [kernel for kernel in in_source if re.search(launch.pattern, kernel.name)]
        if not launched:
            yield f"{launch.operator} is reached, and {launch.source} has none of its kernels"
        yield from (f"{launch.operator} reaches a stub: {text}" for text in stubs_among(launched))


def ungated_stubs(tree: Path, target: str, source: str) -> list[str]:
    """The stubs of a source that no entry of LAUNCHES accounts for. Any of them may be reached."""
    patterns = [launch.pattern for launch in LAUNCHES if launch.source == source]
    found = kernels(tree, target, source)
    return stubs_among([each for each in found if not any(re.search(text, each.name) for text in patterns)])
