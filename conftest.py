"""--targets chooses the GPU targets for each test that takes `target`; --slow adds the slow tests."""

import pytest

from dev.setup.workspace import Unavailable
from vllm_gfx_hardware import targets


def pytest_addoption(parser):
    parser.addoption("--targets", default="gfx906", help='comma-separated GPU targets, or "all"')
    parser.addoption("--slow", action="store_true", help="also run the tests that are too slow for CI")
    parser.addoption(
        "--require-tools", action="store_true", help="fail, and do not skip, where a tool is unavailable"
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A test that needs what this machine cannot get is skipped. The error may come from a child process."""
    report = yield
    if report.failed and call.excinfo and not item.config.getoption("--require-tools"):
        lines = [line for line in str(call.excinfo.value).splitlines() if Unavailable.MARK in line]
        if lines:
            report.outcome, report.longrepr = "skipped", (str(item.path), item.location[1] + 1, lines[-1])
    return report


def pytest_collection_modifyitems(config, items):
    slow = [item for item in items if item.get_closest_marker("slow")]
    if slow and not config.getoption("--slow"):
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if item not in slow]


def pytest_generate_tests(metafunc):
    if "target" in metafunc.fixturenames and "target" not in parametrized(metafunc):
        more = [name for mark in metafunc.definition.iter_markers("also_for") for name in mark.args]
        metafunc.parametrize("target", dict.fromkeys(chosen_targets(metafunc.config) + more), scope="session")


def parametrized(metafunc):
    lists = (mark.args[0] for mark in metafunc.definition.iter_markers("parametrize"))
    return {
        name.strip() for names in lists for name in (names.split(",") if isinstance(names, str) else names)
    }


def chosen_targets(config):
    text = config.getoption("--targets")
    try:
        names = targets.table() if text.lower() == "all" else targets.parse_list(text)
    except targets.UnknownTarget as error:
        raise pytest.UsageError(str(error)) from error
    return [name for name in names if targets.table()[name].is_gpu]
