"""Who may use the HTTP API. The launcher names `Guard` in vLLM's --middleware."""

import hmac
import os
import socket
from argparse import Namespace
from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from vllm_gfx import addresses

HEALTH_CHECKS = ("/health", "/ping")


def needs_no_key(scope: Scope, headers: Headers) -> bool:
    """A browser sends no key with a preflight request, which vLLM answers before it reaches any route."""
    if scope["type"] != "http":
        return False
    if scope["method"] == "OPTIONS":
        return "origin" in headers and "access-control-request-method" in headers
    root = scope.get("root_path") or ""
    return scope["path"] in (*HEALTH_CHECKS, *(root + path for path in HEALTH_CHECKS))


def right_key(headers: Headers, keys: Sequence[str]) -> str | None:
    """OpenAI's clients send it as a bearer token, and Anthropic's as x-api-key."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    for given in (token if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")):
        if sum(hmac.compare_digest(given.encode("latin-1"), os.fsencode(key)) for key in keys):
            return given
    return None


def host_of(address: str) -> str:
    try:
        return urlsplit(address).hostname or ""
    except ValueError:
        return ""


def is_foreign_page(origin: str, host: str, allowed: Sequence[str]) -> bool:
    """An editor or a browser's extension has a scheme of its own, and a sandboxed page has "null"."""
    if origin in allowed or "*" in allowed or origin.partition("://")[2] == host:
        return False
    return origin.startswith(("http:", "https:", "null")) and not addresses.is_loopback(host_of(origin))


def forbidden(reason: str) -> Response:
    return JSONResponse({"error": f"This server has no API key, so it {reason}, or set VLLM_API_KEY."}, 403)


def refusal(scope: Scope, flags: Namespace) -> Response | None:
    headers = Headers(scope=scope)
    if keys := [key for key in flags.api_key or [os.environ.get("VLLM_API_KEY")] if key]:
        if key := right_key(headers, keys):
            MutableHeaders(scope=scope)["authorization"] = f"Bearer {key}"  # vLLM's own check comes next.
        if key or needs_no_key(scope, headers):
            return None
        return JSONResponse({"error": "Unauthorized"}, 401, {"WWW-Authenticate": "Bearer"})
    if flags.uds or not addresses.is_loopback(flags.host or ""):
        return None  # The user let in whoever reaches it, under names that we cannot know.
    host = headers.get("host", "localhost")  # A browser always sends one.
    if not addresses.is_local(host_of(f"//{host}"), socket.gethostname()):
        return forbidden("answers only to local names. Send `Host: localhost`")
    # A browser lets any page open a WebSocket or post a form, whatever CORS says.
    if is_foreign_page(headers.get("origin", ""), host, flags.allowed_origins):
        return forbidden("refuses other sites' pages. List the site in --allowed-origins")
    return None


class Guard:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refused = None if scope["type"] == "lifespan" else refusal(scope, scope["app"].state.args)
        if refused and scope["type"] == "websocket":
            await send({"type": "websocket.close"})  # Before the handshake, this is a 403.
        else:
            await (refused or self.app)(scope, receive, send)
