"""vLLM's media connector, with clients that reach only public addresses."""

from functools import cache, partial
from typing import Any

import aiohttp
import requests
from vllm.connections import HTTPConnection
from vllm.exceptions import VLLMValidationError
from vllm.multimodal.media import MediaConnector

from vllm_gfx.engine import fetching


@cache  # vLLM makes a connector for each request, and they should share their connections.
class Connection(HTTPConnection):  # type: ignore[misc]
    def __init__(self, listed: frozenset[str]) -> None:
        super().__init__()
        self.policy = fetching.Policy(listed, partial(VLLMValidationError, parameter="url"))
        self.session = fetching.session(self.policy)
        self.async_session: aiohttp.ClientSession | None = None

    def get_sync_client(self) -> requests.Session:
        return self.session

    async def get_async_client(self) -> aiohttp.ClientSession:
        self.async_session = self.async_session or fetching.async_session(self.policy)
        return self.async_session


class Connector(MediaConnector):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        connection = Connection(frozenset(options.get("allowed_media_domains") or ()))
        super().__init__(*arguments, connection=connection, **options)
