"""A test that takes `target` runs once for each GPU target in --targets."""

import pytest

from vllm_gfx import targets


def pytest_addoption(parser):
    parser.addoption("--targets", default="gfx906", help='comma-separated GPU targets, or "all"')


def pytest_generate_tests(metafunc):
    marked = any("target" in mark.args[0].split(",") for mark in metafunc.definition.iter_markers("parametrize")
                 if isinstance(mark.args[0], str))
    if "target" in metafunc.fixturenames and not marked:
        metafunc.parametrize("target", chosen_targets(metafunc.config), scope="session")


def chosen_targets(config):
    text = config.getoption("--targets")
    try:
        names = targets.table() if text.lower() == "all" else targets.parse_list(text)
    except targets.UnknownTarget as error:
        raise pytest.UsageError(str(error)) from error
    return [name for name in names if targets.table()[name].is_gpu]
