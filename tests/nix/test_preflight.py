"""`nix run .#preflight-<target>`, as the GitHub workflow calls it, against real binary caches in folders."""

import socket

import pytest
import yaml

from dev.setup.workspace import ROOT
from nix.stand_in import project

PACKAGES = "path:$HOME/../nixpkgs#legacyPackages.x86_64-linux"
LARGE = {"torch": f"{PACKAGES}.python3Packages.torch", "AOTriton": f"{PACKAGES}.rocmPackages.aotriton"}
STEPS = yaml.safe_load((ROOT / ".github/workflows/ci.yml").read_text())["jobs"]["build"]["steps"]
FIRST_COMMAND = next(step["run"] for step in STEPS if "run" in step)


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    return project.create(tmp_path_factory.mktemp("preflight"))


def ask(user, cache, target="gfx906"):
    return user.shell(
        FIRST_COMMAND, f"substituters = {cache}?trusted=1", "download-attempts = 1", TARGET=target
    )


@pytest.mark.parametrize(
    ("cached", "compiled"),
    [([], ["torch", "AOTriton"]), (["AOTriton"], ["torch"]), (["torch", "AOTriton"], [])],
    ids=["neither", "one", "both"],
)
def test_it_says_what_the_cache_lacks_and_fetches_nothing(user, tmp_path, cached, compiled):
    packages = " ".join(LARGE[name] for name in cached)
    filled = user.shell(f"nix copy --to file://{tmp_path} {packages}; nix store gc" if cached else "true")
    assert filled.returncode == 0, filled.stderr
    done = ask(user, f"file://{tmp_path}")
    assert [name for name in LARGE if f"{name} WOULD BE COMPILED" in done.stdout] == compiled
    assert done.returncode == bool(compiled), done.stderr
    assert ("unpacked" in done.stdout) == bool(cached)
    assert [path for name in LARGE for path in user.folder.glob(f"store/*-{name.lower()}")] == []


def test_it_names_what_else_would_be_compiled(user, tmp_path):
    """rocBLAS stands for whatever nixpkgs marks as a long build."""
    cached = " ".join(LARGE.values())
    assert user.shell(f"nix copy --to file://{tmp_path} {cached}; nix store gc").returncode == 0
    done = ask(user, f"file://{tmp_path}")
    assert "would be compiled: amdsmi, torchvision." in done.stdout
    assert (done.returncode, "WOULD BE" in done.stdout) == (0, False)
    done = ask(user, f"file://{tmp_path}/empty")
    assert "rocblas WOULD BE COMPILED" in done.stdout


def test_a_cache_that_cannot_be_reached_is_named(user):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}"
        done = ask(user, address, "cpu")
    assert done.returncode
    assert address in done.stdout + done.stderr.partition("preflight:")[2]
