"""How the commands of our packages, shells and image start.

`vllm` below is their `vllm` command. Each of the others runs as `python -m vllm_gfx.launch.entry PROGRAM ...`.
"""

import os
import sys

from vllm_gfx.launch import ambient, build
from vllm_gfx.launch.host import Host
from vllm_gfx_hardware import this_process


def prepare() -> None:
    os.environ.update(ambient.variables(Host(this_process.gpus()), build.read(None, os.environ), os.environ))


def vllm() -> None:
    """Hands `vllm serve` to the launcher, which plans and then runs this command again."""
    if os.environ.pop(build.PLANNED, None) is None:
        if sys.argv[1:2] == ["serve"]:
            from vllm_gfx.commands import serve

            serve.command.main(sys.argv[2:], prog_name="vllm serve")
        prepare()
    os.environ.pop(build.MANIFEST, None)  # vLLM would report it as a misspelt variable of its own.
    from vllm.entrypoints.cli.main import main

    main()


if __name__ == "__main__":
    prepare()
    os.execv(sys.argv[1], sys.argv[1:])
