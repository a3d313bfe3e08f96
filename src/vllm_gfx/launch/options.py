"""The options that several commands share, and their completion."""

import contextlib
import math
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from vllm_gfx import card_names
from vllm_gfx.launch import flags
from vllm_gfx_hardware import targets

PASS_ON = {
    "ignore_unknown_options": True,
    "help_option_names": ["--help"],
    "token_normalize_func": lambda name: name.replace("_", "-"),
}
"""The settings of a command that hands the flags that it does not know to vLLM."""


class Number(click.FloatRange):
    """click's own lets NaN through."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        with contextlib.suppress(ValueError):
            if not math.isnan(float(value)):
                return super().convert(value, param, ctx)
        self.fail(f"{value!r} is not a number such as 2 or 0.5", param, ctx)


class TargetList(click.ParamType):  # type: ignore[type-arg]  # It is generic only in recent releases.
    name = "list"

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[str, ...]:
        try:
            return targets.parse_list(value)
        except targets.UnknownTarget as error:
            chips = card_names.search(value)
            meant = {each.name if each.name in targets.table() else each.compatible for each in chips} - {
                None
            }
            hint = f". For {value}, write {meant.pop()}" if len(meant) == 1 else ""
            self.fail(f"{error}{hint}", param, ctx)

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        done, comma, last = incomplete.rpartition(",")
        return [CompletionItem(done + comma + name) for name in targets.table() if name.startswith(last)]


class TakesVllmFlags(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """click would find a -h of its own inside vLLM's -dph."""
        return super().parse_args(ctx, ["--help" if word == "-h" else word for word in args])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        ours = {item.value: item for item in super().shell_complete(ctx, incomplete)}
        theirs = [
            name
            for name in (*flags.known(), *flags.OURS, "--targets")
            if incomplete and name.startswith(incomplete)
        ]
        return list(({name: CompletionItem(name) for name in theirs} | ours).values())


def a_file(_ctx: click.Context, _param: click.Parameter, incomplete: str) -> list[CompletionItem]:
    return [CompletionItem(incomplete, type="file")]


sysroot = click.option(
    "--sysroot",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default="/",
    help="Read sys/, dev/ and proc/ under this folder.",
)
target_list = click.option(
    "--targets",
    "--target",
    "names",
    type=TargetList(),
    help="What the build covers. By default, its manifest says.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
