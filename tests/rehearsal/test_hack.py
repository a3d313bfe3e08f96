"""`nix develop .#hack-<target>`, in a copy of the project. `-s` shows the times."""

import re
import subprocess
import time

import pytest

from nix.stand_in import project
from rehearsal.driver import answer, build, variables


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(project.copy(tmp_path / "checkout"))
    subprocess.run("git init -q && git add -A", shell=True, check=True)
    return tmp_path / "checkout"


def inside(nix, target, *command):
    """The status, and all that it printed."""
    argv = nix.command("develop", f".#hack-{target}", "-c", *command)
    done = subprocess.run(
        argv, env=variables(nix), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    return done.returncode, done.stdout


def compiled(nix, target, line="vllm-hack build"):
    """For each build, the sources that it compiled."""
    status, said = inside(nix, target, "bash", "-c", line)
    assert status == 0, said
    print(*re.findall("vllm-hack: compiled.*", said), sep="\n")
    return re.findall(r"compiled (.*), in \d+ s", said)


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new, 1))


def test_an_edit_changes_what_is_served_and_becomes_a_patch(nix, model, checkout, tmp_path):
    build(nix, ".#devShells.x86_64-linux.hack-cpu")
    assert inside(nix, "cpu", "vllm-hack", "build")[0] == 1
    assert inside(nix, "cpu", "vllm-hack", "init")[0] == 0
    tree = checkout / ".hack/vllm"

    edit(
        tree / "vllm/outputs.py",
        "    def finished(self)",
        '    def __post_init__(self):\n        self.text += " (edited)"\n\n    def finished(self)',
    )
    edit(tree / "csrc/cpu/layernorm.cpp", "namespace {", "// An edit.\nnamespace {")
    assert compiled(nix, "cpu") == ["layernorm.cpp"]
    start = time.monotonic()
    said = answer(nix, nix.command("develop", ".#hack-cpu", "-c", "vllm", "serve", model), tmp_path / "log")
    print(f"the edited engine answered after {time.monotonic() - start:.0f} s")
    assert "Paris" in said and said.endswith(" (edited)")

    with (checkout / "pkgs/vllm/patches/series.toml").open("a") as series:
        series.write(
            '\n[[patch]]\nname = "mine"\ntargets = ["cpu"]\nreason = "r"\nupstream = "u"\ntest = "t"\n'
        )
    subprocess.run(["scripts/save-patch", "mine", tree], check=True)
    patch = (checkout / "pkgs/vllm/patches/mine.patch").read_text()
    assert re.findall(r"(?m)^\+\+\+ b/(.*)", patch) == ["csrc/cpu/layernorm.cpp", "vllm/outputs.py"]


def test_a_users_own_tree_is_not_written_to_and_a_failed_build_loses_nothing(nix, checkout, tmp_path):
    build(nix, ".#devShells.x86_64-linux.hack-cpu")
    status, said = inside(nix, "cpu", "vllm-hack", "init", "docs")
    assert (status, "not vLLM's source" in said) == (1, True)

    tree = tmp_path / "my vllm"
    assert inside(nix, "cpu", "vllm-hack", "init", str(tree))[0] == 0
    edit(tree / "csrc/cpu/layernorm.cpp", "namespace {", "#error planted\nnamespace {")
    before = sorted(tree.rglob("*"))
    status, said = inside(nix, "cpu", "vllm-hack", "build")
    assert (status, "planted" in said, sorted(tree.rglob("*"))) == (1, True, before)
    where = "import os, vllm; print(os.path.realpath(vllm.__file__))"
    assert str(tree) in inside(nix, "cpu", "python", "-c", where)[1].splitlines()[-1]


@pytest.mark.slow
def test_an_edit_to_a_gpus_kernel_compiles_one_object(gfx906, checkout):
    build(gfx906, ".#devShells.x86_64-linux.hack-gfx906")
    assert inside(gfx906, "gfx906", "vllm-hack", "init")[0] == 0
    edit(
        checkout / ".hack/vllm/csrc/pos_encoding_kernels.cu",
        "namespace vllm {",
        "// An edit.\nnamespace vllm {",
    )
    ours = "kernels/vllm_gfx_kernels/dot_gemm/dot_gemm.hip"  # Edited in the shell, or the flake would compile it.
    edited = f"echo '// An edit.' >> {ours} && vllm-hack build && git checkout {ours}"
    assert compiled(gfx906, "gfx906", edited) == ["pos_encoding_kernels.hip", "dot_gemm.hip"]
    load = "import vllm._C_stable_libtorch as C, os; print(os.path.realpath(C.__file__))"
    assert "/.hack/gfx906/compiled/" in inside(gfx906, "gfx906", "python", "-c", load)[1]
