"""Check cells of the table of models, and record each as it ends. A cell takes from ten seconds to some minutes."""

import argparse
import fcntl
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from dev.fake_gpu import rocm_platform
from dev.setup import command
from dev.setup.workspace import Failure, say
from vllm_gfx import models
from vllm_gfx.models import cells, formats
from vllm_gfx.models.cells import CELLS, Cell
from vllm_gfx_hardware import targets

MEMBERS = {name: keys for family in models.table().values() for name, keys in family.models.items()}


def record(cell: Cell, is_known: bool = True) -> None:
    """One line for each cell. Several checkers may run at once."""
    with CELLS.open("r+", encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        found = {(each["target"], each["model"], each["format"]): each for each in json.load(file)}
        found.pop((cell.target, cell.model, cell.format), None)
        entries = [*found.values(), *([asdict(cell)] if is_known else [])]
        file.seek(0)
        file.write("[\n" + ",\n".join(sorted(map(json.dumps, entries))) + "\n]\n")
        file.truncate()


def wanted(target: str, call: argparse.Namespace) -> Iterator[tuple[str, str]]:
    for name in call.model or MEMBERS:
        for key in call.format or MEMBERS[name]:
            if key in MEMBERS[name] and (call.again or cells.cell(target, name, key).support == "unknown"):
                yield name, key


def check_all(target: str, pairs: Sequence[tuple[str, str]]) -> int:
    """Returns how many could not be checked."""
    from dev.models import check

    gpu, failures = check.pretend(target), 0
    for name, key in pairs:
        try:
            record(cell := check.check(gpu, target, name, key))
            say(f"{target} {name} {key}: {cell.support} {cell.reason} {cell.limits or ''}".rstrip())
        except (rocm_platform.ChildFailed, Failure) as error:
            failures += 1
            record(Cell(target, name, key), is_known=False)
            say(f"{target} {name} {key} could not be checked:\n{error}")
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/models", description=__doc__)
    parser.add_argument("targets", metavar="TARGETS", nargs="?", default=",".join(targets.gpu_targets()))
    parser.add_argument("--model", nargs="+", choices=MEMBERS, metavar="NAME", help=", ".join(MEMBERS))
    parser.add_argument("--format", nargs="+", choices=formats.FORMATS)
    parser.add_argument("--again", action="store_true", help="check the recorded cells too")
    call = parser.parse_args()
    try:
        names = [name for name in targets.parse_list(call.targets) if name != "cpu"]
    except targets.UnknownTarget as error:
        parser.error(str(error))
    work = {name: list(wanted(name, call)) for name in names}
    failures = sum(rocm_platform.forked(check_all, name, pairs) for name, pairs in work.items() if pairs)
    print("Now run: scripts/docs", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    command.exit_with(main)
