import pytest

from vllm_gfx_card import reference
from vllm_gfx_hardware import targets


def pytest_configure(config):
    config.addinivalue_line("markers", "triton: needs none of vLLM's compiled kernels, only Triton")


@pytest.fixture(autouse=True)
def card(request):
    """The target under test."""
    name = request.config.getoption("--card", None)
    if not name:
        pytest.skip("needs an AMD GPU: see docs/card-checks.md")
    return targets.table()[name]


@pytest.fixture
def fp8(card):
    if card.fp8 == "none":
        pytest.skip(f"{card.name} has no fp8")
    return reference.fp8_dtype(card)


@pytest.fixture
def compare(record_property):
    """Holds a result to its float64 reference, and puts the error in the report."""

    def within(actual, expected, limit=None):
        limit = limit or reference.limit(actual.dtype)
        error = reference.error(actual, expected)
        record_property("error", error)
        record_property("limit", limit)
        assert error <= limit

    return within
