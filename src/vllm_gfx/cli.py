"""The vllm-gfx command. A subcommand is imported only when it is called, which keeps the launcher quick."""

import importlib
import pkgutil

import click

from vllm_gfx import commands


class Subcommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return command


@click.group(cls=Subcommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="vllm-gfx")
def main() -> None:
    """Launch and check vLLM on AMD GPUs.

    Exit status: 0 fine, 1 something is wrong with what was examined, 2 a wrong call.
    """
