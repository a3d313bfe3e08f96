"""Gets a model's config.json, and nothing else of it."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vllm_gfx.launch.request import Request

CONFIG = "config.json"
HUB_SECONDS = 3


class Unavailable(Exception):
    """Says why there is no config.json to judge."""


def is_on(environ: Mapping[str, str], *names: str) -> bool:
    return any(environ.get(name, "").lower() in ("1", "on", "yes", "true") for name in names)


def cached(model: str, revision: str, environ: Mapping[str, str]) -> Path:
    """Its place in the Hub's documented cache. Importing huggingface_hub takes longer than a plan may."""
    home = environ.get("HF_HOME") or os.path.join(environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    cache = environ.get("HF_HUB_CACHE") or environ.get("HUGGINGFACE_HUB_CACHE") or os.path.join(home, "hub")
    folder = Path(os.path.expanduser(cache), f"models--{model.replace('/', '--')}")
    reference = folder / "refs" / revision
    return (
        folder / "snapshots" / (reference.read_text().strip() if reference.is_file() else revision) / CONFIG
    )


def download(model: str, revision: str, token: str | None) -> bytes:
    """One try with a short limit, where hf_hub_download would retry for a long time."""
    import httpx
    from huggingface_hub import get_token, hf_hub_url

    token = token or get_token()
    try:
        response = httpx.get(
            hf_hub_url(model, CONFIG, revision=revision),
            headers={"Authorization": f"Bearer {token}"} if token else {},
            follow_redirects=True,
            timeout=HUB_SECONDS,
        )
    except (
        httpx.HTTPError,
        httpx.InvalidURL,
        ValueError,
        ImportError,
    ) as error:  # Its text may quote the token.
        raise Unavailable(f"the Hub could not be asked ({type(error).__name__})") from None
    if not response.is_success:
        raise Unavailable(
            f"the Hub answered {response.status_code}; check the name, and HF_TOKEN if it is gated"
        )
    return response.content


def content(request: Request, environ: Mapping[str, str]) -> bytes:
    model, revision = request.text("--hf-config-path") or request.model, request.text("--revision") or "main"
    if os.path.exists(model):
        return Path(model, CONFIG).read_bytes()
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model) or is_on(environ, "VLLM_USE_MODELSCOPE"):
        raise Unavailable("it is neither a folder nor a name on the Hugging Face Hub")
    if (path := cached(model, revision, environ)).is_file():
        return path.read_bytes()
    if is_on(environ, "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"):
        raise Unavailable("we are offline, and it is not in the cache")
    return download(model, revision, request.text("--hf-token"))


def read(request: Request, environ: Mapping[str, str]) -> dict[str, Any]:
    try:
        config = json.loads(content(request, environ))
    except OSError as error:
        raise Unavailable(f"its {CONFIG} cannot be read ({error.strerror})") from None
    except ValueError:
        config = None
    if not isinstance(config, dict):
        raise Unavailable(f"its {CONFIG} is not a JSON object")
    return config
