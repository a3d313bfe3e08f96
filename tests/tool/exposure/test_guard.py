"""The guard in front of a mock API, in this process. tests/engine has it in front of vLLM's."""

from argparse import Namespace

import pytest
from starlette.applications import Starlette
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import Response
from starlette.routing import Mount, WebSocketRoute
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from vllm_gfx.engine import guard

PAGE = "https://page.example"


async def greet(websocket):
    await websocket.accept()
    await websocket.send_text("hello")


@pytest.fixture
def client(monkeypatch):
    monkeypatch.delenv("VLLM_API_KEY", raising=False)
    monkeypatch.setattr(guard.socket, "gethostname", lambda: "Attic")

    def make(root_path="", **flags):
        app = Starlette(routes=[WebSocketRoute("/live", greet), Mount("", Response("served"))])
        usual = {"api_key": None, "host": "127.0.0.1", "uds": None, "allowed_origins": []}
        app.state.args = Namespace(**usual | flags)
        app.add_middleware(CORSMiddleware, allow_origins=app.state.args.allowed_origins, allow_methods=["*"])
        app.add_middleware(guard.Guard)
        return TestClient(app, "http://localhost", root_path=root_path)

    return make


def opens_a_websocket(client, **headers):
    try:
        with client.websocket_connect("ws://localhost/live", headers=headers) as websocket:
            return websocket.receive_text() == "hello"
    except WebSocketDisconnect:
        return False


@pytest.mark.parametrize("method", ["GET", "HEAD", "POST", "OPTIONS"])
@pytest.mark.parametrize(
    "path", ["/invocations", "/metrics", "/", "/health_generate", "/a/health", "/health/a"]
)
def test_a_route_needs_the_key(client, monkeypatch, method, path):
    monkeypatch.setenv("VLLM_API_KEY", "right")
    sent = ["", "Bearer ", "Bearer wrong", "Basic right", b"Bearer \xff", "bearer right"]
    statuses = [client().request(method, path, headers={"Authorization": each}).status_code for each in sent]
    assert statuses == [401] * 5 + [200]


def test_anthropics_header_is_a_key_too(client):
    asked = client(api_key=["right"])
    sent = [{"x-api-key": key} for key in ("", "wrong", "right")]
    sent.append({"x-api-key": "right", "Authorization": "Bearer other"})
    assert [asked.get("/v1/messages", headers=each).status_code for each in sent] == [401, 401, 200, 200]


def test_the_flags_keys_replace_the_variables(client, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "c")
    asked = client(api_key=["a", "b"])
    assert [opens_a_websocket(asked, Authorization=f"Bearer {key}") for key in "abc"] == [True, True, False]
    assert not opens_a_websocket(asked)


@pytest.mark.parametrize("path", ["/health", "/ping", "/llm/health"])
def test_a_health_check_needs_none(client, path):
    with client("/llm", api_key=["a"]) as started:
        assert started.get(path).status_code not in (401, 403)


def test_a_preflight_is_answered_and_reaches_no_route(client):
    headers = {"Origin": PAGE, "Access-Control-Request-Method": "POST"}
    reply = client(api_key=["a"], allowed_origins=[PAGE]).options("/metrics", headers=headers)
    assert reply.headers["Access-Control-Allow-Origin"] == PAGE and reply.text != "served"


@pytest.mark.parametrize(
    "host",
    [
        "localhost",
        "LOCALHOST.:80",
        "127.0.0.1:1",
        "[::1]:1",
        "0.0.0.0",
        "attic:1",
        "a.localhost",
        "host.docker.internal",
    ],
)
def test_a_local_name_is_served(client, host):
    assert client().get("/", headers={"Host": host}).text == "served"


@pytest.mark.parametrize(
    "host",
    ["page.example", "localhost.page.example", "127.0.0.1.example:1", "attic.example", "xlocal", "[", ""],
)
def test_a_foreign_name_needs_a_key_or_an_address_that_the_user_chose(client, host):
    headers = {"Host": host, "Authorization": "Bearer a"}
    refused = client().get("/", headers=headers)
    assert refused.status_code == 403 and "VLLM_API_KEY" in refused.text
    assert not opens_a_websocket(client(), Host=host)
    for flags in ({"api_key": ["a"]}, {"host": "0.0.0.0"}, {"uds": "a.sock"}):
        assert client(**flags).get("/", headers=headers).text == "served"


@pytest.mark.parametrize(
    ("origin", "allowed", "is_served"),
    [
        (PAGE, [], False),
        ("null", [], False),
        ("http://192.0.2.1", [], False),
        (PAGE, [PAGE], True),
        (PAGE, ["*"], True),
        ("http://localhost:3000", [], True),
        ("vscode-webview://a", [], True),
    ],
)
def test_another_sites_page_is_refused(client, origin, allowed, is_served):
    asked = client(allowed_origins=allowed)
    assert opens_a_websocket(asked, Origin=origin) == is_served
    assert asked.post("/", headers={"Origin": origin}).is_success == is_served
