"""A pytest plugin that writes each result down at once, so that a run that is cut short keeps them."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import pytest


@dataclass(frozen=True)
class Result:
    test: str
    outcome: str
    """"passed", "failed" or "skipped"."""
    reason: str
    measured: dict[str, str]


def result(report: pytest.TestReport | pytest.CollectReport) -> Result:
    file, marks, name = report.nodeid.partition("::")
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple | list) else report.longreprtext
    return Result(
        test=file.removesuffix(".py").replace("/", ".") + marks + name,
        outcome=report.outcome,
        reason="" if report.passed else reason.removeprefix("Skipped: "),
        measured={key: str(value) for key, value in getattr(report, "user_properties", [])},
    )


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path

    def pytest_runtest_logreport(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        if not report.passed or report.when == "call":
            with self.path.open("a") as file:
                print(json.dumps(asdict(result(report))), file=file)

    pytest_collectreport = pytest_runtest_logreport


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--journal", type=Path, help="the file to which each result is added")


def pytest_configure(config: pytest.Config) -> None:
    if (path := config.getoption("--journal")) and not hasattr(config, "workerinput"):
        config.pluginmanager.register(Journal(path))


def read(path: Path) -> list[Result]:
    """A test's first failure counts, even if it came as the test was torn down."""
    results: dict[str, Result] = {}
    for line in path.read_text().split("\n")[:-1]:  # The last line may be unfinished.
        each = Result(**json.loads(line))
        if each.test not in results or results[each.test].outcome != "failed":
            results[each.test] = each
    return list(results.values())
