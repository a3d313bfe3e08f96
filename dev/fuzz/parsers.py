"""Each parser with inputs to start from. Whatever the input, it must give a result or a message."""

import asyncio
import contextlib
import io
import json
import os
import struct
from argparse import Namespace
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import Mock
from xml.etree import ElementTree

import click
from click.testing import CliRunner

from dev.fake_gpu import mock_host
from dev.setup.workspace import ROOT
from vllm_gfx import addresses, card_names, cli, codeobject, markdown, redaction
from vllm_gfx.bench import running, suite
from vllm_gfx.bench.schema import Invalid
from vllm_gfx.cluster.group import Group
from vllm_gfx.cluster.link import Link
from vllm_gfx.codeobject import container
from vllm_gfx.engine import guard
from vllm_gfx.explain.diagnose import describe, diagnose
from vllm_gfx.smoke import checks, kinds, tool_call, typed
from vllm_gfx.smoke.client import Client
from vllm_gfx.smoke.transport import Body, Failure

RELEASED = ROOT / "tests/tool/bench/released"
CONFIG = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "dtype": "bfloat16",
    **dict.fromkeys(["hidden_size", "head_dim", "max_position_embeddings", "vocab_size"], 128),
    **dict.fromkeys(["num_hidden_layers", "num_attention_heads", "num_key_value_heads", "num_experts"], 4),
    "layer_types": ["full_attention"],
    "text_config": {},
    "quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": 128, "config_groups": {"a": {}}},
}
TOKEN = {"token": "a", "logprob": -0.1, "top_logprobs": [{"token": "a", "logprob": -0.1}]}
MESSAGE = {"content": "2", "tool_calls": [{"function": {"name": "get_weather", "arguments": "{}"}}]}
ANSWER = {
    "choices": [{"text": "a", "message": MESSAGE, "delta": MESSAGE, "logprobs": {"content": [TOKEN]}}],
    "data": [{"id": "a", "index": 0, "embedding": [0.5], "data": [0.5]}],
    "results": [{"index": 0, "relevance_score": 0.5}],
    "usage": {"prompt_tokens": 2, "completion_tokens": 2},
    "text": "a",
}


@dataclass(frozen=True)
class Parser:
    read: Callable[[bytes], object]
    seeds: Sequence[str | bytes]


def prepare() -> None:
    """Fills the current folder with a mock host and model."""
    mock_host.write(Path("host"), mock_host.MI50, mock_host.MI50, mock_host.RAPHAEL)
    for folder in ("model", "fuzzed"):
        mock_host.put(Path(folder, "config.json"), json.dumps(CONFIG))
        mock_host.put(Path(folder, "model.safetensors"), "0" * 1000)
    mock_host.put(Path("model.yaml"), "model: model")


def as_typed(data: bytes) -> str:
    """What a word of a command line or a variable can hold."""
    return os.fsdecode(data.replace(b"\0", b""))


def saved(name: str, data: bytes) -> str:
    Path(name).write_bytes(data)
    return name


def tool(*words: str, **env: str) -> str:
    if any(word.startswith(("--help", "--sys")) for word in words):
        return ""
    host = ["--sysroot=host", "--dry-run"] if words[0] == "serve" else []
    return CliRunner().invoke(cli.main, [words[0], *host, *words[1:]], env=env, catch_exceptions=False).output


def checkpoint(name: str) -> Callable[[bytes], None]:
    def read(data: bytes) -> None:
        saved("fuzzed/config.json", json.dumps(CONFIG).encode())
        try:
            tool("serve", os.path.dirname(saved(f"fuzzed/{name}", data)))
        finally:
            Path("fuzzed", name).unlink()

    return read


def variables(data: bytes) -> None:
    names = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION", "VLLM_API_KEY")
    given = zip(names, as_typed(data).split("\n"), strict=False)
    tool("serve", "model", "--json", **{name: value for name, value in given if value != "-"})


def topology(data: bytes) -> None:
    file = max(Path("host").rglob("nodes/*/properties"))
    before = file.read_bytes()
    try:
        file.write_bytes(before + b"\n" + data)
        tool("serve", "model")
    finally:
        file.write_bytes(before)


def text(data: bytes) -> None:
    given = as_typed(data)
    for shown in (redaction.text(given), redaction.anonymous(given), markdown.plain(given)):
        assert "\x1b" not in shown
    list(redaction.command(given.split("\n")))


def address(data: bytes) -> None:
    addresses.is_public(as_typed(data))
    addresses.is_local(as_typed(data), "machine")
    with contextlib.suppress(click.UsageError, Failure):
        assert Client(typed.base_url(as_typed(data)), None, None).url.startswith("http")


def suite_file(data: bytes) -> None:
    with contextlib.suppress(Invalid):
        for case in suite.load(Path(saved("suite.toml", data)), {}):
            json.dumps(case.settings(), allow_nan=False)
            suite.unmet(case, {"versions": {}})


def result_file(data: bytes) -> None:
    Path("chart.svg").write_text("<svg/>")
    tool("compare", str(RELEASED / "results.json"), saved("b.json", data), "--chart=chart.svg")
    tool("compare", "b.json", "b.json", "--json")
    ElementTree.parse("chart.svg")


def code_object(data: bytes) -> None:
    with contextlib.suppress(codeobject.Unreadable):
        list(map(codeobject.parse, container.images(data)))


def answer(data: bytes) -> None:
    class Canned(Client):
        async def fetch(self, path: str, on_piece: object = None, **content: Any) -> Body:
            if '"stream": true' in content.get("content", ""):
                return Body([(1, event := b"data: %s\n\n" % data), (2, event + b"data: [DONE]")])
            return Body([(1, data)])

    async def ask() -> None:
        tried: list[Callable[[Client], Awaitable[object]]] = [
            *kinds.TRIALS.values(),
            *(checks.logprobs, checks.streaming, tool_call.check, Client.models),
            partial(running.speed, load=suite.Load(1, prompts=1, warmups=0)),
        ]
        for check in tried:
            with contextlib.suppress(Failure, tool_call.NotTried):
                await check(Canned("", None, None))

    asyncio.run(ask())


def headers(data: bytes) -> None:
    given = list(zip((b"host", b"origin", b"authorization"), data.split(b"\n"), strict=False))
    for keys in ([], ["a key"]):
        flags = Namespace(api_key=keys, uds=None, host="127.0.0.1", allowed_origins=[])
        refused = guard.refusal({"type": "http", "method": "POST", "path": "/", "headers": given}, flags)
        assert refused or not keys or data.split(b"\n")[2].endswith(b" a key")


def greeting(data: bytes) -> None:
    """What a stranger says to a waiting head."""

    async def admit() -> None:
        reader = asyncio.StreamReader()
        reader.feed_data(data)
        reader.feed_eof()
        link = Link(reader, Mock(get_extra_info=lambda name: Mock() if name == "socket" else ["a peer"]))
        match await link.receive():
            case {"rank": int(link_rank), "identity": dict(identity)}:
                link.rank = link_rank
                Group(Mock(nodes=2), {"model": "a"}).admit(link, identity)

    with contextlib.redirect_stderr(io.StringIO()) as said:
        asyncio.run(admit())
    assert "\x1b" not in said.getvalue()


def bundle(image: bytes) -> bytes:
    name = b"hipv4-amdgcn-amd-amdhsa--gfx906"
    return container.PLAIN + struct.pack("<4Q", 1, 56 + len(name), len(image), len(name)) + name + image


ELF = struct.pack(
    "<4s5B7xHHI3QI6H", container.ELF, 2, 1, 1, 64, 3, 3, 224, 1, 0, 0, 0, 0, 64, 56, 0, 64, 0, 0
)
MANIFEST = {"format": 1, "targets": ["gfx906"], "versions": {"vllm": "0.36.0"}, "patches": [{"name": "a"}]}
PARSERS = {
    "log": Parser(
        lambda data: describe(diagnose(io.BytesIO(data)).findings),
        [
            *(log.read_bytes()[-3000:] for log in sorted(ROOT.glob("tests/tool/explain/*.log"))),
            json.dumps({"MESSAGE": "RuntimeError: HIP error: invalid device function", "levelname": "ERROR"}),
            "Memory access fault by GPU node-1 (Agent handle: 0x1) on address 0x2. Reason: Page not present.",
        ],
    ),
    "flags": Parser(
        lambda data: tool("serve", "model", *as_typed(data).split()),
        [
            "-tp 2 --device-ids 0,1 --max_model_len=4k --gpu-memory-utilization 0.5 -O3 --json",
            '--hf-overrides {"a":1} -cc.mode=0 --dtype half --api-key a b --host ::1 --port 80',
            "--nnodes 2 --node-rank 1 -pp 2 --master-addr 127.0.0.1 --kv-cache-memory-bytes 1G",
        ],
    ),
    "config": Parser(
        lambda data: tool("serve", "--config", saved("fuzzed.yaml", data)),
        [
            "model: model\ntensor_parallel_size: 2\nenforce-eager: false\napi-key: [a]\nport: 0x50\n",
            json.dumps(
                {"model": "model", "hf-overrides": {"a": 1}, "speculative-config": {"model": "model"}}
            ),
        ],
    ),
    "config.json": Parser(checkpoint("config.json"), [json.dumps(CONFIG)]),
    "index": Parser(
        checkpoint("model.safetensors.index.json"),
        [json.dumps({"metadata": {"total_size": 1000}, "weight_map": {"a": "a-1-of-2.safetensors"}})],
    ),
    "gguf": Parser(
        lambda data: tool("serve", saved("model/fuzzed.gguf", data), "--targets=gfx906"),
        [struct.pack("<4sI3Q20sIQ5s", b"GGUF", 3, 0, 1, 20, b"general.architecture", 8, 5, b"qwen3")],
    ),
    "manifest": Parser(
        lambda data: tool("serve", "model", "--json", VLLM_GFX_MANIFEST=saved("manifest.json", data)),
        [json.dumps(MANIFEST)],
    ),
    "variables": Parser(variables, ["0x1,GPU-0\n0,0\n9.0.6\nkey", "-\n1\n-"]),
    "topology": Parser(
        topology, ["gfx_target_version 90006\nsimd_count 240\nunique_id 1\nlocation_id 768\n"]
    ),
    "card": Parser(
        lambda data: card_names.search(as_typed(data)),
        ["2x Radeon RX 7900 XTX, GTX 780M", "03:00.0 Display controller [0380]: AMD/ATI Vega 20 [1002:66a1]"],
    ),
    "secrets": Parser(
        text, ['--api-key\na\nhttps://me:b@c.example/?d=e {"hf_token": "f"} \x1b[2J 192.0.2.1']
    ),
    "address": Parser(address, ["http://me:a@[::ffff:127.0.0.1]:8000/v1/models", "localhost:80"]),
    "suite": Parser(
        suite_file,
        [
            '[defaults.load]\nprompts = 2\n[[case]]\nname = "a"\nconfig = "model.yaml"\nmodel = "~/a"\n'
            'env.A = "b"\nrequires.a.version = "1.2"\naccuracy = { task = "a", folder = "." }\n'
            'load = { dataset = "custom", dataset_path = "model.yaml" }\n'
        ],
    ),
    "results": Parser(result_file, [json.dumps(json.loads((RELEASED / "results.json").read_bytes()))]),
    "code object": Parser(code_object, [ELF, bundle(ELF), container.COMPRESSED + b"\2\0\1\0" + bytes(20)]),
    "answer": Parser(answer, [json.dumps(ANSWER)]),
    "headers": Parser(headers, ["[::1]:8000\nhttp://a.example\nBearer a key", "localhost\nnull"]),
    "greeting": Parser(greeting, [json.dumps({"rank": 1, "identity": {"model": "a", "protocol": "2"}})]),
}
