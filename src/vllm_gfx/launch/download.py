"""What the launcher does about a model's download before it starts vLLM."""

import contextlib
import glob
import os

import click

from vllm_gfx.gguf.contents import Contents
from vllm_gfx.launch import checkpoint, hub_cache, repository
from vllm_gfx.launch.repository import Finder, Unavailable
from vllm_gfx.launch.request import Request

CHOOSE_OTHER_FILES = ("--load-format", "--ignore-patterns", "--enable-ep-weight-filter", "--model-weights")


def has_deadline(request: Request) -> bool:
    """Nodes, replicas and API servers wait for each other for a fixed time, however well a download goes."""
    counts = ("--nnodes", "--data-parallel-size", "--api-server-count")
    return any(request.integer(flag, 1, least=0) > 1 for flag in counts)


def fetch_weights(request: Request, find: Finder) -> None:
    from huggingface_hub import snapshot_download

    name = request.model
    if os.path.exists(name) or (files := find(name, request.text("--revision"))).outage:
        return
    names = repository.weight_files(files)
    click.echo("vllm-gfx: downloading any weights that are not in the cache", err=True)
    with repository.asking():
        snapshot_download(
            name,
            revision=request.text("--revision"),
            allow_patterns=list(map(glob.escape, names)),
            cache_dir=request.text("--download-dir"),
            token=request.text("--hf-token"),
        )


def fetch_gguf(request: Request, find: Finder) -> None:
    contents = Contents.of(checkpoint.settings(find(str(request.folder), None))["quantization_config"])
    with repository.asking():
        for name in contents.files:
            contents.fetch(name, request.text("--download-dir"), request.text("--hf-token"))


def prepare(request: Request, find: Finder) -> None:
    for root in hub_cache.roots(request.text("--download-dir")):
        hub_cache.remove_abandoned(root)
    if has_deadline(request) and not request.has(*CHOOSE_OTHER_FILES):
        with contextlib.suppress(Unavailable, OSError):  # vLLM tries again, and reports the failure.
            (fetch_gguf if request.folder else fetch_weights)(request, find)
