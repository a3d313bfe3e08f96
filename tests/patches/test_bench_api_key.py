"""What `vllm bench serve` asks of a server beside the load itself."""

import asyncio
import re
import runpy
import sys
from types import SimpleNamespace
from unittest import mock

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from dev.setup import source

ROUTES = ["/tokenize", "/metrics", "/metrics"]


def load(tree, monkeypatch):
    """vllm/benchmarks/serve.py, with its real requests and none of the engine."""
    files = [tree / "vllm/benchmarks" / name for name in ("lib/endpoint_request_func.py", "serve.py")]
    for name in re.findall(r"(?m)^from (vllm\S*) import", "".join(file.read_text() for file in files)):
        monkeypatch.setitem(sys.modules, name, mock.MagicMock())
    requests = SimpleNamespace(**runpy.run_path(str(files[0])))
    monkeypatch.setitem(sys.modules, "vllm.benchmarks.lib.endpoint_request_func", requests)
    return SimpleNamespace(**runpy.run_path(str(files[1])))


async def keys_sent(bench):
    seen = []

    async def note(request):
        seen.append((request.path, request.headers.get("Authorization")))
        return web.json_response({"tokens": [1]})

    app = web.Application()
    app.router.add_route("*", "/{route}", note)
    async with TestServer(app, host="127.0.0.1") as server, aiohttp.ClientSession() as session:
        url = f"http://127.0.0.1:{server.port}"
        await bench._align_prompts_to_server_tokenizer(url, "a", [SimpleNamespace(prompt="a", prompt_len=1)])
        await bench.fetch_spec_decode_metrics(url, session)
        await bench.fetch_diffusion_metrics(url, session)
    return seen


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "mock")


def test_every_request_has_the_key(monkeypatch):
    bench = load(source.patched(["cpu"]), monkeypatch)
    assert asyncio.run(keys_sent(bench)) == [(route, "Bearer mock") for route in ROUTES]


def test_without_the_patch_none_has(monkeypatch):
    bench = load(source.patched(["cpu"], without=["bench-api-key"]), monkeypatch)
    assert asyncio.run(keys_sent(bench)) == [(route, None) for route in ROUTES]
