"""Fetching media. Everything is sent to mocks on loopback, of which 127.0.0.2 counts as public."""

import asyncio
import io
import json
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_network
from pathlib import Path
from urllib.parse import quote, unquote

import pytest
from PIL import Image

from dev.setup import engine
from dev.setup.workspace import run
from vllm_gfx import addresses
from vllm_gfx.engine import fetching

PUBLIC, PRIVATE = "127.0.0.2", "127.0.0.1"


class Refused(Exception):
    pass


@pytest.mark.parametrize(
    "address",
    """0.0.0.0 127.0.0.1 10.0.0.1 172.16.0.1 192.168.0.1 169.254.0.1 100.64.0.1 192.0.0.8 198.18.0.1 224.0.0.1
    255.255.255.255 168.63.129.16 :: ::1 fe80::1%eth0 fd00::1 fec0::1 ff0e::1 ::ffff:127.0.0.1
    ::ffff:100.64.0.1 ::10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:a00:1::
    2001::1 a.example""".split(),  # noqa: SIM905
)
def test_an_address_is_not_public(address):
    assert not addresses.is_public(address)


@pytest.mark.parametrize("address", ["11.0.0.1", "::ffff:11.0.0.1", "64:ff9b::11.0.0.1", "2a00::1"])
def test_a_public_address_is_refused_on_the_servers_own_network(monkeypatch, address):
    assert ip_network("127.0.0.0/8") in fetching.own_networks()
    for own, is_elsewhere in [([], True), (["11.0.0.0/24", "2a00::/64"], False)]:
        monkeypatch.setattr(fetching, "own_networks", lambda own=own: map(ip_network, own))
        assert fetching.is_elsewhere(address) == is_elsewhere


class Mock(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.headers["Host"], self.path))
        self.server.secrets += [
            self.headers[name] for name in ("Cookie", "Authorization") if name in self.headers
        ]
        onward = unquote(self.path.partition("/to/")[2])
        Image.new("RGB", (3, 2)).save(image := io.BytesIO(), "PNG")
        self.send_response(302 if onward else 200)
        self.send_header("Location", onward)
        self.send_header("Set-Cookie", "session=first-client")
        self.end_headers()
        self.wfile.write(image.getvalue())

    def log_message(self, *_):
        pass


@pytest.fixture
def mocks(monkeypatch):
    """The public one and the private one, on one port."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with (
        ThreadingHTTPServer((PRIVATE, 0), Mock) as private,
        ThreadingHTTPServer((PUBLIC, private.server_port), Mock) as public,
    ):
        for server in (public, private):
            server.asked, server.secrets = [], []
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield public, private
        for server in (public, private):
            server.shutdown()


@pytest.fixture(params=["sync", "async"])
def fetch(request, monkeypatch, mocks):
    """Says whether the image came. No name is really looked up."""
    answers = {
        "public.example": [[PUBLIC]],
        "private.example": [[PRIVATE]],
        "both.example": [[PUBLIC, PRIVATE]],
    }
    answers["changing.example"] = [[PUBLIC], [PRIVATE]]
    real = socket.getaddrinfo

    def look_up(host, port, family=0, type=0, proto=0, flags=0):
        turns = answers.get(host, [[host]])
        found = turns.pop(0) if len(turns) > 1 else turns[0]
        return [each for one in found for each in real(one, port, family, type, proto, socket.AI_NUMERICHOST)]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(fetching, "is_elsewhere", lambda host: host == PUBLIC or addresses.is_public(host))

    async def get(url, policy):
        async with fetching.async_session(policy) as session, session.get(url) as reply:
            return await reply.read()

    def fetch(*hops, listed=()):
        url, policy = "", fetching.Policy(frozenset(listed), Refused)
        for host in reversed(hops):
            url = f"http://{host}:{mocks[0].server_port}/" + (f"to/{quote(url, '')}" if url else "a.png")
        try:
            if request.param == "async":
                return b"PNG" in asyncio.run(get(url, policy))
            with fetching.session(policy) as session:
                return b"PNG" in session.get(url).content
        except Refused as refusal:
            assert "--allowed-media-domains" in str(refusal)
            return False

    return fetch


def test_a_public_host_is_asked_by_its_name_at_each_hop(fetch, mocks):
    assert fetch("public.example", PUBLIC)
    assert [host.partition(":")[0] for host, _ in mocks[0].asked] == ["public.example", PUBLIC]


@pytest.mark.parametrize(
    "host",
    [
        PRIVATE,
        "127.1",
        "2130706433",
        "0x7f.1",
        "[::ffff:127.0.0.1]",
        "private.example",
        "both.example",
        "none.example",
    ],
)
def test_a_private_host_is_never_asked(fetch, mocks, host):
    assert not fetch(host) and not fetch("public.example", host) and not fetch(f"public.example@{host}")
    assert mocks[1].asked == []


def test_a_name_that_changes_after_the_check_gains_nothing(fetch, mocks):
    fetch("changing.example")
    assert mocks[1].asked == []


def test_a_listed_host_may_be_private_and_may_not_lead_to_another(fetch, mocks):
    assert fetch("private.example", listed=["private.example"])
    assert not fetch("private.example", PRIVATE, listed=["private.example"])
    assert {host.partition(":")[0] for host, _ in mocks[1].asked} == {"private.example"}


def test_a_private_proxy_is_used_but_only_for_public_hosts(fetch, mocks, monkeypatch):
    port = mocks[1].server_port
    monkeypatch.setenv("http_proxy", f"http://private.example:{port}")
    assert fetch("public.example") and not fetch(PRIVATE) and not fetch("private.example")
    assert [path for _, path in mocks[1].asked] == [f"http://public.example:{port}/a.png"]


@pytest.mark.network
def test_vllm_fetches_every_kind_of_media_through_our_connector(mocks):
    url = f"http://{PRIVATE}:{mocks[1].server_port}/a.png"
    env = engine.variables(engine.engine()) | {"VLLM_MEDIA_CONNECTOR": "vllm_gfx"}
    said = run(engine.engine() / "bin/python", Path(__file__).with_name("fetch_with_vllm.py"), url, env=env)
    refused, sizes = json.loads(said.splitlines()[-1])
    assert len(refused) == 6 and all("Media is not fetched from 127.0.0.1" in each for each in refused)
    assert sizes == [[3, 2]] * 2 and len(mocks[1].asked) == 2


def test_one_clients_cookie_is_not_sent_with_the_next_fetch(mocks):
    url = f"http://localhost:{mocks[1].server_port}/a.png"
    policy = fetching.Policy(frozenset(["localhost"]), Refused)

    async def twice():
        async with fetching.async_session(policy) as session:
            for _ in range(2):
                await (await session.get(url)).read()

    asyncio.run(twice())
    with fetching.session(policy) as session:
        session.get(url), session.get(url)
    assert (len(mocks[1].asked), mocks[1].secrets) == (4, [])


def test_the_servers_own_login_goes_only_to_a_listed_host(fetch, mocks, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login mock password mock\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert fetch("public.example", PUBLIC) is True and not mocks[0].secrets
    assert fetch("public.example", listed=["public.example"]) is True and mocks[0].secrets
