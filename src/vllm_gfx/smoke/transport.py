"""One request to a server, bounded in time and in size, with a name for each way in which it can fail."""

import asyncio
import contextlib
import ipaddress
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import httpx

MOST_BYTES = 16 << 20
BUSY = (429, 502, 503, 504)
"""What a proxy or a server says while the model loads."""


class Failure(Exception):
    """What a check found wrong."""


class Refused(Failure):
    """The server answered with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Unreachable(Failure):
    """The server is gone or hangs, so that further checks would only wait."""


class Away(Unreachable):
    """Nothing takes the request now, but a server that is starting will."""


class HungUp(Away):
    """A container's published port does this until the server in it listens."""


@dataclass(frozen=True)
class Body:
    pieces: list[tuple[float, bytes]]
    """Each with the seconds from the request to its arrival."""

    @property
    def content(self) -> bytes:
        return b"".join(piece for _, piece in self.pieces)


def is_local(host: str) -> bool:
    """vLLM's log prints 0.0.0.0, which also means this machine."""
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(host)
        return address.is_loopback or address.is_unspecified
    return host == "localhost"


def named(error: httpx.HTTPError) -> Unreachable:
    cause: BaseException = error
    while earlier := cause.__cause__ or cause.__context__:
        if isinstance(cause, ssl.SSLError):
            break
        cause = earlier
    message = f"the connection failed: {str(error) or type(error).__name__}"
    if isinstance(cause, ssl.SSLCertVerificationError):
        return Unreachable(f"{message}; $SSL_CERT_FILE names a certificate to trust")
    if type(cause) is ssl.SSLError:  # Its subclasses are for a connection that ends.
        return Unreachable(f"{message}; if the server has no TLS, use http://")
    if isinstance(error, httpx.ConnectError):
        return Away(f"no connection: {cause}")
    if isinstance(error, httpx.NetworkError) or "without sending a response" in message:
        return HungUp("the connection was closed with no answer; if the server has TLS, use https://")
    return Unreachable(message)


@dataclass
class Transport:
    url: str
    api_key: str | None
    timeout: float | None
    use_proxy: bool = True

    @cached_property
    def http(self) -> httpx.AsyncClient:
        """It keeps no connection open, and so needs no closing."""
        url, limits = httpx.URL(self.url), httpx.Limits(max_keepalive_connections=0)
        verify = url.scheme == "https"  # Plain HTTP must not depend on a file of certificates.
        is_direct = is_local(url.host) or not self.use_proxy
        try:
            return httpx.AsyncClient(
                base_url=url,
                headers={"Authorization": f"Bearer {self.api_key}"} if self.api_key else {},
                timeout=None,
                limits=limits,
                verify=verify,
                transport=httpx.AsyncHTTPTransport(verify=verify, limits=limits) if is_direct else None,
            )
        except ImportError:
            raise Unreachable(f"a SOCKS proxy cannot be used: add {url.host} to $no_proxy") from None
        except (ValueError, httpx.InvalidURL) as error:
            raise Unreachable(f"$http_proxy, $https_proxy or $all_proxy cannot be used: {error}") from None
        except OSError as error:
            raise Unreachable(f"cannot read the certificates in $SSL_CERT_FILE: {error}") from None

    async def fetch(self, path: str, on_piece: Callable[[bytes], None] | None = None, **content: Any) -> Body:
        """The whole of a successful answer. With `content`, in httpx's terms, the request is a POST."""
        http, body, size, began = self.http, Body([]), 0, time.perf_counter()
        try:
            async with (
                asyncio.timeout(self.timeout),
                http.stream("POST" if content else "GET", path, **content) as response,
            ):
                async for piece in response.aiter_bytes():
                    body.pieces.append((time.perf_counter() - began, piece))
                    if on_piece and response.is_success:
                        on_piece(piece)
                    if (size := size + len(piece)) > MOST_BYTES:
                        raise Unreachable(f"the answer from {path} is over {MOST_BYTES >> 20} MiB")
        except TimeoutError:
            raise Unreachable(f"no whole answer in {self.timeout:g} s; see --request-timeout") from None
        except httpx.HTTPError as error:
            raise named(error) from error
        except (OSError, UnicodeError) as error:  # httpx lets some of TLS and of a host's name through.
            raise Unreachable(f"the connection failed: {error}") from error
        if response.is_success:
            return body
        said = body.content.decode(errors="replace")
        if response.status_code in (401, 403):
            said = "the API key is missing or wrong; set $VLLM_API_KEY"
        elif response.has_redirect_location:
            said = f"it redirects to {response.headers['Location']}"
        raise Refused(response.status_code, f"HTTP {response.status_code} from {path}: {said}")
