"""vllm-gfx client, against a mock server. tests/engine/test_agents.py gives its settings to the real programs."""

import shutil
import subprocess
import tomllib

import pytest
from click.testing import CliRunner

from vllm_gfx.cli import main

ODD_NAME = """it's a "$(model)" \\ é"""


def client(*words, key=None):
    return CliRunner().invoke(main, ["client", *words], env={"VLLM_API_KEY": key}, catch_exceptions=False)


def variables(script, **env):
    done = subprocess.run(
        ["/bin/sh", "-euc", f"{script}\n{shutil.which('env')}"], env=env, capture_output=True, check=True
    )
    return dict(line.split("=", 1) for line in done.stdout.decode().splitlines())


@pytest.mark.parametrize(
    ("program", "address", "model", "key"),
    [
        ("claude", "ANTHROPIC_BASE_URL", "ANTHROPIC_MODEL", "ANTHROPIC_AUTH_TOKEN"),
        ("Open-WebUI", "OPENAI_API_BASE_URL", "DEFAULT_MODELS", "OPENAI_API_KEY"),
    ],
)
def test_a_shell_gets_the_servers_facts_and_the_key_is_only_named(serve, program, address, model, key):
    url = serve(key="mock-key", name=ODD_NAME)
    printed = client(program, "--url", f"{url}/v1/", key="mock-key").output
    assert "mock-key" not in printed and "40960" in printed
    found = variables(printed, VLLM_API_KEY="later")
    assert (found[address].removesuffix("/v1"), found[model], found[key]) == (url, ODD_NAME, "later")
    assert variables(client(program, "--url", serve()).output)[key] == "unused"


@pytest.mark.parametrize("key", [None, "mock-key"])
def test_codex_learns_the_context(serve, key):
    url = serve(key=key, name=ODD_NAME)
    found = tomllib.loads(client("codex", "--url", url, key="mock-key").output)
    provider = found["model_providers"][found["model_provider"]]
    assert (found["model"], found["model_context_window"], provider["base_url"]) == (
        ODD_NAME,
        40960,
        f"{url}/v1",
    )
    assert found["model_auto_compact_token_limit"] < 40960
    assert provider.get("env_key") == (key and "VLLM_API_KEY")


def test_a_context_that_the_server_hides_can_be_given(serve):
    url = serve("no-context")
    assert "pass --context" in client("codex", "--url", url).stderr
    assert "model_context_window = 9000" in client("codex", "--url", url, "--context", "9000").stdout


def test_a_failure_prints_no_settings(serve):
    result = client("claude", "--url", serve(key="mock-key"))
    assert (result.exit_code, result.stdout, "VLLM_API_KEY" in result.stderr) == (1, "", True)
    assert client("claude", "--url", "http://me:secret@127.0.0.1:1").exit_code == 2
