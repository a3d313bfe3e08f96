import json
import warnings
from pathlib import Path

import pytest

from dev.setup import nix as nix_tools
from nix.stand_in import project


@pytest.fixture(scope="session")
def nix():
    return nix_tools.find()


@pytest.fixture(scope="session")
def nixpkgs():
    try:
        return nix_tools.nixpkgs()
    except nix_tools.NoNixpkgs as error:
        warnings.warn(f"THE FLAKE WAS NOT EVALUATED: {error}", stacklevel=1)
        pytest.skip(f"THE FLAKE WAS NOT EVALUATED: {error}")


@pytest.fixture(scope="session")
def evaluate(nix, nixpkgs):
    """Evaluate an expression in which `pkgs`, `lib`, `flake` and `flakeAt PATH` are bound."""

    def evaluate(expression, *flags, may_build=False):
        outputs = json.dumps(str(Path(__file__).with_name("outputs.nix")))
        return nix.evaluate(
            f"with import {outputs} {json.dumps(str(nixpkgs))}; {expression}",
            *([] if may_build else ["--read-only", "--option", "allow-import-from-derivation", "false"]),
            *flags,
        )

    return evaluate


@pytest.fixture
def checkout(tmp_path):
    """A copy of the project that a test may change."""
    return project.copy(tmp_path / "checkout")
