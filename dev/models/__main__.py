"""Start each model of the table on the fake GPU, in each format, and compare what happens with what is expected.

A cell takes from ten seconds to some minutes, and the whole table takes hours.
"""

import argparse
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from dev.fake_gpu import rocm_platform
from dev.models import matrix
from dev.setup import command
from dev.setup.workspace import Failure, say
from vllm_gfx.models import cells, formats
from vllm_gfx.models.cells import Cell
from vllm_gfx_hardware import targets


def check_all(target: str, pairs: Iterable[tuple[str, str]], report: Path) -> int:
    """Adds a row to the report as each cell ends, and returns how many are not as expected."""
    from dev.models import check

    gpu, failures = check.set_up_fake_gpu(target), 0
    for name, key in pairs:
        try:
            faults = matrix.faults(found := check.check(gpu, target, name, key))
        except (rocm_platform.ChildFailed, Failure) as error:
            say(str(error))
            found, faults = Cell(target, name, key), [f"not checked: {str(error).strip().splitlines()[-1]}"]
        failures += bool(faults)
        say(f"{target} {name} {key}: {found.support}" + "".join(f"\n  FAILED: {each}" for each in faults))
        with report.open("a", encoding="utf-8") as file:
            file.write(matrix.row(found, faults))
    return failures


def selected(names: Sequence[str] | None, keys: Sequence[str] | None) -> list[tuple[str, str]]:
    pairs = ((name, key) for name in names or cells.members() for key in cells.members()[name])
    return list(
        dict.fromkeys((cells.checked_as(name), key) for name, key in pairs if not keys or key in keys)
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/models", description=__doc__)
    parser.add_argument("targets", metavar="TARGETS", nargs="?", default=",".join(targets.gpu_targets()))
    parser.add_argument("--model", nargs="+", choices=cells.members(), metavar="NAME", help="%(choices)s")
    parser.add_argument("--format", nargs="+", choices=formats.FORMATS)
    parser.add_argument("--report", type=Path, default="models-report.md", help="by default, %(default)s")
    parser.add_argument("--list", action="store_true", help="only print the targets that would run, as JSON")
    call = parser.parse_args()
    try:
        names = matrix.distinct(targets.parse_list(call.targets))
    except targets.UnknownTarget as error:
        parser.error(str(error))
    if call.list:
        print(json.dumps(names))
        return 0
    if not (names and (pairs := selected(call.model, call.format))):
        parser.error("the table of models has no such cell")
    call.report.write_text(matrix.heading(), encoding="utf-8")
    failures = sum(rocm_platform.forked(check_all, name, pairs, call.report) for name in names)
    say(f"{failures} of {len(names) * len(pairs)} cells are not as expected. The report is {call.report}.")
    return 1 if failures else 0


if __name__ == "__main__":
    command.exit_with(main)
