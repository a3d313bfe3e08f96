"""Runs in pip's own environment, so that pip reads the index with its settings, password and certificates.

pip's commands cannot list a project's hashes, or fetch an sdist without building it.
"""

import json
import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pip._internal.commands import create_command
from pip._internal.index.collector import LinkCollector, parse_links
from pip._internal.models.link import Link

COMMAND = create_command("download")
OPTIONS, _ = COMMAND.parse_args(["--no-input", "--no-cache-dir", "--timeout=180"])
SESSION = COMMAND._build_session(OPTIONS)


def links(project: str) -> dict[str, Any]:
    address = Link(f"{OPTIONS.index_url.rstrip('/')}/{project}/")
    if (page := LinkCollector.create(SESSION, OPTIONS).fetch_response(address)) is None:
        sys.exit(f"the package index gives no page for {project}")
    return {link.filename: link for link in parse_links(page)}


def listing(project: str) -> dict[str, tuple[str, bool]]:
    return {
        file: (link.hash if link.hash_name == "sha256" else "", link.is_yanked)
        for file, link in links(project).items()
    }


def fetch(project: str, file: str) -> None:
    if not (link := links(project).get(file)):
        sys.exit(f"the package index has no {file}")
    reply = SESSION.get(link.url_without_fragment, headers={"Accept-Encoding": "identity"}, stream=True)
    reply.raise_for_status()
    with open(file, "wb") as out:
        out.writelines(reply.iter_content(1 << 20))


def main(verb: str, *arguments: str) -> None:
    if verb == "address":
        print(OPTIONS.index_url)
    elif verb == "list":
        print(json.dumps(list(ThreadPoolExecutor(8).map(listing, arguments))))
    else:
        fetch(*arguments)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s", level=logging.ERROR)
    logging.getLogger(LinkCollector.__module__).setLevel(
        logging.DEBUG
    )  # It alone says why a page is missing.
    try:
        main(*sys.argv[1:])
    except OSError as error:
        sys.exit(f"a download failed: {error}")
