"""The interpreter's tests run on one chip of each kind. CI has the two that have no matrix unit."""

import pytest

SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in ("gfx90a", "gfx1100", "gfx1151", "gfx1201")]


@pytest.fixture(scope="session", params=["gfx906", "gfx1030", *SLOW])
def chip(request):
    return request.param
