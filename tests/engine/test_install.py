"""pip installs the tool and its dependencies into an empty environment, and it works outside the checkout."""

import os
import shutil
import subprocess
import venv

import pytest

from dev.setup import pypi
from dev.setup.wheels import SITE_PACKAGES
from dev.setup.workspace import ROOT, run


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed to a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "src", folder / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run(*git, *arguments, cwd=folder)
    return folder


def wheel(repository, folder):
    run(*pypi.pip(), "wheel", "--no-deps", "--wheel-dir", folder, repository)
    return next(folder.glob("vllm_gfx-*.whl"))


def git_url(repository, _folder):
    return f"git+{repository.as_uri()}"


def files(package):
    return {path.relative_to(package) for path in package.rglob("*.*") if path.suffix != ".pyc"}


@pytest.mark.parametrize("source", [wheel, pytest.param(git_url, marks=pytest.mark.slow)])
def test_the_installed_tool_works(source, repository, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    environment = tmp_path / "venv"
    venv.create(environment, symlinks=True)
    run(
        *pypi.pip(),
        "--python",
        environment / "bin/python",
        "install",
        "--no-compile",
        source(repository, tmp_path),
    )
    assert files(environment / SITE_PACKAGES / "vllm_gfx") == files(repository / "src/vllm_gfx")

    def tool(*arguments, log=""):
        argv, env = [environment / "bin/vllm-gfx", *arguments], {"PATH": os.defpath}
        return subprocess.run(argv, input=log, cwd=tmp_path, env=env, capture_output=True, text=True).stdout

    usage = tool("--help")  # Listing the commands imports each of them.
    assert all(f"\n  {path.stem} " in usage for path in repository.glob("src/vllm_gfx/commands/[a-z]*.py"))
    assert "gfx906" in tool("targets", "mi50")
    assert "Triton 3.8" in tool("explain", log="error: unsupported target: 'gfx906'")
