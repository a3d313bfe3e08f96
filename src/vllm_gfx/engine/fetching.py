"""HTTP clients that reach only public addresses, at every hop. They fetch the media that requests name.

All of the server's clients share them, so they keep no cookies.
"""

import asyncio
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http.cookiejar import DefaultCookiePolicy
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import psutil
import requests
from requests.adapters import HTTPAdapter
from requests.utils import get_netrc_auth, select_proxy

from vllm_gfx import addresses


def own_networks() -> Iterator[IPv4Network | IPv6Network]:
    """A rented machine, or any with IPv6, has a public address, and so have its neighbours."""
    for interface in psutil.net_if_addrs().values():
        for each in interface:
            if each.family in (socket.AF_INET, socket.AF_INET6):
                bits = int(ip_address(each.netmask or "0.0.0.0")).bit_count()
                address = each.address.partition("%")[0]
                yield ip_network(f"{address}/{bits}" if bits else address, strict=False)


def is_elsewhere(host: str) -> bool:
    address = addresses.parse(host)
    if address is None or not addresses.is_public(host):
        return False
    return not any(address in own or addresses.destination(address) in own for own in own_networks())


@dataclass(frozen=True)
class Policy:
    listed: frozenset[str]
    """The hosts that may have any address."""
    error: Callable[[str], Exception]

    def lists(self, host: str) -> bool:
        return host in self.listed or f"[{host}]" in self.listed

    def withhold_login(self, host: str, headers: Any) -> None:
        """Both libraries would send the server's own password from ~/.netrc to a host that a client names."""
        if not self.lists(host) and get_netrc_auth(f"http://{host}"):
            headers.pop("Authorization", None)

    def check(self, host: str, found: list[str]) -> None:
        """A name with no address gets the same answer, so that a client cannot learn which names exist."""
        if not self.lists(host) and not (found and all(map(is_elsewhere, found))):
            raise self.error(
                f"Media is not fetched from {host}, which has no public address outside the server's own "
                "network. Send it as a data: URL, or list the host in the server's --allowed-media-domains."
            )

    def resolve(self, host: str) -> str:
        """What to connect to: a listed name as it is, and otherwise an address that has been checked."""
        if self.lists(host):
            return host
        try:
            found = [str(each[4][0]) for each in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
        except (OSError, ValueError):
            found = []
        self.check(host, found)
        return found[0]


class Adapter(HTTPAdapter):
    """Connects to the address that was checked, since the name may have another by then."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def send(self, request: Any, *arguments: Any, **options: Any) -> requests.Response:
        url, hop = urlsplit(request.url), request.copy()
        hop.headers["Host"] = url.netloc.rpartition("@")[2]
        hop.address = self.policy.resolve(url.hostname or "")
        self.policy.withhold_login(url.hostname or "", hop.headers)
        if select_proxy(request.url, options.get("proxies")):
            hop.address = url.hostname  # A proxy is asked by name.
        response = super().send(hop, *arguments, **options)
        response.request = request
        return response

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        place, tls = super().build_connection_pool_key_attributes(request, verify, cert)
        return {**place, "host": request.address}, {**tls, "server_hostname": place["host"]}


def session(policy: Policy) -> requests.Session:
    made = requests.Session()
    made.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
    for scheme in ("http://", "https://"):
        made.mount(scheme, Adapter(policy))
    return made


def async_session(policy: Policy) -> aiohttp.ClientSession:
    proxies: set[str | None] = set()

    async def each_hop(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """The resolver sees neither an address written in digits nor a name that goes to a proxy."""
        await asyncio.to_thread(policy.resolve, request.url.raw_host or "")
        policy.withhold_login(request.url.raw_host or "", request.headers)
        if request.proxy:
            proxies.add(request.proxy.raw_host)
        return await send(request)

    class Resolver(aiohttp.ThreadedResolver):
        async def resolve(self, host: str, *arguments: Any, **options: Any) -> Any:
            """These are the addresses that will be used, whatever the name had a moment ago."""
            found = await super().resolve(host, *arguments, **options)
            if host not in proxies:
                policy.check(host, [each["host"] for each in found])
            return found

    connector = aiohttp.TCPConnector(resolver=Resolver())
    return aiohttp.ClientSession(
        connector=connector, middlewares=[each_hop], trust_env=True, cookie_jar=aiohttp.DummyCookieJar()
    )
