"""Pins the AITER that the checkout's vLLM was released with, and the FlyDSL that this AITER asks for."""

import json
import re
import tempfile
import tomllib
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from dev.setup import nix
from dev.setup.workspace import Failure, run, say
from dev.upgrade import edit, release, update

GROUPS = "pkgs/wheels/groups.toml"
FLYDSL = re.compile(r"flydsl==([0-9a-z.]+)")
# pkgs/aiter/source.nix makes the same call, so the hash is that of what the flake will fetch.
FETCH = """
let
  source = builtins.fetchGit {
    url = builtins.getEnv "AITER_URL";
    ref = "refs/tags/v" + builtins.getEnv "AITER_VERSION";
    shallow = true;
    submodules = true;
  };
in
{ inherit (source) rev narHash; setup = builtins.readFile "${source}/setup.py"; }
"""


def address(typed: str) -> str:
    """A repository's address as Nix takes it. It is written into a file that users commit."""
    typed = typed.strip().removeprefix("git+")
    if Path(typed).expanduser().is_dir():
        return Path(typed).expanduser().resolve().as_uri()
    parts = urlsplit(typed)
    if parts.scheme not in ("https", "http", "ssh", "git", "file"):
        raise Failure(
            "AITER's repository must be a folder, or an address that begins with https:// or ssh://"
        )
    if parts.password or parts.query or (parts.username and parts.scheme != "ssh"):
        raise Failure(
            "the address would be saved in the pins, so leave credentials to git's credential helper"
        )
    return typed


def fetch(url: str, version: str) -> dict[str, str]:
    say(f"fetching v{version} with its submodule from {url}")
    found = nix.find()
    variables = {**found.variables, "AITER_URL": url, "AITER_VERSION": version, "GIT_TERMINAL_PROMPT": "0"}
    try:
        said = run(found.program, "eval", "--json", "--impure", "--refresh", "--expr", FETCH, env=variables)
    except Failure as error:
        cause = str(error).rpartition(" failed:\n")[2].strip()
        raise Failure(
            f"the tag v{version} could not be fetched from {url}, so nothing was changed:\n{cause}"
        ) from error
    return dict(json.loads(said))


def with_aiter(pins: str, pin: Mapping[str, str]) -> str:
    if "aiter" not in tomllib.loads(pins):
        blank = "".join(f'{key} = ""\n' for key in pin)
        pins += (
            f"\n# From git, with its submodule. `nix run .#update -- --aiter` writes this.\n[aiter]\n{blank}"
        )
    return update.with_pin(pins, "aiter", pin)


def with_flydsl(old: Mapping[str, str], checkout: Path, tree: Path, version: str) -> dict[str, str]:
    groups = FLYDSL.sub(f"flydsl=={version}", old[GROUPS])
    if groups == old[GROUPS]:
        return {}
    with tempfile.TemporaryDirectory() as scratch:
        for path, text in {**old, GROUPS: groups, **edit.read(checkout, ["pyproject.toml"])}.items():
            Path(scratch, path).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, path).write_text(text)
        return {GROUPS: groups, **update.relocked(Path(scratch), tree)}


def prepare(checkout: Path, repository: str | None) -> tuple[dict[str, str], edit.Edit]:
    """The pin, and the edit that records it. With no `repository`, it is the one that vLLM's own image clones."""
    old = edit.read(checkout, [update.PINS, GROUPS, update.LOCK, update.REQUIREMENTS])
    tree = update.unpack(tomllib.loads(old[update.PINS])["vllm"])
    version = release.expected(tree)["AITER"]
    repository = repository or release.first_match(tree / release.IMAGE, [r'^ARG AITER_REPO="?([^"\s]+)'])
    if not (version and repository):
        raise Failure(f"vLLM's {release.IMAGE} names no AITER; give mkStack a source as aiterSrc")
    url = address(repository)
    source = fetch(url, version)
    pin = {"version": version, "url": url, "rev": source["rev"], "narHash": source["narHash"]}
    new = {update.PINS: with_aiter(old[update.PINS], pin)}
    if wanted := FLYDSL.search(source["setup"]):
        new |= with_flydsl(old, checkout, tree, wanted[1])
    return pin, edit.Edit(checkout, old, new)


def report(pin: Mapping[str, str], change: edit.Edit, *, as_json: bool, written: bool) -> str:
    if as_json:
        return json.dumps({"aiter": pin, "changed": change.changed, "written": written}, indent=2)
    files = ", ".join(change.changed) or "nothing"
    return (
        f"AITER {pin['version']} is commit {pin['rev']}\n{'Changed' if written else 'Would change'}: {files}"
    )
