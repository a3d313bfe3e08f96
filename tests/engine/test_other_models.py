"""An embedder, a reranker and Whisper on the real engine, with the commands of their page."""

import json
import re
import shlex

import httpx
import pytest
from click.testing import CliRunner

from dev.setup.small_models import EMBEDDER, RERANKER, REVISIONS, SPEECH
from dev.setup.workspace import ROOT
from vllm_gfx.cli import main

PAGE = (ROOT / "docs/embeddings-and-speech.md").read_text()
EXAMPLES = dict(re.findall(r"(?m)^nix run \S+ -- (\S+)\ncurl (.*)", PAGE))


def curl(line, url):
    address, *words = shlex.split(line)
    route = f"{url}/{address.partition('/')[2]}"
    if words[0] == "--json":
        return httpx.post(route, json=json.loads(words[1]), trust_env=False, timeout=300)
    fields = dict(word.split("=") for word in words[1::2])
    files = {"file": (ROOT / fields.pop("file").removeprefix("@")).read_bytes()}
    return httpx.post(route, data=fields, files=files, trust_env=False, timeout=300)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "kind", "is_right"),
    [
        (SPEECH, "transcribes", lambda reply: "are you doing today" in reply["text"]),
        (EMBEDDER, "embeds", lambda reply: [len(each["embedding"]) for each in reply["data"]] == [384, 384]),
        (RERANKER, "reranks", lambda reply: [each["index"] for each in reply["results"]] == [1, 0]),
    ],
    ids=["speech", "embeddings", "reranking"],
)
def test_it_does_its_work_and_passes_ready_and_smoke(serve, model, kind, is_right):
    with serve(model, "--revision", REVISIONS[model], small=[]) as (url, _):
        reply = curl(EXAMPLES[model], url)
        assert reply.is_success and is_right(reply.json()), reply.text
        for command in ("ready", "smoke"):
            result = CliRunner().invoke(main, [command, "--url", url], catch_exceptions=False)
            print(result.output)
            assert (result.exit_code, kind in result.output) == (0, True)
