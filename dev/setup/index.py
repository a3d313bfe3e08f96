"""Reading the package index that pip is set to use, with pip's address, password, certificates and proxy.

pip's commands cannot list a project's hashes, or fetch an sdist without building it. This runs before anything is
installed, so it keeps to the standard library.
"""

import ast
import contextlib
import netrc
import re
import ssl
import time
import urllib.request
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from html.parser import HTMLParser
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from dev.setup.workspace import Failure

SECTIONS = ("global", "download", ":env:")  # Of pip's settings. A later one wins.
SECONDS = 180
PAUSES = (0, 0.5, 1, 2)


@dataclass(frozen=True)
class IndexFile:
    url: str
    sha256: str
    is_yanked: bool


class Page(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.url = url
        self.files: dict[str, IndexFile] = {}

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (href := dict(attrs).get("href")):
            url, fragment = urldefrag(urljoin(self.url, href))
            sha256 = fragment.removeprefix("sha256=") if fragment.startswith("sha256=") else ""
            name = unquote(urlsplit(url).path.rpartition("/")[2])
            self.files[name] = IndexFile(url, sha256, "data-yanked" in dict(attrs))


def read_settings(listed: str) -> dict[str, str]:
    """From what `pip config list` prints."""
    return {
        key: ast.literal_eval(value)
        for section in SECTIONS
        for key, value in re.findall(rf"(?m)^{section}\.([\w-]+)=(.*)$", listed)
    }


class Index:
    def __init__(self, settings: Mapping[str, str]) -> None:
        self.url_with_password = settings["index-url"].rstrip("/")
        parts = urlsplit(self.url_with_password)
        host = parts.netloc.rpartition("@")[2]
        self.url = parts._replace(netloc=host).geturl()

        self.origin = f"{parts.scheme}://{host}/"
        login = (unquote(parts.username), "", unquote(parts.password or "")) if parts.username else None
        with contextlib.suppress(OSError, netrc.NetrcParseError):
            login = login or netrc.netrc().authenticators(parts.hostname or "")
        self.credentials = b64encode(f"{login[0]}:{login[2]}".encode()).decode() if login else None

        context = ssl.create_default_context(cafile=settings.get("cert"))
        if client := settings.get("client-cert"):
            context.load_cert_chain(client)
        if {host, parts.hostname} & set(settings.get("trusted-host", "").split()):
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        proxies = dict.fromkeys(("http", "https"), settings["proxy"]) if "proxy" in settings else None
        self.opener = urllib.request.build_opener(
            urllib.request.ProxyHandler(proxies),
            urllib.request.HTTPSHandler(context=context),
        )

    def get(self, url: str) -> tuple[str, bytes]:
        """The address that answered, and its content. As in pip, a broken connection or server gets more tries."""
        request = urllib.request.Request(url)
        if self.credentials and url.startswith(self.origin):
            request.add_unredirected_header("Authorization", f"Basic {self.credentials}")
        for pause in PAUSES:
            time.sleep(pause)
            try:
                with self.opener.open(request, timeout=SECONDS) as reply:
                    return reply.url, reply.read()
            except (OSError, HTTPException) as error:
                cause = error
                if isinstance(error, HTTPError) and error.code < 500:
                    break
        name = url.removesuffix("index.html").rstrip("/").rpartition("/")[2]
        raise Failure(f"{name} could not be downloaded from the package index: {cause}")

    def files(self, project: str) -> dict[str, IndexFile]:
        url, content = self.get(
            f"{self.url}/{project}/{'index.html' if self.url.startswith('file:') else ''}"
        )
        page = Page(url)
        page.feed(content.decode())
        return page.files
