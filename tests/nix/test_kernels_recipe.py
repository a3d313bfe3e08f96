"""pkgs/vllm/kernels.nix calls CMake itself, so what it repeats of setup.py is compared with setup.py."""

import ast

import pytest

from dev.setup import source
from dev.setup.workspace import ROOT, run
from nix.stand_in import project

FOLDER = ROOT / "pkgs/vllm"


def extensions(device):
    """Runs the statements of setup.py that fill ext_modules."""
    statements = [
        statement
        for statement in ast.parse((source.sdist() / "setup.py").read_text()).body
        if isinstance(statement, ast.If) and "ext_modules.append" in ast.unparse(statement)
    ]
    names = {
        "ext_modules": [],
        "CMakeExtension": lambda name, optional=False: name.removeprefix("vllm."),
        "_build_custom_ops": lambda: True,
        **{f"_is_{kind}": lambda kind=kind: kind == device for kind in ("cpu", "cuda", "hip", "xpu")},
    }
    exec(ast.unparse(statements), names)
    return sorted(names["ext_modules"])


def test_the_components_are_setup_pys():
    assert project.CMAKE["components"] == extensions("hip")


@pytest.mark.parametrize(("cores", "gib", "jobs"), [(32, 16, 5), (4, 64, 4), (8, 2, 1)])
def test_jobs_are_limited_by_memory(tmp_path, cores, gib, jobs):
    (tmp_path / "meminfo").write_text(f"MemTotal:  999999999 kB\nMemAvailable:   {gib * 2**20} kB\n")
    assert run("bash", FOLDER / "jobs.sh", str(cores), tmp_path / "meminfo") == f"{jobs}\n"
