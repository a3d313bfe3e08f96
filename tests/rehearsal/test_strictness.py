"""The rehearsal gives a build no more than nixpkgs would."""

import pytest

from dev.setup import locked
from rehearsal.driver import build, derivation

ABSENT = ("/usr/bin", "/lib64/ld-linux-x86-64.so.2", "/usr/include", "/bin/bash", "/etc/ssl")


@pytest.fixture(scope="module")
def seen(nix):
    """What a build with no inputs finds."""
    script = f"""
        mkdir $out; cd $out
        for path in {" ".join(ABSENT)} /bin/sh; do if [ -e $path ]; then echo $path; fi; done > paths
        type -p python3 git cmake ninja which perl sed > programs || true
        (cd ${{pkgs.rocmPackages.clr}}/include; ls) > headers
        c++ -dumpversion > versions
        ${{pkgs.rocmPackages.clr}}/llvm/bin/clang++ -dumpversion >> versions
        ${{pkgs.python3.interpreter}} --version >> versions
        for compiler in c++ ${{pkgs.rocmPackages.clr}}/llvm/bin/clang++; do
          for header in vector hip/hip_version.h thrust/version.h zlib.h; do
            if echo "#include <$header>" | $compiler -E -xc++ - > /dev/null; then echo $header; fi
          done
        done > included"""
    folder = build(nix, derivation(nix, f"pkgs.runCommandCC \"strictness\" {{ }} ''{script}''"))
    return {file.name: file.read_text().split() for file in folder.iterdir()}


def test_there_is_no_program_of_this_machines(seen):
    assert seen["paths"] == ["/bin/sh"]
    assert [path.rpartition("/")[2] for path in seen["programs"]] == ["sed"]


def test_a_compiler_finds_only_the_standard_headers(seen):
    assert seen["included"] == ["vector", "vector"]
    assert seen["headers"] == ["hip", "rocm-core"]


def test_the_versions_are_those_of_the_lock(seen):
    gcc, clang, _, python = seen["versions"]
    assert (gcc, clang.partition(".")[0]) == (str(locked.GCC), str(locked.LLVM))
    assert python.startswith(f"{locked.PYTHON}.")
