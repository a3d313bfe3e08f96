"""What a plan lets in and gives away. These only plan: nothing listens."""

import re

import pytest

from dev.fake_gpu.mock_host import MI50
from dev.setup.workspace import ROOT
from vllm_gfx.cluster import network
from vllm_gfx.launch.exposure import GUARD

ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "=lo", "VLLM_HOST_IP": "127.0.0.1"}


@pytest.fixture
def plan(host, serve, monkeypatch):
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    root = host(MI50, MI50)
    return lambda *words, **env: serve(root, "gfx906", "--skip-model-check", *words, **env)


@pytest.mark.parametrize(
    ("words", "env", "is_refused"),
    [
        (["--host", "0.0.0.0"], {}, True),
        (["--host=::"], {}, True),
        (["--host", ""], {}, True),
        (["--host", "None"], {}, True),
        (["--host", "127.example"], {}, True),
        (["--host", "0.0.0.0", "--grpc"], {"VLLM_API_KEY": "k"}, True),
        (["--grpc", "--api-key", "k"], {}, True),
        (["--grpc"], {}, False),
        (["--host", "0.0.0.0"], {"VLLM_API_KEY": "k"}, False),
        (["--host", "0.0.0.0", "--api_key=k"], {}, False),
        (["--host", "0.0.0.0", "--allow-no-api-key"], {}, False),
        (["--host", "0.0.0.0", "--headless"], {}, False),
        (["--host", "::1"], {}, False),
        (["--host", "LocalHost"], {}, False),
        (["--uds", "server.sock"], {}, False),
    ],
)
def test_an_address_beyond_loopback_needs_a_key(plan, words, env, is_refused):
    made = plan(*words, **env)
    assert (made.status, made.ids("error")) == ((1, ["no-api-key"]) if is_refused else (0, []))
    assert "--allow-no-api-key" not in made["argv"]


def test_the_images_own_command_needs_a_key(plan):
    command = re.search(r"Cmd = \[(.*?)\]", (ROOT / "nix/image.nix").read_text(), re.DOTALL)[1]
    _, *words = re.findall(r'"(.*?)"', command)
    assert (plan(*words).ids("error"), plan(*words, VLLM_API_KEY="k").status) == (["no-api-key"], 0)


@pytest.mark.parametrize("name", ["api-key", "api_key", "api-k"])
@pytest.mark.parametrize(
    "value", ["", "~", "null", "NULL", "None", '""', "' '", "[]", "{}", "false", "true", "[k, ~]", "['']"]
)
def test_an_empty_key_in_a_file_is_an_error(plan, tmp_path, name, value):
    (config := tmp_path / "a.yaml").write_text(f"{name}: {value}\nport: 1\n")
    made = plan("m", "--config", config, "--allow-no-api-key", VLLM_API_KEY="k")
    assert (made.status, made.ids("error")) == (1, ["empty-api-key"])


@pytest.mark.parametrize("value", ["", " ", "\r", "\ufeff", '""', "None", "null"])
def test_an_empty_secret_in_a_flag_or_a_variable_is_an_error(plan, value):
    for words in (["--api-key", value], [f"--api_key={value}"], ["--api-key", "k", value]):
        assert plan("m", *words, VLLM_API_KEY="k").ids("error") == ["empty-api-key"]
    assert plan("m", "--api-key", "k", VLLM_API_KEY=value).ids("error") == ["empty-api-key"]
    assert plan("m", "--hf-token", value).ids("error") == ["empty-secret"]
    for name in ("HF_TOKEN", "RAY_AUTH_TOKEN"):
        assert name in plan(**{name: value}).finding("empty-secret")["message"]


def test_only_the_hubs_flag_means_something_with_no_value(plan):
    assert (plan("m", "--api-key").status, plan("m", "--hf-token").status) == (1, 0)


@pytest.mark.parametrize("key", ["k\r", "k\n", " k", "\ufeffk"])
def test_a_key_that_no_client_could_send_is_an_error(plan, key):
    assert plan(VLLM_API_KEY=key).ids("error") == ["api-key-blanks"]


@pytest.mark.parametrize(
    ("words", "count"),
    [
        ([], 1),
        (["--uds", "a"], 1),
        (["--middleware", "a.B"], 1),
        (["--middleware", GUARD], 1),
        (["--headless"], 0),
    ],
)
def test_every_http_server_gets_the_guard(plan, words, count):
    assert plan(*words)["argv"].count(GUARD) == count


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        ("-tp 2", ON_LOOPBACK),
        ("-dp 2", ON_LOOPBACK),
        ("--host 0.0.0.0 --api-key k", ON_LOOPBACK),
        ("--kv-transfer-config {}", ["GLOO_SOCKET_IFNAME"]),
        ("-dp 4 -dpl 2 -dpa 192.0.2.1", []),
        ("-pp 2 -n 2 --master-addr 192.0.2.1", []),
        ("--distributed-executor-backend ray", []),
    ],
)
def test_sockets_stay_on_loopback_unless_other_machines_take_part(plan, line, kept, monkeypatch):
    monkeypatch.setattr(network, "own_address", lambda _: None)  # test_network.py has real routes.
    env = plan(*line.split())["env"]
    assert {name: env[name] for name in ON_LOOPBACK if name in env} == {
        name: ON_LOOPBACK[name] for name in kept
    }


def test_the_users_own_settings_stay(plan):
    env = plan(NCCL_SOCKET_IFNAME="ib0", GLOO_SOCKET_IFNAME="", VLLM_MEDIA_CONNECTOR="http")["env"]
    assert env["GLOO_SOCKET_IFNAME"] == "lo" and not {"NCCL_SOCKET_IFNAME", "VLLM_MEDIA_CONNECTOR"} & set(env)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [("", "vllm_gfx"), ("a,b", "a,b,vllm_gfx"), ("vllm_gfx", None), ("hf_" + "a" * 20, "***,vllm_gfx")],
)
def test_a_list_of_plugins_does_not_switch_ours_off(plan, theirs, ours):
    assert plan(VLLM_PLUGINS=theirs)["env"].get("VLLM_PLUGINS") == ours


@pytest.mark.parametrize(("theirs", "ours"), [(None, "1"), ("", "1"), ("true", "1"), ("0", None)])
@pytest.mark.parametrize("target", ["cpu", "gfx906"])
def test_usage_statistics_are_off_unless_turned_on(host, serve, target, theirs, ours):
    assert serve(host(MI50), target, VLLM_NO_USAGE_STATS=theirs)["env"].get("VLLM_NO_USAGE_STATS") == ours
