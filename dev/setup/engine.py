"""The patched CPU engine without Nix, and the environment that the tests run in."""

import os
import shutil
import sys
import tempfile
import tomllib
import zipfile
from configparser import ConfigParser
from pathlib import Path

from dev.setup import cpu_extension, pypi, series, source, wheels
from dev.setup.wheels import SITE_PACKAGES
from dev.setup.workspace import PINS, ROOT, digest, run, step

ENGINE_GROUPS = ("engine", "tool", "build")
MEDIA = ("torchvision", "torchaudio")
TEST_GROUPS = ("rocm", "aiter", "test", "lint")


def torch() -> Path:
    """An environment with torch alone. pip installs it, so that its settings can choose a CPU build."""

    def install(out: Path) -> None:
        wheels.create_venv(out)
        wanted = f"torch=={PINS['torch']['version']}"
        run(*pypi.pip(), "--python", out / "bin/python", "install", "--no-compile", wanted)

    return step("torch", digest(sys.version, PINS["torch"]), install)


def dependencies() -> Path:
    wanted, base = wheels.requirements(ENGINE_GROUPS), torch()
    return step(
        "dependencies", digest(wanted, str(base)), lambda out: wheels.create_venv(out, wanted, [base])
    )


def media() -> Path:
    """An environment with the Python of torchvision and torchaudio, which prepares images and sound.

    PyPI's builds of their compiled parts load only beside a CUDA build of torch, and vLLM calls none of them.
    """

    def install(out: Path) -> None:
        for project in MEDIA:
            with zipfile.ZipFile(pypi.pinned(project)) as wheel:
                wheel.extractall(
                    out / SITE_PACKAGES, [name for name in wheel.namelist() if ".so" not in name]
                )
        # It describes the compiled operators to torch.compile, and fails on finding none.
        (out / SITE_PACKAGES / "torchvision/_meta_registrations.py").write_text("")

    return step("media", digest(SITE_PACKAGES, [PINS[project] for project in MEDIA]), install)


def install_source(tree: Path, environment: Path, env: dict[str, str]) -> None:
    """Build a source tree's Python package into an environment, from a scratch copy of it."""
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(tree, scratch, dirs_exist_ok=True)
        python = environment / "bin/python"
        flags = ["--no-deps", "--no-build-isolation", "--no-cache", "--link-mode=copy"]
        wheels.uv("pip", "install", "--python", python, *flags, scratch, env=env)


def engine() -> Path:
    """The environment whose bin/vllm is the patched engine for the CPU. It has no Triton."""
    patches, layers = series.select(["cpu"]), [dependencies(), media(), torch()]

    def install(out: Path) -> None:
        tree = source.with_patches(patches)
        extension = cpu_extension.build(tree, torch() / SITE_PACKAGES / "torch", dependencies() / "bin/ninja")
        wheels.create_venv(out, on_top_of=layers)
        build = {
            "VLLM_TARGET_DEVICE": "empty",
            "VLLM_VERSION_OVERRIDE": f"{PINS['vllm']['version']}+cpu",
            "RUSTC": "false",  # With no Rust compiler, the optional Rust front end is skipped.
        }
        install_source(tree, out, build)
        shutil.copy(extension, out / SITE_PACKAGES / "vllm")

    return step("engine", digest(source.key(patches), *cpu_extension.RECIPE, str(layers)), install)


def test_environment() -> Path:
    """The engine's dependencies with Triton, FlyDSL, pytest and the linters. It has no vLLM."""
    wanted, layers = wheels.requirements(TEST_GROUPS, less=ENGINE_GROUPS), [dependencies(), torch()]
    return step("tests", digest(wanted, str(layers)), lambda out: wheels.create_venv(out, wanted, layers))


def metadata() -> Path:
    """What installing the tool would add to its sources, so that vLLM finds our plugins in a checkout."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

    def write(out: Path) -> None:
        (folder := out / f"vllm_gfx-{project['version']}.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
        groups = ConfigParser()
        groups.read_dict(project["entry-points"])
        with (folder / "entry_points.txt").open("w") as file:
            groups.write(file)

    return step("metadata", digest(project["version"], project["entry-points"]), write)


def variables(*environments: Path) -> dict[str, str]:
    """Our own variables, with these environments' commands and this checkout's tool first."""
    commands = [str(environment / "bin") for environment in (*environments, dependencies())]
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return {
        "VLLM_NO_USAGE_STATS": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        **inherited,  # Nothing is compiled at install, so a start with no bytecode cache would stay slow.
        "PATH": os.pathsep.join([*commands, os.environ.get("PATH", os.defpath)]),
        "PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT / "kernels"), str(metadata())]),
    }
