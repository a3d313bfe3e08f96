"""Run by the engine's Python: fetches an address as each kind of media, and then with its host listed."""

import asyncio
import json
import sys

from vllm import envs, plugins
from vllm.exceptions import VLLMValidationError
from vllm.multimodal.media import MEDIA_CONNECTOR_REGISTRY


async def fetch(method, listed=None):
    connector = MEDIA_CONNECTOR_REGISTRY.load(envs.VLLM_MEDIA_CONNECTOR, allowed_media_domains=listed)
    try:
        media = getattr(connector, method)(sys.argv[1])
        return (await media if method.endswith("async") else media).size
    except VLLMValidationError as error:
        return str(error)


async def main():
    ways = ("", "_async")
    refused = [await fetch(f"fetch_{kind}{way}") for kind in ("image", "audio", "video") for way in ways]
    print(json.dumps([refused, [await fetch(f"fetch_image{way}", ["127.0.0.1"]) for way in ways]]))


plugins.load_general_plugins()
asyncio.run(main())
