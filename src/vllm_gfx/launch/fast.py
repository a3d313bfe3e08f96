"""--fast, the one switch for all that trades accuracy for speed. vLLM gets a variable, and never the flag."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace

import click

from vllm_gfx import files
from vllm_gfx.findings import Finding
from vllm_gfx.launch import config, flags
from vllm_gfx.launch.findings import Setting
from vllm_gfx.launch.request import Request
from vllm_gfx_hardware import choice, targets

ON = "weights left in 16 bits and activations are rounded to 8, for speed; --no-fast is exact"
OFF = "the checkpoint is computed as its format says"


def settings(request: Request, environ: Mapping[str, str]) -> Iterator[Setting]:
    """The command line wins over the variable, and the variable over a --config file."""
    if request.fast is not None and (request.is_fast_typed or choice.FAST not in environ):
        yield Setting(choice.FAST, str(int(request.fast)), ON if request.fast else OFF)


def findings(request: Request, target: str) -> Iterator[Finding]:
    if request.fast and not choice.needs_extension(targets.facts(target)):
        yield Finding("fast-does-nothing", "info", f"{flags.FAST} changes nothing on {target}.")


def hidden_from_vllm(request: Request, environ: Mapping[str, str]) -> Request:
    """vLLM would refuse a --config file that has `fast`, so it gets a copy without. Either may hold a key."""
    file = request.last("--config")
    given = config.load(file.values[0]) if file else {}
    kept = {key: value for key, value in given.items() if flags.resolve(f"--{key}")[0] not in flags.OURS}
    if not file or kept == given:
        return request
    import yaml

    name = hashlib.sha256(os.fsencode(os.path.realpath(file.values[0]))).hexdigest()[:16]
    copy = files.cache(environ) / "configs" / f"{name}.yaml"
    try:
        copy.parent.mkdir(0o700, parents=True, exist_ok=True)
        files.replace(copy, yaml.safe_dump(kept, sort_keys=False), end="")
    except OSError as error:
        raise click.ClickException(
            f"cannot copy the --config file to {copy.parent}: {error.strerror}; set XDG_CACHE_HOME to another folder"
        ) from error
    words = (
        ("--config", str(copy)) if flag.name == "--config" else flag.words
        for flag in flags.scan(request.words)
    )
    return replace(request, words=tuple(word for each in words for word in each))
