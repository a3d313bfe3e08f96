import pytest

from dev.setup import rehearsal, small_models


@pytest.fixture(scope="session")
def nix():
    return rehearsal.start()


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return small_models.download(str(tmp_path_factory.mktemp("model")))


@pytest.fixture(scope="session")
def gfx906(nix, request):
    """The Nix for gfx906's outputs. With --slow it builds vLLM's kernels whole."""
    return rehearsal.start(whole=True) if request.config.getoption("--slow") else nix
