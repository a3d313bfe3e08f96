import pytest

from dev.setup import linters
from dev.setup.workspace import ROOT, run

# They have no suffix, so neither ruff nor mypy would find them.
SCRIPTS = sorted(path for path in (ROOT / "scripts").iterdir() if path.is_file())


@pytest.mark.parametrize("command", [["check"], ["format", "--check"]], ids=["check", "format"])
def test_ruff(command):
    run("ruff", *command, "--no-cache", ".", *SCRIPTS, cwd=ROOT)


def test_imports_point_one_way():
    assert " 0 broken" in run("lint-imports", "--no-cache", cwd=ROOT)


def test_mypy(tmp_path):
    cache = f"--cache-dir={tmp_path}"
    assert run("mypy", cache, cwd=ROOT).startswith("Success")
    assert run("mypy", cache, "--scripts-are-modules", *SCRIPTS, cwd=ROOT).startswith("Success")


@pytest.mark.parametrize(
    "command",
    [
        "statix check .",
        "deadnix --fail .",
        "actionlint "
        + " ".join(sorted(f".github/workflows/{file.name}" for file in ROOT.glob(".github/workflows/*"))),
    ],
)
def test_the_other_linters_find_nothing(command):
    linter, *arguments = command.split()
    assert not run(linters.find(linter), *arguments, cwd=ROOT)
