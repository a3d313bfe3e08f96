"""Running Nix as a user would, against the rehearsal's nixpkgs."""

import json
import os
import subprocess
import time
from pathlib import Path

import httpx
import openai
import pytest

from dev.setup import rehearsal
from dev.setup.workspace import ROOT
from vllm_gfx.smoke import server

SMALL = ["--enforce-eager", "--max-model-len=1024", "--kv-cache-memory-bytes=200000000"]
# Nothing of the tests' own environment may help.
KEPT = ("HOME", "TMPDIR")


def variables(nix):
    kept = {name: os.environ[name] for name in KEPT if name in os.environ}
    return {
        **kept,
        **nix.nix.variables,
        "PATH": os.defpath,
        "HF_HUB_OFFLINE": "1",
        "VLLM_NO_USAGE_STATS": "1",
    }


def output(nix, verb, *arguments):
    done = subprocess.run(nix.command(verb, *arguments), env=variables(nix), capture_output=True, text=True)
    if done.returncode:
        pytest.fail(done.stdout + done.stderr, pytrace=False)
    return done.stdout


def build(nix, *installable):
    nix.supply(*installable)
    path = output(nix, "build", "--no-link", "--print-out-paths", "--log-lines", "80", *installable)
    return rehearsal.STORE / Path(path.strip()).relative_to("/")


def answer(nix, command, log):
    port = server.free_port()
    url = f"http://{server.LOOPBACK}:{port}"
    argv = [*command, *SMALL, f"--host={server.LOOPBACK}", f"--port={port}"]
    with log.open("wb") as file, server.guarded(argv, file, variables(nix)) as process:
        client = openai.OpenAI(
            base_url=f"{url}/v1", api_key="none", http_client=httpx.Client(trust_env=False)
        )
        while True:
            assert process.poll() is None, log.read_text()
            try:
                [served] = client.models.list()
                break
            except openai.APIConnectionError:
                time.sleep(1)
        question = [{"role": "user", "content": "What is the capital of France?"}]
        reply = client.chat.completions.create(
            model=served.id, messages=question, temperature=0, max_tokens=16
        )
        return reply.choices[0].message.content


def with_model(nix, model, attribute, derivation="it"):
    """A derivation, made from a flake's attribute `it`, with a smaller model than its own."""
    files = 'filter = _: type: type == "regular";'
    given = f'builtins.path {{ name = "model"; path = {json.dumps(model)}; {files} }}'
    changed = f"it: ({derivation}.override {{ smokeModel = {given}; }}).drvPath"
    flags = nix.flags if attribute.startswith(".") else ["--impure"]
    return nix.nix("eval", "--raw", *flags, attribute, "--apply", changed) + "^out"


def derivation(nix, expression):
    """What an expression makes, in which `pkgs` and `mkStack` are bound."""
    file = json.dumps(str(ROOT / "nix/mkStack.nix"))
    bound = f"let mkStack = arguments: import {file} ({{ inherit pkgs; }} // arguments);"
    nixpkgs = f"{nix.flags[-1]}#legacyPackages.x86_64-linux"
    return (
        nix.nix("eval", "--raw", "--impure", nixpkgs, "--apply", f"pkgs: {bound} in ({expression}).drvPath")
        + "^out"
    )
