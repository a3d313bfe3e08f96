"""scripts/serve with no model named."""

import json

import httpx
import openai
import pytest
from click.testing import CliRunner

from vllm_gfx.cli import main
from vllm_gfx.smoke.checks import CHECKS


@pytest.fixture(scope="module")
def served(serve):
    with serve() as url_and_log:
        yield url_and_log


def test_the_official_client_gets_paris(served):
    url, _ = served
    with openai.OpenAI(base_url=f"{url}/v1", api_key="unused") as client:
        reply = client.chat.completions.create(
            model="HuggingFaceTB/SmolLM2-135M-Instruct",
            messages=[{"role": "user", "content": "What is the capital of France?"}],
            temperature=0,
            max_tokens=16,
        )
    assert "Paris" in reply.choices[0].message.content


def test_smoke_passes_and_explain_finds_nothing_in_the_log(served):
    url, log = served
    smoke = CliRunner().invoke(main, ["smoke", "--url", url, "--json"], catch_exceptions=False)
    statuses = {check["name"]: check["status"] for check in json.loads(smoke.stdout)["checks"]}
    assert statuses == dict.fromkeys(["ready", *CHECKS, *statuses], "passed"), smoke.output
    assert "/v1/chat/completions" in log.read_text()
    explain = CliRunner().invoke(main, ["explain", str(log)], catch_exceptions=False)
    assert explain.exit_code == 0, explain.output


def test_bench_measures_it_while_it_runs(served, tmp_path):
    load = ["--input-tokens=16", "--output-tokens=6", "--prompts=2", "--repeats=1"]
    call = ["bench", "--url", served[0], *load, "-o", str(tmp_path / "file"), "--json"]
    [run] = json.loads(CliRunner().invoke(main, call, catch_exceptions=False).stdout)["cases"][0]["runs"]
    assert (run["error"], run["speed"]["input_tokens"], run["speed"]["output_tokens"]) == (None, 32, 12)


@pytest.mark.parametrize(("host", "status"), [("localhost:8000", 200), ("page.example:8000", 403)])
def test_it_answers_only_to_local_names(served, host, status):
    assert httpx.get(f"{served[0]}/v1/models", headers={"Host": host}, trust_env=False).status_code == status
