"""A copy of the project whose nixpkgs is the stand-in, with a Nix store of its own."""

import json
import os
import platform
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

from dev.setup import engine, nix, wheels
from dev.setup.workspace import PINS, ROOT, run

HERE = Path(__file__).parent
CMAKE = tomllib.loads((ROOT / "pkgs/vllm/cmake.toml").read_text())
FLAKE = """{ outputs = _: {
  legacyPackages.x86_64-linux = import ./. (builtins.fromJSON (builtins.readFile ./host.json));
}; }"""


def copy(folder: Path) -> Path:
    ignore = shutil.ignore_patterns(".git", ".*_cache", "__pycache__", ".venv", "result", "result-*")
    shutil.copytree(ROOT, folder, ignore=ignore)
    run("chmod", "-R", "u+w", folder)
    return folder


def host() -> dict[str, object]:
    programs = {
        name: str(shutil.which(name)) for name in ("bash", "cp", "git", "grep", "gzip", "patch", "sed", "tar")
    }
    return {
        "programs": programs | {"python": os.path.realpath(sys.executable)},
        "path": os.pathsep.join(sorted({os.path.dirname(path) for path in programs.values()})),
        "python": sys.executable,
        "version": platform.python_version(),
        "sitePackages": wheels.SITE_PACKAGES,
        "torch": PINS["torch"]["version"],
        "bootstrap": str(wheels.bootstrap()),
        "engine": str(engine.engine()),
        "extensions": [name for name in CMAKE["components"] if name not in CMAKE["optional"]],
    }


@dataclass(frozen=True)
class Project:
    folder: Path
    """Holds the checkout, the store, a home, and a bin/ that has only Nix."""

    @property
    def checkout(self) -> Path:
        return self.folder / "checkout"

    def shell(self, line: str, *settings: str, **variables: str) -> subprocess.CompletedProcess[str]:
        """What a user gets for typing this in the checkout, with nothing but Nix on any path."""
        env = {
            "NIX_CONFIG": "\n".join([*nix.SETTINGS, *nix.ALONE, "sandbox = false", *settings]),
            **{
                f"NIX_{part.upper()}_DIR": str(self.folder / part)
                for part in ("store", "state", "log", "conf")
            },
            "HOME": str(self.folder / "home"),
            "PATH": str(self.folder / "bin"),
            "HF_HUB_OFFLINE": "1",
            "VLLM_NO_USAGE_STATS": "1",
        }
        argv = [str(shutil.which("bash")), "--norc", "-ec", line]
        return subprocess.run(argv, cwd=self.checkout, env=env | variables, capture_output=True, text=True)


def create(folder: Path) -> Project:
    project = Project(folder)
    for name in ("bin", "home", "nixpkgs"):
        (folder / name).mkdir()
    for name in ("nix", "nix-store"):
        (folder / "bin" / name).symlink_to(nix.find().program)
    for name in ("default.nix", "lib.nix", "link.py"):
        shutil.copy(HERE / name, folder / "nixpkgs")
    (folder / "nixpkgs/host.json").write_text(json.dumps(host()))
    (folder / "nixpkgs/flake.nix").write_text(FLAKE)
    copy(project.checkout)
    locking = project.shell('nix flake lock --offline --override-input nixpkgs "path:$HOME/../nixpkgs"')
    assert locking.returncode == 0, locking.stderr
    return project
