"""Claude Code and Codex with the settings that `vllm-gfx client` prints, in a network that has only loopback."""

import json
import os
import subprocess
import sys

import pytest

from dev.setup import agents, engine
from engine.scripted_model import DONE, write_model
from tool.launch.private_network import private_network

pytestmark = pytest.mark.slow
CONTEXT, KEY = 32768, "mock-key"


@pytest.fixture(scope="module")
def programs():
    return {name: agents.program(name) for name in agents.PACKAGES}


@pytest.fixture(scope="module")
def served(programs, serve, tmp_path_factory):
    write_model(folder := tmp_path_factory.mktemp("scripted"), CONTEXT)
    engine.engine()
    words = [folder, "--served-model-name", "local", "--api-key", KEY, "--tool-call-parser", "hermes"]
    small = ["--enforce-eager", "--kv-cache-memory-bytes", "100M"]
    with private_network(), serve(*words, small=small) as url_and_log:
        yield url_and_log


@pytest.fixture
def shell(served, programs, tmp_path):
    """Runs a script as a user with an empty home would, and gives the lines of JSON that it prints."""
    url, log = served
    env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH")} | {
        "HOME": tmp_path,
        "VLLM_API_KEY": KEY,
    }
    env |= {"PYTHON": sys.executable, "URL": url, **programs}
    (tmp_path / ".codex").mkdir()

    def run(script):
        before = log.stat().st_size
        script = f'client() {{ "$PYTHON" -m vllm_gfx client "$1" --url "$URL"; }}; {script}'
        how = {"cwd": tmp_path, "env": env, "stdin": subprocess.DEVNULL, "timeout": 900}
        done = subprocess.run(["sh", "-c", script], capture_output=True, text=True, **how)
        assert done.stdout, done.stderr
        refusals = log.read_bytes()[before:].count(b"400 Bad Request")
        return [json.loads(line) for line in done.stdout.splitlines()], refusals

    return run


def test_claude_code_fills_the_context_compacts_and_goes_on(shell):
    flags = "--allowedTools 'Bash(seq:*)' --max-turns 40 --output-format stream-json --verbose"
    events, _ = shell(f'eval "$(client claude)"; "$claude" -p Count. {flags}')
    prompts = [each["message"]["usage"]["input_tokens"] for each in events if each["type"] == "assistant"]
    assert max(prompts) > CONTEXT * 3 // 4
    assert "compact_boundary" in [each.get("subtype") for each in events]
    assert (events[-1]["is_error"], events[-1]["result"]) == (False, DONE)


CODEX = '"$codex" exec --json --skip-git-repo-check'


def answer(events):
    """The mock answers only once its prompt holds a summary."""
    assert events[-1]["type"] == "turn.completed", events[-1]
    return events[-2]["item"]["text"]


def test_codex_compacts_before_the_context_is_full_and_resumes(shell):
    events, refusals = shell(f"client codex > .codex/config.toml; {CODEX} Count.")
    commands = [each for each in events if each["type"] == "item.started"]
    assert (answer(events), refusals) == (DONE, 0) and len(commands) > 5
    assert answer(shell(f"{CODEX} resume --last Again.")[0]) == DONE


def test_codex_compacts_a_conversation_that_is_already_too_long(shell):
    """Its request for a summary is too long too. On the server's error it leaves out the oldest turns."""
    paste = f"yes the | head -n {CONTEXT} | tr '\\n' ' '"
    events, _ = shell(f"client codex > .codex/config.toml; {paste} | {CODEX} -")
    assert events[-1]["type"] == "turn.failed"
    events, refusals = shell(f"{CODEX} resume --last Again.")
    assert refusals and answer(events) == DONE
