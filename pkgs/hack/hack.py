"""Make a source tree this shell's vLLM, and compile its kernels.

The shell's Python looks first in .hack/<target>/site, which has links to your tree and to the compiled extensions. So
an edit to Python takes effect at the next start, and nothing is written into your tree.
"""

# The flake runs this file alone, so it keeps to the standard library.
import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

VLLM_INPUTS = ("CMakeLists.txt", "cmake", "csrc")
OUR_INPUTS = ("kernels/vllm_gfx_kernels", "src/vllm_gfx_hardware")
OUR_PYTHON = ("src/vllm_gfx", "src/vllm_gfx_hardware")


def say(message: str) -> None:
    print(f"vllm-hack: {message}", file=sys.stderr, flush=True)


def merge(place: Path, folders: Sequence[Path]) -> None:
    """Make `place` show all that is in some folders. Of two files with one name, the first is taken."""
    if len(folders) == 1 or not folders[0].is_dir():
        place.symlink_to(folders[0])
        return
    place.mkdir()
    for name in {entry.name for folder in folders for entry in folder.iterdir()} - {"__pycache__"}:
        merge(place / name, [folder / name for folder in folders if (folder / name).exists()])


def copy(origin: Path, place: Path) -> None:
    """Files from the store are read-only, and the copies are not."""
    place.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cp", "-rT", "--preserve=mode", origin, place], check=True)
    subprocess.run(["chmod", "-R", "u+w", place], check=True)


@dataclass(frozen=True)
class Workplace:
    folder: Path
    settings: dict[str, Any]

    @property
    def tree(self) -> Path:
        """A link to the user's vLLM."""
        return self.folder / "tree"

    @property
    def checkout(self) -> Path | None:
        """vllm-gfx's own, if the shell was entered there."""
        root = self.folder.parents[1]
        return root if all((root / path).is_dir() for path in (*OUR_INPUTS, *OUR_PYTHON)) else None

    def compiled(self, name: str) -> Path:
        """What `build` last made, unless the shell has had another build since. Else the flake's."""
        built = Path(self.settings[name]["built"])
        return own if (own := self.folder / "compiled" / built.name).is_dir() else built

    def link(self) -> None:
        site = self.folder / "site"
        shutil.rmtree(site, ignore_errors=True)
        site.mkdir()
        merge(site / "vllm", [self.compiled("vllm") / "vllm", self.tree.resolve() / "vllm"])
        (site / "vllm/_version.py").unlink(missing_ok=True)
        (site / "vllm/_version.py").symlink_to(self.settings["version"])
        if self.checkout:
            for package in (self.checkout / path for path in OUR_PYTHON):
                merge(site / package.name, [package])
            if self.settings["ours"]:
                merge(site / "vllm_gfx_kernels", [self.compiled("ours"), self.checkout / OUR_INPUTS[0]])

    def init(self, tree: Path) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder.parent / ".gitignore").write_text("*\n")
        if not tree.exists() or not any(tree.iterdir()):
            unfinished = tree.with_name(f".{tree.name}.unfinished")
            shutil.rmtree(unfinished, ignore_errors=True)
            copy(Path(self.settings["source"]), unfinished)
            unfinished.replace(tree)
        if lacking := [name for name in ("vllm", *VLLM_INPUTS) if not (tree / name).exists()]:
            sys.exit(f"vllm-hack: {tree} is not vLLM's source: it has no {lacking[0]}")
        if self.tree.resolve() != tree:
            shutil.rmtree(self.folder / "compiled", ignore_errors=True)
        self.tree.unlink(missing_ok=True)
        self.tree.symlink_to(tree)

    def compile(self, name: str, root: Path, inputs: Sequence[str]) -> list[str]:
        """Run a recipe on a copy of its sources. Returns those that ccache did not have."""
        recipe, work, out = self.settings[name], self.folder / "work", self.folder / "out"
        for folder in (work, out):
            shutil.rmtree(folder, ignore_errors=True)
        for path in inputs:
            copy(root / path, work / path)
        variables = {
            "out": str(out),
            "NIX_BUILD_CORES": str(len(os.sched_getaffinity(0))),
            "PYTHONPATH": os.environ["VLLM_HACK_PYTHONPATH"],
            "CCACHE_BASEDIR": str(work),
            "CCACHE_DIR": str(self.folder.parent / "ccache"),
            "CCACHE_REMOTE_STORAGE": f"file:{recipe['objects']} read-only",
            "CCACHE_STATSLOG": str(work / "ccache.log"),
        }
        (work / "ccache.log").touch()
        with (log := self.folder / f"{name}.log").open("w") as file:
            words = ["bash", "-ec", recipe["script"]]
            failed = subprocess.call(words, cwd=work, env=os.environ | variables, stdout=file, stderr=file)
        if failed:
            ending = "".join(log.read_text(errors="replace").splitlines(keepends=True)[-60:])
            sys.exit(f"{ending}vllm-hack: the build failed, and the last good one stays. Its log is {log}")
        kept = self.folder / "compiled" / Path(recipe["built"]).name
        shutil.rmtree(kept, ignore_errors=True)
        kept.parent.mkdir(exist_ok=True)
        out.rename(kept)
        records = re.findall(r"(?m)^# (.*)\n((?:\w.*\n)*)", (work / "ccache.log").read_text())
        return [source for source, counts in records if "cache_miss" in counts.split()]

    def build(self) -> None:
        parts: dict[str, tuple[Path, Sequence[str]]] = {"vllm": (self.tree, VLLM_INPUTS)}
        if self.checkout and self.settings["ours"]:
            parts["ours"] = (self.checkout, OUR_INPUTS)
        for name, (root, inputs) in parts.items():
            whose, start = "vLLM's" if name == "vllm" else "our", time.monotonic()
            say(f"building {whose} kernels")
            sources = [Path(source).name for source in self.compile(name, root, inputs)]
            self.link()
            say(f"compiled {', '.join(sources) or 'nothing'}, in {time.monotonic() - start:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(prog="vllm-hack", description=__doc__)
    parser.add_argument("--settings", type=Path, required=True, help=argparse.SUPPRESS)
    commands = parser.add_subparsers(dest="command", required=True)
    init = commands.add_parser(
        "init", help="use the vLLM in DIR; if there is none, lay out the patched source there"
    )
    init.add_argument("tree", metavar="DIR", nargs="?", type=Path, help="default: .hack/vllm")
    commands.add_parser("build", help="compile the kernels that you have edited, vLLM's and ours")
    commands.add_parser("status", help="say which tree is in use, and take in the files that are new in it")
    call = parser.parse_args()
    place = Workplace(Path(os.environ["VLLM_HACK"]), json.loads(call.settings.read_text()))
    if call.command == "init":
        place.init((call.tree or place.folder.parent / "vllm").resolve())
    if not place.tree.is_dir():
        shutil.rmtree(place.folder / "site", ignore_errors=True)
        say("`vllm` is the flake's build until you run `vllm-hack init`")
        sys.exit(call.command == "build")
    if call.command == "build":
        place.build()
    else:
        place.link()
        say(f"`vllm` runs {place.tree.resolve()}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"vllm-hack: {error}")
