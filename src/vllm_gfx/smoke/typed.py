"""A server's address, its key and a time limit, as users type them."""

import click
import httpx

from vllm_gfx.launch import options

SECONDS = options.Number(min=0, min_open=True)


def base_url(typed: str, name: str = "--url") -> str:
    """The server's root, from an address with or without a scheme, /v1 or an endpoint."""
    try:
        url = httpx.URL(typed.strip() if "://" in typed else f"http://{typed.strip()}")
        if url.scheme in ("http", "https") and url.host and (url.port or 0) in range(1 << 16):
            root = f"{url.path}/".partition("/v1/")[0].rstrip("/")
            return str(url.copy_with(path=root, query=None, fragment=None))
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise click.BadParameter("give an address such as http://127.0.0.1:8000", param_hint=name)


def api_key(typed: str | None) -> str:
    key = (typed or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise click.UsageError("an API key has only printable ASCII characters")
    return key
