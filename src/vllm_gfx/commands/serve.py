import os

import click


@click.command("serve", context_settings={"ignore_unknown_options": True})
@click.option("--targets", type=click.Choice(["cpu"]), required=True)
@click.argument("words", nargs=-1, type=click.UNPROCESSED)
def command(targets: str, words: tuple[str, ...]) -> None:
    """Serve a model on the CPU engine."""
    if not words or words[0].startswith("-"):
        words = (os.environ.get("VLLM_GFX_DEFAULT_MODEL", "Qwen/Qwen3-0.6B"), *words)
    defaults = ["--host", "127.0.0.1", "--kv-cache-memory-bytes", "2G", "--max-model-len", "auto"]
    os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")
    os.execvp("vllm", ["vllm", "serve", words[0], *defaults, "--enforce-eager", *words[1:]])
